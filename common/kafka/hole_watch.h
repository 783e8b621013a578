/* Finds out whether compaction made the holes that a reader met. It looks off the loop, so the reading goes
 * on meanwhile. */
#pragma once

#include <event2/event.h>

#include "common/kafka/holes.h"
#include "common/kafka/scan.h"

/* Moves `*next` over offsets that hold anything, be it a marker or an aborted message: to `until`, and on
 * until the monotonic deadline. If it ends below `until`, Kafka has removed that offset. The scan must show
 * EVERYTHING, and `last` gets the last item that it gave. It blocks. */
MUST_CHECK bool hole_inspect(struct kafka_scan *scan, const char *topic, int32_t partition, int64_t *next,
                             int64_t until, int64_t deadline_ms, struct kafka_scan_item *last);

struct watched_partition {
    void *subject; /* the reader's own */
    const char *topic;
    int32_t number;
    struct holes holes;
};

/* `settled` is called once a partition has no hole in doubt any more. `removed` is NULL if they were all
 * harmless, and otherwise has the range, which starts with an offset that is gone. */
struct hole_watch *hole_watch_new(const struct kafka_settings *settings, const char *group_id,
                                  struct event_base *base,
                                  void (*settled)(void *context, void *subject, const struct holes *removed),
                                  void *context);
/* NULL is allowed. */
void hole_watch_free(struct hole_watch *watch);

/* A reader that stood at `position` got these records, or with none, has come to `next_offset`. Returns
 * whether that begins a doubt. No position beyond this one may then be stored until it is settled. */
bool hole_watch_note(struct hole_watch *watch, struct watched_partition *partition, int64_t position,
                     const struct log_record *records, size_t count, int64_t next_offset);
/* Ends any doubt without a call of `settled`. Call it before the partition is freed. */
void hole_watch_forget(struct hole_watch *watch, struct watched_partition *partition);
