#pragma once

#include "common/kafka/settings.h"
#include "worker/invalidate/feed_watch/store.h"

/* Finds members of the group that don't share what they read: those of release 0.1, without `mysql`, or cut
 * off from Redis. Any event may have gone to one of them. Each instance that does share writes its name
 * to the store. The calls block. */
struct group_members;

#define MEMBER_FIELD_PREFIX "member "

enum members_verdict {
    MEMBERS_ALL_SHARE,
    MEMBERS_UNSURE, /* one may have joined only just now */
    MEMBERS_SOME_DONT_SHARE,
};

/* NULL unless `client` is a member of the group. The result lives in the arena, and keeps the other
 * arguments. */
struct group_members *group_members_new(const struct kafka_settings *settings, rd_kafka_t *client,
                                        const char *group_id, const struct feed_store *store,
                                        struct arena *arena);

/* Call it often. Kafka is asked at the start, and then only while `is_wanted` or the last answer gave cause.
 */
enum members_verdict group_members_check(struct group_members *members, bool is_wanted, int64_t interval_ms);
