#pragma once

#include "worker/write_behind/apply/sql_batch.h"
#include "worker/write_behind/apply/write_run.h"

/* A statement for many rows uses up all their AUTO_INCREMENT values if one is refused. So this asks
 * beforehand which of a table's leading inserts its foreign keys and unique indexes will let in, and sets
 * `checked_end`. It takes no locks: another client's change may still fail the run, which then leaves a
 * gap. */
MUST_CHECK bool constraints_check(struct write_run *run, struct run_table *part, struct sql_batch *sql_batch,
                                  struct error *error);
