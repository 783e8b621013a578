#pragma once

#include "client/settings.h"
#include "common/redis/batch.h"

/* Lends blocking Redis clients to any number of threads, with a circuit breaker for each node. */
struct redis_pool *redis_pool_new(const struct client_settings *settings);
void redis_pool_free(struct redis_pool *pool);

/* For reads, which can do without Redis. A call that fails is left with an error reply or none, and `error`
 * says why. That happens at once while its node's breaker is open. */
void redis_pool_try(struct redis_pool *pool, struct redis_batch *calls, struct error *error);
/* True if Redis was no Cluster when it was last reached. It does no I/O. */
bool redis_pool_has_lone_primary(const struct redis_pool *pool);

/* For writes, which are always attempted. True if every call worked. */
MUST_CHECK bool redis_pool_apply(struct redis_pool *pool, struct redis_batch *calls, struct error *error);

/* Fails if the primaries can't be found. */
MUST_CHECK bool redis_pool_is_cluster(struct redis_pool *pool, bool *is_cluster, struct error *error);

/* Makes each client look for the primaries again before its next call. */
void redis_pool_doubt(struct redis_pool *pool);
