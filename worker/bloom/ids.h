#pragma once

#include <stdint.h>

/* Which integers count as new, and so answer maybe. Ids are taken in order but committed in any, so the limit
 * follows the newest id seen only after the longest that a write can take. A zeroed one has seen nothing. */
struct new_ids {
    uint64_t above;   /* every id up to this has had its time to commit */
    uint64_t highest; /* known from the table or an event */
    uint64_t newest_event, candidate;
    int64_t candidate_since_ms;
};

void new_ids_see_event(struct new_ids *ids, uint64_t id);

/* Call it each time that the events up to `caught_up_at_ms` have been added. */
void new_ids_settle(struct new_ids *ids, int64_t caught_up_at_ms, int64_t now_ms, int64_t longest_write_ms);

/* The last id that counts as new, or 0 for no limit, which a negative headroom asks for. */
uint64_t new_ids_through(const struct new_ids *ids, int64_t headroom);
