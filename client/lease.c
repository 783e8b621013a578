#include "client/lease.h"

#include "client/entry.h"
#include "client/value.h"

static struct text spell_duration(struct redis_batch *calls, int64_t duration_ms)
{
    return duration_ms == CACHEWARDEN_FOREVER ? TEXT("forever") : redis_batch_number(calls, duration_ms);
}

struct lease_holder lease_holder_new(struct cachewarden *cache)
{
    return (struct lease_holder){cache, lease_token_new()};
}

void lease_add_get(struct redis_batch *calls, const struct lease_holder *holder, struct text key)
{
    redis_batch_add_script(calls, &lease_scripts()->get, key,
                           REDIS_COMMAND(text_from(holder->token.digits),
                                         spell_duration(calls, holder->cache->settings.lease_ms)));
}

enum lease_state lease_take_reply(const redisReply *reply, struct cachewarden_value *value,
                                  struct error *error)
{
    if (!reply || reply->type == REDIS_REPLY_ERROR)
        return LEASE_FAILED;
    enum lease_state state = lease_state_of(reply);
    if (state == LEASE_FAILED)
        error_write(error, "Redis gave an unknown reply to get.lua");
    else if (reply->elements > 1)
        value_take(value, &reply->element[1],
                   state == LEASE_HIT ? CACHEWARDEN_FROM_REDIS : CACHEWARDEN_FROM_STALE);
    return state;
}

void lease_add_fill(struct redis_batch *calls, const struct lease_holder *holder, struct text key,
                    const struct cachewarden_entry *entry, const struct cachewarden_value *value)
{
    /* A missing row that is not to be remembered must still replace an old value. */
    int64_t ttl_ms = entry_ttl_ms(entry, value, &holder->cache->settings);
    struct redis_command arguments =
        REDIS_COMMAND(text_from(holder->token.digits), {value->data, value->size},
                      spell_duration(calls, ttl_ms ? ttl_ms : 1),
                      value->data ? TEXT("stale") : TEXT("absent"), spell_duration(calls, entry->stale_ms));
    if (!value->data)
        arguments.count -= 1;
    else if (entry->stale_ms == 0)
        arguments.count -= 2;
    redis_batch_add_script(calls, &lease_scripts()->fill, key, arguments);
}

void lease_add_release(struct redis_batch *calls, const struct lease_holder *holder, struct text key)
{
    redis_batch_add_script(calls, &lease_scripts()->release, key,
                           REDIS_COMMAND(text_from(holder->token.digits)));
}

void lease_send_releases(struct redis_batch *calls, struct redis_pool *pool)
{
    struct error ignored;
    redis_pool_try(pool, calls, &ignored);
}
