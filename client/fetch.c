/* The read path: the local cache, Redis, the Bloom filter, the lease, and last the database. */
#include <glib.h>
#include <inttypes.h>

#include "client/entry.h"
#include "client/filter.h"
#include "client/lease.h"
#include "client/value.h"
#include "common/clock.h"
#include "common/key_names.h"

enum { FIRST_POLL_US = 2000, LONGEST_POLL_US = 100 * 1000 };

struct fetch {
    struct cachewarden *cache;
    const struct cachewarden_entry *entry;
    cachewarden_loader *load;
    void *context;
    struct cachewarden_value *value;
    struct error *error;
    struct arena arena;
    struct text key;  /* in Redis: with the tags' tokens and the copy's number */
    bool is_in_redis; /* the result is what Redis holds, so its invalidation will be broadcast */
};

static void keep_locally(struct cachewarden *cache, struct text key, uint64_t ticket,
                         const struct cachewarden_value *value, int64_t ttl_ms)
{
    if (!ticket)
        return;
    int64_t longest_ms = cache->settings.local_cache->ttl_ms;
    ttl_ms = ttl_ms == CACHEWARDEN_FOREVER ? longest_ms : MIN(ttl_ms, longest_ms);
    local_cache_put(cache->local, key, ticket, value, clock_monotonic_ms() + ttl_ms);
}

static bool find_locally(struct cachewarden *cache, struct text key, struct cachewarden_value *value,
                         uint64_t *ticket)
{
    *ticket = 0;
    return cache->local && local_cache_get(cache->local, key, clock_monotonic_ms(), value, ticket);
}

/* The quickest way to a hit. It leaves the value unset if the key is missing or holds a record. */
static bool read_plain(struct fetch *fetch, struct text key, struct cachewarden_value *value)
{
    g_autoptr(redisReply) reply =
        redis_pool_try(fetch->cache->pool, NULL, key, REDIS_COMMAND(TEXT("MGET"), key), fetch->error);
    if (!reply)
        return false;
    if (redis_reply_is_array(reply, 1) && reply->element[0]->type == REDIS_REPLY_STRING)
        value_take(value, &reply->element[0], CACHEWARDEN_FROM_REDIS);
    return true;
}

static bool create_tag(struct fetch *fetch, struct text key, struct cachewarden_value *token)
{
    struct cachewarden *cache = fetch->cache;
    struct lease_token offered = lease_token_new();
    const char *ttl = arena_format(&fetch->arena, "%" PRId64, cache->settings.tag_ttl_ms);
    redisReply *reply = redis_pool_try(
        cache->pool, &cache->tag_script, key,
        REDIS_COMMAND(TEXT("1"), key, text_from(offered.digits), text_from(ttl)), fetch->error);
    if (!reply)
        return false;
    value_take(token, &reply, CACHEWARDEN_FROM_REDIS);
    freeReplyObject(reply);
    return true;
}

static bool append_tag_token(struct fetch *fetch, const char *tag, GString *name)
{
    struct text key = entry_tag_key(tag, &fetch->arena);
    struct cachewarden_value token = {0};
    uint64_t ticket;
    if (!find_locally(fetch->cache, key, &token, &ticket)) {
        if (!read_plain(fetch, key, &token) || (!token.data && !create_tag(fetch, key, &token)))
            return false;
        keep_locally(fetch->cache, key, ticket, &token, fetch->cache->settings.tag_ttl_ms);
    }
    g_string_append_len(g_string_append_c(name, '@'), token.data, (gssize)token.size);
    cachewarden_value_free(&token);
    return true;
}

static bool name_key(struct fetch *fetch)
{
    const struct cachewarden_entry *entry = fetch->entry;
    bool is_named = true;
    fetch->key = entry_key(entry);
    if (entry_has_tags(entry)) {
        g_autoptr(GString) name = g_string_new_len(fetch->key.data, (gssize)fetch->key.size);
        for (const char *const *tag = entry->tags; is_named && *tag; tag++)
            is_named = append_tag_token(fetch, *tag, name);
        fetch->key = arena_copy(&fetch->arena, (struct text){name->str, name->len});
    }
    if (entry->copies > 1)
        fetch->key = copies_name(fetch->key, g_random_int_range(0, (int)entry->copies), &fetch->arena);
    return is_named;
}

static enum cachewarden_status load_within(struct fetch *fetch, int64_t wait_ms)
{
    return load_gate_run(fetch->cache->gate, wait_ms, fetch->load, fetch->context, fetch->value,
                         fetch->error);
}

static enum cachewarden_status bypass_redis(struct fetch *fetch)
{
    enum cachewarden_status status = load_within(fetch, fetch->cache->settings.load_wait_ms);
    if (status != CACHEWARDEN_FAILED)
        fetch->value->source = CACHEWARDEN_FROM_BYPASS;
    return status;
}

static enum cachewarden_status found_in_redis(struct fetch *fetch)
{
    fetch->is_in_redis = true;
    fetch->value->source = CACHEWARDEN_FROM_REDIS;
    return fetch->value->data ? CACHEWARDEN_OK : CACHEWARDEN_ABSENT;
}

static enum cachewarden_status denied_by_filter(struct fetch *fetch)
{
    fetch->value->source = CACHEWARDEN_FROM_FILTER;
    return CACHEWARDEN_ABSENT;
}

static enum cachewarden_status load_under_lease(struct fetch *fetch, const struct lease *lease)
{
    struct cachewarden_value old = *fetch->value;
    *fetch->value = (struct cachewarden_value){0};
    enum cachewarden_status status = load_within(fetch, old.data ? 0 : fetch->cache->settings.load_wait_ms);
    enum fill_outcome outcome = lease_settle(lease, fetch->entry, status, fetch->value, fetch->error);
    fetch->is_in_redis = outcome == FILL_STORED;
    if (outcome == FILL_FAILED)
        fetch->value->source = CACHEWARDEN_FROM_BYPASS;
    if (status == CACHEWARDEN_FAILED && old.data) {
        *fetch->value = old;
        return CACHEWARDEN_OK;
    }
    cachewarden_value_free(&old);
    return status;
}

/* Waiters ask Redis and don't share one result in memory: a load that began before an invalidation must not
 * answer a reader that came after it. They outlast one lease, so that one of them replaces a dead holder. */
static enum lease_state await_turn(struct fetch *fetch, const struct lease *lease)
{
    int64_t deadline_ms = clock_monotonic_ms() + fetch->cache->settings.lease_ms + 2 * LONGEST_POLL_US / 1000;
    for (int pause_us = FIRST_POLL_US;; pause_us = MIN(2 * pause_us, LONGEST_POLL_US)) {
        bool is_last = clock_monotonic_ms() > deadline_ms;
        enum lease_state state = lease_get(lease, fetch->value, fetch->error);
        if (state != LEASE_WAIT || is_last)
            return state;
        g_usleep((gulong)g_random_int_range(pause_us / 2, pause_us));
    }
}

static enum cachewarden_status read_under_protocol(struct fetch *fetch, bool has_asked_filter)
{
    struct lease lease = lease_make(fetch->cache, fetch->key);
    switch (await_turn(fetch, &lease)) {
    case LEASE_HIT:
    case LEASE_NULL:
        return found_in_redis(fetch);
    case LEASE_STALE:
        return CACHEWARDEN_OK;
    case LEASE_LOAD:
        if (has_asked_filter || fetch->value->data || !filter_denies(fetch->cache, fetch->entry))
            return load_under_lease(fetch, &lease);
        lease_give_back(&lease);
        return denied_by_filter(fetch);
    case LEASE_WAIT:
        return load_within(fetch, fetch->cache->settings.load_wait_ms);
    default:
        return bypass_redis(fetch);
    }
}

static enum cachewarden_status read_remotely(struct fetch *fetch)
{
    /* With logical expiry a value is a record, which only the script can judge. */
    if (fetch->entry->stale_ms != 0 && fetch->entry->ttl_ms != CACHEWARDEN_FOREVER)
        return read_under_protocol(fetch, false);
    if (!read_plain(fetch, fetch->key, fetch->value))
        return bypass_redis(fetch);
    if (fetch->value->data)
        return found_in_redis(fetch);
    /* Asked before the lease, so that a flood of made-up ids writes nothing to Redis. */
    return filter_denies(fetch->cache, fetch->entry) ? denied_by_filter(fetch)
                                                     : read_under_protocol(fetch, true);
}

static enum cachewarden_status read_through(struct fetch *fetch)
{
    struct cachewarden *cache = fetch->cache;
    if (!name_key(fetch))
        return bypass_redis(fetch);
    uint64_t ticket;
    if (find_locally(cache, fetch->key, fetch->value, &ticket))
        return fetch->value->data ? CACHEWARDEN_OK : CACHEWARDEN_ABSENT;
    enum cachewarden_status status = read_remotely(fetch);
    if (fetch->is_in_redis)
        keep_locally(cache, fetch->key, ticket, fetch->value,
                     entry_ttl_ms(fetch->entry, status, &cache->settings));
    return status;
}

enum cachewarden_status cachewarden_fetch(struct cachewarden *cache, const struct cachewarden_entry *entry,
                                          cachewarden_loader *load, void *context,
                                          struct cachewarden_value *value)
{
    struct error error;
    *value = (struct cachewarden_value){0};
    if (!entry_check(entry, ENTRY_TO_CACHE, &error))
        return handle_report(CACHEWARDEN_FAILED, &error);
    struct fetch fetch = {
        .cache = cache, .entry = entry, .load = load, .context = context, .value = value, .error = &error};
    enum cachewarden_status status = read_through(&fetch);
    arena_free(&fetch.arena);
    if (status != CACHEWARDEN_FAILED)
        return value->source == CACHEWARDEN_FROM_BYPASS ? handle_report(status, &error) : status;
    if (!entry->fallback)
        return handle_report(CACHEWARDEN_FAILED, &error);
    cachewarden_value_set(value, entry->fallback, entry->fallback_size);
    value->source = CACHEWARDEN_FROM_FALLBACK;
    return handle_report(CACHEWARDEN_OK, &error);
}
