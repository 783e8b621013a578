#pragma once

#include "worker/write_behind/apply/script.h"
#include "worker/write_behind/apply/segment.h"

/* Locks the rows of each table that `reads_rows`, and notes which exist, which are one row under several
 * keys, and their tracked values. Also finds out which new rows are sure to be let in. Runs the script,
 * unless there is nothing to read. */
MUST_CHECK bool rows_read(struct segment *segment, struct script *script, struct error *error);
