#pragma once

#include "worker/write_behind/apply/write_batch.h"

/* The versions of deleted rows, in cachewarden_deletions.
 *
 * One flusher may delete a row while another inserts an older version of it. So a delete locks its entry here
 * before it looks at the row, and an insert looks here again once it has made the row. Whichever comes second
 * waits for the other, and sees what it did. */

/* Sets `versioned` in the writes, and locks the entries of the rows that they delete. Needs ids_read first.
 */
MUST_CHECK bool deletions_read(struct write_batch *batch);

/* Stores the versions of the deletes that have landed. Ends the batch, for a retry, if a row that it
 * inserted, or refused a write to, has been deleted by another. */
MUST_CHECK bool deletions_store(struct write_batch *batch);
