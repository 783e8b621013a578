#pragma once

#include "client/local_cache.h"
#include "client/redis_pool.h"

/* The stream of invalidated keys that keeps local caches right; docs/scripts.md has its format. */

/* A thread that applies the stream to the cache, and vouches for the cache only while it has missed nothing.
 * NULL on failure. */
struct broadcast_follower *broadcast_follower_new(const struct client_settings *settings,
                                                  struct local_cache *cache, struct redis_pool *readers,
                                                  struct error *error);
/* NULL is allowed. */
void broadcast_follower_free(struct broadcast_follower *follower);

/* Announces keys that have already been deleted or replaced in Redis. */
MUST_CHECK bool broadcast_keys(struct redis_pool *pool, const struct redis_script *script,
                               const struct text *keys, size_t count, struct error *error);
