#pragma once

#include "worker/write_behind/apply/sql_batch.h"
#include "worker/write_behind/apply/write_run.h"

/* Locks the rows of each table that `reads_rows`, and notes which exist, which are one row under several
 * keys, and their tracked values. Also finds out which new rows are sure to be let in. Runs the SQL batch,
 * unless there is nothing to read. */
MUST_CHECK bool rows_read(struct write_run *run, struct sql_batch *sql_batch, struct error *error);
