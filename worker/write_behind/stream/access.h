/* The Redis commands that one stream needs, over a blocking client. A function that returns false or NULL has
 * set `failure`. */
#pragma once

#include "common/redis/client.h"
#include "worker/write_behind/wal/source_name.h"

struct stream_access {
    const struct redis_settings *settings;
    struct redis_client *client; /* borrowed */
    struct text key;
    char *owner_key, *start_key;
    struct redis_script own_script, disown_script, trim_script, start_script, page_script;

    struct error failure;
    bool was_refused; /* the failure is Redis's answer about this stream, not an outage */
};

struct stream_facts {
    struct position last_id; /* the highest ever given; unknown if the stream doesn't exist */
    bool may_be_trimmed;
    bool was_trimmed; /* only Redis 7 and later can tell */
};

void stream_access_init(struct stream_access *access, const struct redis_settings *settings,
                        struct redis_client *client, const char *key);
void stream_access_clear(struct stream_access *access);

/* host:port of the node that has the stream, or of the first configured one while that is unknown. */
const char *stream_node_name(struct stream_access *access, bool is_reachable);

/* For page.c. The reply is no error, and is for freeReplyObject. */
redisReply *stream_call(struct stream_access *access, const struct redis_script *script,
                        struct redis_command command);
bool stream_fail_on_odd_reply(struct stream_access *access);

/* Returns when there is an entry after the position, or after a fraction of a second. */
MUST_CHECK bool stream_await(struct stream_access *access, const struct position *after);

MUST_CHECK bool stream_examine(struct stream_access *access, struct stream_facts *facts);
MUST_CHECK bool stream_length(struct stream_access *access, int64_t *length);
MUST_CHECK bool stream_server_time(struct stream_access *access, uint64_t *now_ms);

/* Replaces *start with the id that an earlier call stored, if any. Otherwise it stores it for a week, if
 * asked. */
MUST_CHECK bool stream_agree_on_start(struct stream_access *access, bool stores, struct position *start);

enum ownership { OWNED_BY_ANOTHER, OWNERSHIP_RENEWED, OWNERSHIP_TAKEN };

/* Takes or renews the right to read the stream, unless another owner has it. */
MUST_CHECK bool stream_own(struct stream_access *access, const char *owner, int64_t lifetime_ms,
                           enum ownership *ownership);
/* If this fails, the right expires by itself. */
bool stream_disown(struct stream_access *access, const char *owner);

/* Removes the entries below `aged`, and those below `flushed` while the stream is longer than `longest`. Does
 * nothing unless the entry at `flushed` is there. */
MUST_CHECK bool stream_trim(struct stream_access *access, const struct position *flushed,
                            const struct position *aged, int64_t longest, int64_t *removed);

enum { STREAM_POLICY_SIZE = 32 };
#define STREAM_POLICY_ADVICE "set maxmemory-policy to noeviction or a volatile-* policy, or use another Redis"

/* The node's eviction policy if it can evict a stream, else "". */
MUST_CHECK bool stream_find_unsafe_policy(struct stream_access *access, char policy[STREAM_POLICY_SIZE]);
