#include "worker/engine/pending/offset_tracker.h"

struct offset_tracker *offset_tracker_new(const char *topic, int32_t partition, int64_t position)
{
    struct offset_tracker *tracker = g_new(struct offset_tracker, 1);
    *tracker = (struct offset_tracker){
        .topic = g_strdup(topic), .partition = partition, .position = position, .token.offset = position};
    return tracker;
}

static void free_if_unused(struct offset_tracker *tracker)
{
    if (!tracker->is_abandoned || tracker->ranges.length > 0)
        return;
    g_free(tracker->topic);
    g_free(tracker);
}

void offset_tracker_abandon(struct offset_tracker *tracker)
{
    tracker->is_abandoned = true;
    free_if_unused(tracker);
}

unsigned offset_tracker_hash(const void *tracker)
{
    const struct offset_tracker *hashed = tracker;
    return g_str_hash(hashed->topic) + (unsigned)hashed->partition;
}

struct pending_range *offset_tracker_open_range(struct offset_tracker *tracker, int64_t next_offset,
                                                int64_t timestamp_ms)
{
    g_assert(next_offset >= tracker->position);
    struct pending_range *range = g_new(struct pending_range, 1);
    *range = (struct pending_range){.tracker = tracker,
                                    .first_offset = tracker->position,
                                    .next_offset = next_offset,
                                    .start = tracker->token,
                                    .timestamp_ms = timestamp_ms,
                                    .holders = 1,
                                    .link.data = range};
    g_queue_push_tail_link(&tracker->ranges, &range->link);
    tracker->position = next_offset;
    return range;
}

void offset_tracker_reach(struct offset_tracker *tracker, struct resume_token token)
{
    g_assert(token.offset >= tracker->token.offset);
    tracker->position = MAX(tracker->position, token.offset);
    tracker->token = token;
}

const struct pending_range *offset_tracker_oldest_range(const struct offset_tracker *tracker)
{
    return tracker->ranges.head ? tracker->ranges.head->data : NULL;
}

const struct pending_range *offset_tracker_oldest_unpaced_range(const struct offset_tracker *tracker)
{
    for (GList *link = tracker->ranges.head; link; link = link->next) {
        if (!((struct pending_range *)link->data)->is_paced)
            return link->data;
    }
    return NULL;
}

int64_t offset_tracker_done(const struct offset_tracker *tracker)
{
    const struct pending_range *oldest = offset_tracker_oldest_range(tracker);
    return oldest ? oldest->first_offset : tracker->position;
}

const struct resume_token *offset_tracker_done_token(const struct offset_tracker *tracker)
{
    const struct pending_range *oldest = offset_tracker_oldest_range(tracker);
    return oldest ? &oldest->start : &tracker->token;
}

int64_t offset_tracker_overdue_ms(struct offset_tracker *tracker, int64_t now_ms)
{
    int64_t longest_ms = 0;
    for (GList *link = tracker->ranges.head; link; link = link->next) {
        struct pending_range *range = link->data;
        if (range->due_ms == 0)
            range->due_ms = now_ms;
        if (!range->is_paced)
            longest_ms = MAX(longest_ms, now_ms - range->due_ms);
    }
    return longest_ms;
}

struct pending_range *pending_range_copy_as_paced(struct pending_range *range)
{
    struct pending_range *copy = g_memdup2(range, sizeof *range);
    copy->holders = 1;
    copy->is_paced = true;
    copy->link = (GList){.data = copy};
    g_queue_insert_after_link(&range->tracker->ranges, &range->link, &copy->link);
    return copy;
}

struct pending_range *pending_range_hold(struct pending_range *range)
{
    range->holders++;
    return range;
}

void pending_range_release(struct pending_range *range)
{
    g_assert(range->holders > 0);
    if (--range->holders > 0)
        return;
    range->tracker->log.has_swept |= range->is_gap && range->is_paced;
    g_queue_unlink(&range->tracker->ranges, &range->link);
    free_if_unused(range->tracker);
    g_free(range);
}
