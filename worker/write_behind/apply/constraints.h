#pragma once

#include "worker/write_behind/apply/script.h"
#include "worker/write_behind/apply/segment.h"

/* A statement for many rows uses up all their AUTO_INCREMENT values if one is refused. So this asks
 * beforehand which of a table's leading inserts its foreign keys and unique indexes will let in, and sets
 * `checked_end`. It takes no locks: another client's change may still fail the segment, which then leaves a
 * gap. */
MUST_CHECK bool constraints_check(struct segment *segment, struct segment_table *part, struct script *script,
                                  struct error *error);
