#include "client/lease.h"

#include <glib.h>
#include <inttypes.h>

#include "client/entry.h"
#include "client/value.h"

enum { DURATION_SIZE = 24 };

static struct text spell_duration(int64_t duration_ms, char digits[DURATION_SIZE])
{
    if (duration_ms == CACHEWARDEN_FOREVER)
        return TEXT("forever");
    g_snprintf(digits, DURATION_SIZE, "%" PRId64, duration_ms);
    return text_from(digits);
}

struct lease lease_make(struct cachewarden *cache, struct text key)
{
    return (struct lease){cache, key, lease_token_new()};
}

enum lease_state lease_get(const struct lease *lease, struct cachewarden_value *value, struct error *error)
{
    char duration[DURATION_SIZE];
    g_autoptr(redisReply) reply =
        redis_pool_try(lease->cache->pool, &lease_scripts()->get, lease->key,
                       REDIS_COMMAND(TEXT("1"), lease->key, text_from(lease->token.digits),
                                     spell_duration(lease->cache->settings.lease_ms, duration)),
                       error);
    if (!reply)
        return LEASE_FAILED;
    enum lease_state state = lease_state_of(reply);
    if (state == LEASE_FAILED)
        error_write(error, "Redis gave an unknown reply to get.lua");
    else if (reply->elements > 1)
        value_take(value, &reply->element[1],
                   state == LEASE_HIT ? CACHEWARDEN_FROM_REDIS : CACHEWARDEN_FROM_STALE);
    return state;
}

static enum fill_outcome fill(const struct lease *lease, const struct cachewarden_value *value,
                              int64_t ttl_ms, int64_t stale_ms, struct error *error)
{
    char ttl[DURATION_SIZE], stale[DURATION_SIZE];
    struct redis_command command =
        REDIS_COMMAND(TEXT("1"), lease->key, text_from(lease->token.digits), {value->data, value->size},
                      spell_duration(ttl_ms, ttl), value->data ? TEXT("stale") : TEXT("absent"),
                      spell_duration(stale_ms, stale));
    if (!value->data)
        command.count -= 1;
    else if (stale_ms == 0)
        command.count -= 2;
    g_autoptr(redisReply) reply =
        redis_pool_try(lease->cache->pool, &lease_scripts()->fill, lease->key, command, error);
    return !reply ? FILL_FAILED : lease_was_filled(reply) ? FILL_STORED : FILL_NOT_STORED;
}

void lease_give_back(const struct lease *lease)
{
    struct error ignored;
    freeReplyObject(redis_pool_try(lease->cache->pool, &lease_scripts()->release, lease->key,
                                   REDIS_COMMAND(TEXT("1"), lease->key, text_from(lease->token.digits)),
                                   &ignored));
}

enum fill_outcome lease_settle(const struct lease *lease, const struct cachewarden_entry *entry,
                               enum cachewarden_status status, const struct cachewarden_value *value,
                               struct error *error)
{
    if (status == CACHEWARDEN_FAILED) {
        lease_give_back(lease);
        return FILL_NOT_STORED;
    }
    /* A missing row that is not to be remembered must still replace an old value. */
    int64_t ttl_ms = entry_ttl_ms(entry, status, &lease->cache->settings);
    enum fill_outcome outcome = fill(lease, value, ttl_ms ? ttl_ms : 1, entry->stale_ms, error);
    if (outcome == FILL_FAILED)
        lease_give_back(lease);
    return outcome;
}
