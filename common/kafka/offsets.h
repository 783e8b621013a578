/* Looks up offsets of many partitions at once, in few requests. */
#pragma once

#include <event2/event.h>

#include "common/kafka/settings.h"

enum kafka_question {
    KAFKA_ASK_COMMIT = 1,
    KAFKA_ASK_OLDEST = 2,
    KAFKA_ASK_END = 4,
    KAFKA_ASK_SINCE = 8, /* implies END */
};

enum { KAFKA_NO_COMMIT = -1 };

struct kafka_offsets {
    void *subject; /* the asker's own */
    const char *topic;
    int32_t partition;
    unsigned questions;
    int64_t since_ms; /* wall time */

    bool is_answered;          /* false if any question failed, as when the partition has no leader */
    const char *failure;       /* why, unless its subject was forgotten */
    const char *silent_broker; /* the leader's address, if that is because it didn't answer */
    int64_t committed;
    const char *metadata; /* of the commit; never NULL */
    int64_t oldest, end;
    int64_t since; /* the first offset at or after since_ms, or else the end */
};

/* Blocks for up to a few seconds for each broker that is away. The other brokers' partitions are answered all
 * the same. False, with a cause, if any partition wasn't. */
bool kafka_offsets_ask(rd_kafka_t *client, struct kafka_offsets *all, size_t count, struct arena *arena,
                       struct error *error);

/* Asks about every partition of the existing topics that the list covers, in the order of their names.
 * Returns an array in the arena, or NULL if the topics can't be listed. `error` explains any that are
 * unanswered. */
struct kafka_offsets *kafka_offsets_of_topics(rd_kafka_t *client, struct string_list topics,
                                              struct kafka_offsets model, size_t *count, struct arena *arena,
                                              struct error *error);

/* The same off the loop, one round at a time. `done` gets the round back, where those whose subject was
 * forgotten are unanswered. */
struct offset_query *
offset_query_new(struct event_base *base, rd_kafka_t *client,
                 void (*done)(void *context, const struct kafka_offsets *all, size_t count), void *context);
/* Waits for a round that is under way. */
void offset_query_free(struct offset_query *query);

bool offset_query_is_busy(const struct offset_query *query);
/* Not while it is busy, and at most once for each partition in a round. */
void offset_query_add(struct offset_query *query, struct kafka_offsets offsets);
/* Does nothing if none was added. */
void offset_query_start(struct offset_query *query);
void offset_query_forget(struct offset_query *query, void *subject);
