#pragma once

#include "worker/write_behind/apply/write_batch.h"

/* The ids of messages that have landed, in cachewarden_ids. An id counts for one table and key, so one
 * order's id may be used for each of its rows. A group's counts for all its rows together. */

/* The struct that a message, whose writes start at `first`, shares with the others of its id. */
struct write_id *ids_find(struct write_batch *batch, const struct write *first,
                          const struct write_message *message);

/* Notes the receipt of the message whose writes come next in the batch. It is stored like an id, unless the
 * message is refused. */
void ids_add_receipt(struct write_batch *batch, struct text digits);

/* Finds out which of them are stored, and sets the times of the batch and its writes. Keep `look_ups_left`
 * from batch to batch; start it at 0. */
MUST_CHECK bool ids_read(struct write_batch *batch, unsigned *look_ups_left);
/* Stores those whose writes have landed. */
MUST_CHECK bool ids_store(struct write_batch *batch);

/* Notes that the batch's writes are still being offered, so ids from around their time are still needed. */
void ids_note_backlog(const struct write_batch *batch);

/* A zeroed struct is ready to use. */
struct id_pruner {
    int64_t next_pass_ms; /* on the monotonic clock */
    int64_t last_pass_ms;
    int64_t before_ms; /* while a pass is unfinished, the ids that it removes; otherwise 0 */
};

/* Removes a bounded number of expired ids and deletions, if a pass is due. Writes from `unread_ms` on may be
 * unread. */
MUST_CHECK bool ids_prune(struct id_pruner *pruner, struct mysql_connection *connection, int64_t window_ms,
                          int64_t now_ms, int64_t unread_ms, struct error *error);
