#pragma once

#include "client/handle.h"
#include "common/redis/lease.h"

/* One caller's calls of the lease scripts, for redis_pool_try. Its token serves for any number of keys. */
struct lease_holder {
    struct cachewarden *cache;
    struct lease_token token;
};

struct lease_holder lease_holder_new(struct cachewarden *cache);

void lease_add_get(struct redis_batch *calls, const struct lease_holder *holder, struct text key);
/* Reads get.lua's reply, which may be NULL. The value, or the old value, is set if the reply has one. */
enum lease_state lease_take_reply(const redisReply *reply, struct cachewarden_value *value,
                                  struct error *error);

/* A value without bytes is a missing row. */
void lease_add_fill(struct redis_batch *calls, const struct lease_holder *holder, struct text key,
                    const struct cachewarden_entry *entry, const struct cachewarden_value *value);

void lease_add_release(struct redis_batch *calls, const struct lease_holder *holder, struct text key);
/* Gives the leases up, as far as Redis allows; otherwise they run out. */
void lease_send_releases(struct redis_batch *calls, struct redis_pool *pool);
