/* Finds out, off the event loop, how far a partition's unreadable batch reaches. */
#pragma once

#include <event2/event.h>

#include "common/kafka/settings.h"

struct unreadable_batch {
    char *topic;
    int32_t partition;
    int64_t offset;
    int64_t next_offset; /* the first after the batch; `offset` if it was readable or Kafka is away */
    struct error reason;
};

/* `found` is called on the loop, once for each unreadable_search_add. */
struct unreadable_search *unreadable_search_new(const struct kafka_settings *settings, const char *group_id,
                                                struct event_base *base,
                                                void (*found)(void *context, const struct unreadable_batch *),
                                                void *context);
void unreadable_search_free(struct unreadable_search *search);

void unreadable_search_add(struct unreadable_search *search, const char *topic, int32_t partition,
                           int64_t offset);
