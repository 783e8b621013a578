#include "client/read.h"

#include "client/entry.h"
#include "client/value.h"
#include "common/clock.h"
#include "common/hash_table.h"
#include "common/key_names.h"
#include "common/redis/lease.h"

/* Other clients of Redis wait behind each command. */
enum { MOST_KEYS_PER_MGET = 1000 };

void read_keep(struct cachewarden *cache, struct read *read)
{
    read->step = READ_DONE;
    if (!read->ticket)
        return;
    int64_t ttl_ms = entry_ttl_ms(read->entry, read->value, &cache->settings);
    int64_t longest_ms = cache->settings.local_cache->ttl_ms;
    ttl_ms = ttl_ms == CACHEWARDEN_FOREVER ? longest_ms : MIN(ttl_ms, longest_ms);
    local_cache_put(cache->local, read->key, read->ticket, read->value, clock_monotonic_ms() + ttl_ms);
}

static void find_locally(const struct reads *reads)
{
    struct local_cache *local = reads->cache->local;
    int64_t now_ms = local ? clock_monotonic_ms() : 0;
    FOR_EACH_READ (read, reads) {
        if (read->step == READ_BEGUN && local_cache_get(local, read->key, now_ms, read->value, &read->ticket))
            read->step = READ_DONE;
    }
}

/* With logical expiry a value is a record, which only the script can judge. */
static bool needs_mget(const struct read *read)
{
    return read->step == READ_BEGUN &&
           (read->entry->stale_ms == 0 || read->entry->ttl_ms == CACHEWARDEN_FOREVER);
}

static void take_value(struct cachewarden *cache, struct read *read, const redisReply *reply, size_t position)
{
    if (!reply || reply->type == REDIS_REPLY_ERROR) {
        read->step = READ_BYPASSED;
    } else if (!redis_reply_is_array(reply, position + 1) ||
               reply->element[position]->type != REDIS_REPLY_STRING) {
        read->step = READ_MISSED;
    } else {
        value_take(read->value, &reply->element[position], CACHEWARDEN_FROM_REDIS);
        read_keep(cache, read);
    }
}

static void find_in_redis(const struct reads *reads)
{
    size_t count = 0;
    FOR_EACH_READ (read, reads)
        count += needs_mget(read);
    if (count == 0)
        return;
    /* A Cluster refuses an MGET across slots. */
    size_t per_call = redis_pool_has_lone_primary(reads->cache->pool) ? MIN(count, MOST_KEYS_PER_MGET) : 1;
    AUTO_REDIS_BATCH(calls);
    struct text *words = ARENA_NEW(&calls.arena, struct text, 1 + per_call);
    words[0] = TEXT("MGET");
    size_t done = 0;
    FOR_EACH_READ (read, reads) {
        if (!needs_mget(read))
            continue;
        size_t listed = done++ % per_call + 1;
        words[listed] = read->key;
        if (listed == per_call || done == count)
            redis_batch_add(&calls, read->key, (struct redis_command){words, 1 + listed});
    }
    redis_pool_try(reads->cache->pool, &calls, reads->error);
    done = 0;
    FOR_EACH_READ (read, reads) {
        if (!needs_mget(read))
            continue;
        take_value(reads->cache, read, redis_batch_reply(&calls, done / per_call), done % per_call);
        done++;
    }
}

static void create_tags(const struct reads *tags)
{
    struct cachewarden *cache = tags->cache;
    AUTO_REDIS_BATCH(calls);
    FOR_EACH_READ (tag, tags) {
        if (tag->step != READ_MISSED)
            continue;
        struct lease_token offered = lease_token_new();
        redis_batch_add_script(&calls, &cache->tag_script, tag->key,
                               REDIS_COMMAND(arena_copy(&calls.arena, text_from(offered.digits)),
                                             redis_batch_number(&calls, cache->settings.tag_ttl_ms)));
    }
    redis_pool_try(cache->pool, &calls, tags->error);
    size_t next = 0;
    FOR_EACH_READ (tag, tags) {
        const redisReply *reply = tag->step == READ_MISSED ? redis_batch_reply(&calls, next++) : NULL;
        if (reply && reply->type == REDIS_REPLY_STRING) {
            cachewarden_value_set(tag->value, reply->str, reply->len);
            read_keep(cache, tag);
        } else if (reply && reply->type != REDIS_REPLY_ERROR) {
            error_write(tags->error, "Redis gave an unknown reply to tag.lua");
        }
    }
}

/* Reads each distinct tag as an entry of its own. Returns their tokens by tag; one that Redis failed to give
 * has no bytes. */
static GHashTable *read_tags(const struct reads *reads)
{
    struct arena *arena = reads->arena;
    GHashTable *tokens = arena_table_new(arena, g_str_hash, g_str_equal);
    FOR_EACH_READ (read, reads) {
        for (const char *const *tag = read->entry->tags; tag && *tag; tag++) {
            if (!g_hash_table_contains(tokens, *tag))
                g_hash_table_insert(tokens, (char *)*tag,
                                    ARENA_ADOPT(arena, ARENA_NEW(arena, struct cachewarden_value, 1),
                                                cachewarden_value_free));
        }
    }
    struct cachewarden_entry any_tag = {.ttl_ms = reads->cache->settings.tag_ttl_ms};
    struct reads tags = {reads->cache, ARENA_NEW(arena, struct read, g_hash_table_size(tokens)), 0, arena,
                         reads->error};
    FOR_EACH_PAIR (tag, token, tokens)
        tags.all[tags.count++] =
            (struct read){.entry = &any_tag, .value = token, .key = entry_tag_key(tag, arena)};
    find_locally(&tags);
    find_in_redis(&tags);
    create_tags(&tags);
    return tokens;
}

static void append_tokens(struct read *read, GHashTable *tokens, struct arena *arena)
{
    g_autoptr(GString) name = g_string_new_len(read->key.data, (gssize)read->key.size);
    for (const char *const *tag = read->entry->tags; *tag; tag++) {
        const struct cachewarden_value *token = g_hash_table_lookup(tokens, *tag);
        if (!token->data)
            read->step = READ_BYPASSED;
        g_string_append_len(g_string_append_c(name, '@'), token->data, (gssize)token->size);
    }
    read->key = arena_copy(arena, (struct text){name->str, name->len});
}

static void name_keys(const struct reads *reads)
{
    GHashTable *tokens = NULL;
    FOR_EACH_READ (read, reads) {
        if (read->step != READ_BEGUN)
            continue;
        read->key = entry_key(read->entry);
        if (entry_has_tags(read->entry)) {
            tokens = tokens ? tokens : read_tags(reads);
            append_tokens(read, tokens, reads->arena);
        }
        if (read->entry->copies > 1)
            read->key = copies_name(read->key, g_random_int_range(0, (int)read->entry->copies), reads->arena);
    }
}

void reads_find_hits(const struct reads *reads)
{
    name_keys(reads);
    find_locally(reads);
    find_in_redis(reads);
}
