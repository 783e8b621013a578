#pragma once

#include "worker/write_behind/apply/write_batch.h"

/* Gives every write its outcome, in runs where that works and one by one where it doesn't. `window` is
 * the most writes to try as one run. It shrinks when runs fail, so that little work is lost to each
 * bad row, and is kept from batch to batch; start it at 0. */
MUST_CHECK bool execute_writes(struct write_batch *batch, size_t *window);
