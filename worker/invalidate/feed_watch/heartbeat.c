#include "worker/invalidate/feed_watch/heartbeat.h"

#include <glib.h>

void heartbeat_note(struct feed_record *record, int64_t timestamp_ms)
{
    if (timestamp_ms > record->newest_ms)
        feed_record_merge(record, &(struct feed_record){.newest_ms = timestamp_ms,
                                                        .last_ms = record->newest_ms,
                                                        .arrived_ms = timestamp_ms});
}

int64_t heartbeat_silence_ms(struct heartbeat_timer *timer, const struct feed_record *record, int64_t now_ms)
{
    if (timer->newest_ms != record->newest_ms || timer->heard_ms == 0)
        *timer = (struct heartbeat_timer){record->newest_ms, now_ms};
    return now_ms - timer->heard_ms;
}

int64_t heartbeat_longest_silence_ms(const struct feed_record *record, int64_t timeout_ms)
{
    int64_t interval_ms = record->last_ms > 0 ? record->newest_ms - record->last_ms : timeout_ms;
    return MAX(timeout_ms * 5 / 3 + MIN(interval_ms, timeout_ms * 4 / 15), interval_ms + timeout_ms / 3);
}
