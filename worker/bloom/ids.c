#include "worker/bloom/ids.h"

#include <glib.h>

void new_ids_see_event(struct new_ids *ids, uint64_t id)
{
    ids->newest_event = MAX(ids->newest_event, id);
    ids->highest = MAX(ids->highest, id);
}

void new_ids_settle(struct new_ids *ids, int64_t caught_up_at_ms, int64_t now_ms, int64_t longest_write_ms)
{
    if (caught_up_at_ms >= ids->candidate_since_ms + longest_write_ms)
        ids->above = MAX(ids->above, ids->candidate);
    if (ids->candidate <= ids->above) {
        ids->candidate = ids->newest_event;
        ids->candidate_since_ms = now_ms;
    }
}

uint64_t new_ids_through(const struct new_ids *ids, int64_t headroom)
{
    uint64_t through;
    return headroom < 0 || __builtin_add_overflow(MAX(ids->highest, ids->above), (uint64_t)headroom, &through)
               ? 0
               : through;
}
