#pragma once

#include "common/redis/link.h"
#include "common/redis/map.h"

/* A blocking client for every topology, for one thread at a time. It follows redirections, and resends only
 * what is known not to have run. It doesn't wait out an outage: a call then fails, within about
 * redis.timeout, and the next one looks for the primaries again. The settings must outlive it. */

struct redis_script {
    const char *source;
    char digest[41];
};

void redis_script_init(struct redis_script *script, const char *source);

struct redis_call {
    struct text key;                   /* chooses the node */
    struct redis_command command;      /* with a script: the number of keys, the keys, then the arguments */
    const struct redis_script *script; /* or NULL */
    redisReply *reply;                 /* the caller frees it; NULL if none came. It may be an error reply */
};

struct redis_client *redis_client_new(const struct redis_settings *settings);
/* NULL is allowed. */
void redis_client_free(struct redis_client *client);
typedef struct redis_client redis_client_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(redis_client_t, redis_client_free)

/* Sends all the calls at once. True if each got a reply, be it an error. Their order is kept on each node,
 * except that a call that is redirected, or whose script must be loaded first, runs after the rest. */
MUST_CHECK bool redis_client_pipeline(struct redis_client *client, struct redis_call *calls, size_t count,
                                      struct error *error);
void redis_calls_free_replies(struct redis_call *calls, size_t count);

/* One call. These return a reply for freeReplyObject, or NULL on any failure, an error reply included. */
redisReply *redis_client_call(struct redis_client *client, struct text key, struct redis_command command,
                              struct error *error);
/* For commands without a key, such as SCAN and INFO. */
redisReply *redis_client_call_node(struct redis_client *client, struct address node,
                                   struct redis_command command, struct error *error);

/* The current primaries, valid until the next call on the client; NULL if they can't be found. */
const struct redis_map *redis_client_map(struct redis_client *client, struct error *error);
/* Makes the next call look for the primaries again first. */
void redis_client_doubt_map(struct redis_client *client);
/* Copies their addresses, for use across calls. Returns how many there are, or 0 on failure. */
size_t redis_client_primaries(struct redis_client *client, struct address **primaries, struct arena *arena,
                              struct error *error);

/* Goes up whenever a connection ends or the map changes: whenever Redis may have gone back in time unseen. */
uint64_t redis_client_epoch(const struct redis_client *client);
