#pragma once

#include <event2/event.h>
#include <glib.h>

#include "common/kafka/members.h"

/* Membership of a consumer group, on a libevent loop: which partitions are ours, and their committed offsets.
 * Messages come from a reader (reader.h). A partition that a rebalance leaves with us is not interrupted. In
 * return, for a moment two instances can both believe that they own one, so its work must tolerate that. */

struct kafka_group_events {
    /* Returns the owner's state for the partition, or NULL to ignore it. */
    void *(*assigned)(void *context, const char *topic, int32_t partition);
    /* Also called for each partition by kafka_group_free. */
    void (*revoked)(void *context, void *state);
    /* Optional. Ends each rebalance: the moment to look up all the new partitions at once. */
    void (*rebalanced)(void *context);
};

struct kafka_group_options {
    const char *part; /* for the log and /status */
    const char *id;
    struct string_list topics; /* names, and patterns starting with ^ */
    /* Takes every matching partition without joining, and commits nothing: for dry runs and replays. */
    bool alone;
    /* It joins only while the other members use this store too. */
    struct member_store store;
    uint64_t rules; /* a fingerprint */
};

/* The settings and the options' texts must outlive the group. */
struct kafka_group *kafka_group_new(const struct kafka_settings *settings,
                                    const struct kafka_group_options *options, struct event_base *base,
                                    const struct kafka_group_events *events, void *context,
                                    struct error *error);
/* Sends the last commits and leaves, waiting no longer than the monotonic deadline. NULL is allowed. */
void kafka_group_free(struct kafka_group *group, int64_t deadline_ms);

/* Follows other topics from now on; the list is copied. */
void kafka_group_set_topics(struct kafka_group *group, struct string_list topics);

/* NULL if it is alone. */
struct members *kafka_group_members(const struct kafka_group *group);

/* True once it has joined, or has learnt that none of its topics exists yet or that it must stay out. Safe
 * from any thread. */
bool kafka_group_is_ready(const struct kafka_group *group);

/* Whether it knows its whole share, so that a sum over its partitions means something. Safe from any thread.
 */
bool kafka_group_is_complete(const struct kafka_group *group);

/* Commits soon, and again until it works. A later call for the partition replaces this one. `metadata` may be
 * NULL. */
void kafka_group_commit(struct kafka_group *group, const char *topic, int32_t partition, int64_t next_offset,
                        const char *metadata);

/* For the blocking look-ups of query.h, from other threads; they must have returned before kafka_group_free.
 */
rd_kafka_t *kafka_group_client(const struct kafka_group *group);

/* The time between a member's passes over all its partitions while no message comes. It grows from 1,000
 * partitions on, as the cost of a pass does. */
static inline int64_t kafka_group_idle_tick_ms(size_t partition_count)
{
    return CLAMP((int64_t)partition_count / 10, 100, 1000);
}
