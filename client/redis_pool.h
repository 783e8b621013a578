#pragma once

#include "client/settings.h"
#include "common/redis/batch.h"

/* Lends blocking Redis clients to any number of threads, with a circuit breaker for each node. */
struct redis_pool *redis_pool_new(const struct client_settings *settings);
void redis_pool_free(struct redis_pool *pool);

/* One call, for reads, which can do without Redis: it fails at once while the node's breaker is open. Returns
 * a reply for freeReplyObject, or NULL on any failure. `script` may be NULL. */
redisReply *redis_pool_try(struct redis_pool *pool, const struct redis_script *script, struct text key,
                           struct redis_command command, struct error *error);

/* For writes, which are always attempted. True if every call worked. */
MUST_CHECK bool redis_pool_apply(struct redis_pool *pool, struct redis_batch *calls, struct error *error);

/* Fails if the primaries can't be found. */
MUST_CHECK bool redis_pool_is_cluster(struct redis_pool *pool, bool *is_cluster, struct error *error);

/* Makes each client look for the primaries again before its next call. */
void redis_pool_doubt(struct redis_pool *pool);
