#include "client/broadcast.h"

#include <stdatomic.h>

#include "common/backoff.h"
#include "common/clock.h"
#include "common/key_names.h"
#include "common/redis/lease.h"
#include "common/thread.h"

#define STREAM TEXT(BROADCAST_STREAM)

enum { ENTRIES_PER_READ = 256, KEYS_PER_ENTRY = 1000, LONGEST_BLOCK_MS = 200 };

struct broadcast_follower {
    const struct client_settings *settings;
    struct local_cache *cache;
    struct redis_pool *readers;
    struct thread thread;
    atomic_bool is_stopping;

    /* The thread's own. */
    struct redis_client *client;
    uint64_t epoch;
    /* Of the entry last applied. An id alone can come again, in a new stream or after a failover. */
    char *id, *nonce;
    struct backoff backoff;
};

static redisReply *ask(struct broadcast_follower *follower, struct redis_command command)
{
    struct error ignored; /* whatever the cause, the cache is switched off */
    return redis_client_call(follower->client, STREAM, command, &ignored);
}

/* NULL unless the reply is a list that has a well-formed entry there. */
static const redisReply *entry_at(const redisReply *entries, size_t index)
{
    const redisReply *entry =
        entries && redis_reply_is_array(entries, index + 1) ? entries->element[index] : NULL;
    return entry && redis_reply_is_array(entry, 2) && redis_reply_is_array(entry->element[1], 2) ? entry
                                                                                                 : NULL;
}

static const char *id_of(const redisReply *entry)
{
    return redis_reply_text(entry->element[0]).data;
}

static const char *nonce_of(const redisReply *entry)
{
    return redis_reply_text(entry->element[1]->element[1]).data;
}

static void remember(struct broadcast_follower *follower, const redisReply *entry)
{
    g_free(follower->id);
    g_free(follower->nonce);
    follower->id = g_strdup(id_of(entry));
    follower->nonce = g_strdup(nonce_of(entry));
}

static bool find_end(struct broadcast_follower *follower)
{
    g_autoptr(redisReply) entries = ask(
        follower, REDIS_COMMAND(TEXT("XREVRANGE"), STREAM, TEXT("+"), TEXT("-"), TEXT("COUNT"), TEXT("1")));
    const redisReply *last = entry_at(entries, 0);
    if (last) {
        remember(follower, last);
        follower->epoch = redis_client_epoch(follower->client);
        /* After a failover, a reader that is still on the old primary would bring back invalidated values. */
        redis_pool_doubt(follower->readers);
    }
    return last != NULL;
}

static void apply_entry(struct local_cache *cache, const redisReply *entry)
{
    const redisReply *fields = entry->element[1];
    for (size_t i = 2; i + 1 < fields->elements; i += 2) {
        /* Keys are numbered. Any other field is "clear", or from a later release: clearing suits both. */
        if (g_ascii_isdigit(redis_reply_text(fields->element[i]).data[0]))
            local_cache_drop(cache, redis_reply_text(fields->element[i + 1]));
        else
            local_cache_clear(cache);
    }
}

/* Returns how many entries were read, the remembered one included, or 0 if any may have been missed. */
static size_t read_on(struct broadcast_follower *follower)
{
    char count_text[16];
    g_snprintf(count_text, sizeof count_text, "%d", ENTRIES_PER_READ);
    g_autoptr(redisReply) entries =
        ask(follower, REDIS_COMMAND(TEXT("XRANGE"), STREAM, text_from(follower->id), TEXT("+"), TEXT("COUNT"),
                                    text_from(count_text)));
    const redisReply *first = entry_at(entries, 0);
    size_t count = 0;
    if (first && g_str_equal(id_of(first), follower->id) && g_str_equal(nonce_of(first), follower->nonce) &&
        follower->epoch == redis_client_epoch(follower->client)) {
        for (count = 1; entry_at(entries, count); count++)
            apply_entry(follower->cache, entries->element[count]);
        remember(follower, entries->element[count - 1]);
    }
    return count;
}

/* Only a wake-up call: the entries are then read together with the remembered one, which proves no gap. */
static bool wait_for_entries(struct broadcast_follower *follower)
{
    const struct client_settings *settings = follower->settings;
    int64_t block_ms = MIN(settings->local_cache->max_lag_ms, settings->redis->timeout_ms) / 4;
    char block[16];
    g_snprintf(block, sizeof block, "%d", (int)MIN(block_ms, LONGEST_BLOCK_MS));
    g_autoptr(redisReply) reply =
        ask(follower, REDIS_COMMAND(TEXT("XREAD"), TEXT("COUNT"), TEXT("1"), TEXT("BLOCK"), text_from(block),
                                    TEXT("STREAMS"), STREAM, text_from(follower->id)));
    return reply != NULL;
}

static void follow_while_unbroken(struct broadcast_follower *follower)
{
    while (!follower->is_stopping) {
        int64_t asked_ms = clock_monotonic_ms();
        size_t count = read_on(follower);
        if (count == 0)
            return;
        if (count == ENTRIES_PER_READ)
            continue;
        local_cache_trust(follower->cache, clock_monotonic_ms(),
                          asked_ms + follower->settings->local_cache->max_lag_ms);
        if (!wait_for_entries(follower))
            return;
        backoff_reset(&follower->backoff);
    }
}

static void *follow(void *context)
{
    struct broadcast_follower *follower = context;
    while (!follower->is_stopping) {
        if (find_end(follower))
            follow_while_unbroken(follower);
        local_cache_trust(follower->cache, clock_monotonic_ms(), 0);
        if (!follower->is_stopping)
            g_usleep((gulong)backoff_next_ms(&follower->backoff) * 1000);
    }
    return NULL;
}

struct broadcast_follower *broadcast_follower_new(const struct client_settings *settings,
                                                  struct local_cache *cache, struct redis_pool *readers,
                                                  struct error *error)
{
    struct broadcast_follower *follower = g_new(struct broadcast_follower, 1);
    *follower = (struct broadcast_follower){.settings = settings,
                                            .cache = cache,
                                            .readers = readers,
                                            .client = redis_client_new(settings->redis)};
    if (thread_try_start(&follower->thread, "cw-broadcast", follow, follower, error))
        return follower;
    broadcast_follower_free(follower);
    return NULL;
}

void broadcast_follower_free(struct broadcast_follower *follower)
{
    if (!follower)
        return;
    follower->is_stopping = true;
    thread_join(&follower->thread);
    redis_client_free(follower->client);
    g_free(follower->id);
    g_free(follower->nonce);
    g_free(follower);
}

bool broadcast_keys(struct redis_pool *pool, const struct redis_script *script, const struct text *keys,
                    size_t count, struct error *error)
{
    bool sent = true;
    for (size_t done = 0, piece; sent && done < count; done += piece) {
        piece = MIN(count - done, KEYS_PER_ENTRY);
        struct lease_token nonce = lease_token_new();
        AUTO_REDIS_BATCH(calls);
        struct text *words = ARENA_NEW(&calls.arena, struct text, 1 + piece);
        words[0] = text_from(nonce.digits);
        memcpy(words + 1, keys + done, piece * sizeof *keys);
        redis_batch_add_script(&calls, script, STREAM, (struct redis_command){words, 1 + piece});
        sent = redis_pool_apply(pool, &calls, error);
    }
    return sent;
}
