#include "client/local_cache.h"

#include <glib.h>

#include "client/value.h"
#include "common/thread.h"

/* Beyond the item itself: its table slot, its value's bookkeeping and the allocator's. */
enum { ITEM_OVERHEAD = 200 };

/* An item is made at the miss, before it has a value. Like a lease in Redis, it is then there for an
 * invalidation to remove, which voids the tickets of the reads in progress. */
struct item {
    struct text key;
    GList recency;
    uint64_t ticket;
    int64_t expires_ms; /* 0 until it has a value */
    struct cachewarden_value value;
    char key_bytes[];
};

struct local_cache {
    size_t most_bytes;
    GMutex lock;
    GHashTable *items;
    GQueue by_recency; /* the latest first */
    size_t bytes;
    uint64_t last_ticket;
    int64_t trusted_until_ms;
};

static size_t size_without_value(struct text key)
{
    return sizeof(struct item) + ITEM_OVERHEAD + key.size;
}

static void free_item(void *pointer)
{
    struct item *item = pointer;
    cachewarden_value_free(&item->value);
    g_free(item);
}

static void remove_item(struct local_cache *cache, struct item *item)
{
    cache->bytes -= size_without_value(item->key) + item->value.size;
    g_queue_unlink(&cache->by_recency, &item->recency);
    g_hash_table_remove(cache->items, &item->key);
}

static void account(struct local_cache *cache, size_t more_bytes)
{
    cache->bytes += more_bytes;
    while (cache->bytes > cache->most_bytes)
        remove_item(cache, cache->by_recency.tail->data);
}

static uint64_t add_item(struct local_cache *cache, struct text key)
{
    struct item *item = g_malloc(sizeof *item + key.size);
    *item = (struct item){
        .key = {item->key_bytes, key.size}, .recency = {.data = item}, .ticket = ++cache->last_ticket};
    memcpy(item->key_bytes, key.data, key.size);
    g_hash_table_insert(cache->items, &item->key, item);
    g_queue_push_head_link(&cache->by_recency, &item->recency);
    account(cache, size_without_value(key));
    return cache->last_ticket;
}

static bool look_up(struct local_cache *cache, struct text key, int64_t now_ms,
                    struct cachewarden_value *value, uint64_t *ticket)
{
    struct item *item = g_hash_table_lookup(cache->items, &key);
    if (item && item->expires_ms && item->expires_ms <= now_ms)
        remove_item(cache, g_steal_pointer(&item));
    if (!item) {
        *ticket = add_item(cache, key);
        return false;
    }
    g_queue_unlink(&cache->by_recency, &item->recency);
    g_queue_push_head_link(&cache->by_recency, &item->recency);
    *ticket = item->ticket;
    if (item->expires_ms)
        *value = value_share(&item->value, CACHEWARDEN_FROM_LOCAL);
    return item->expires_ms != 0;
}

bool local_cache_get(struct local_cache *cache, struct text key, int64_t now_ms,
                     struct cachewarden_value *value, uint64_t *ticket)
{
    *ticket = 0;
    if (!cache)
        return false;
    MUTEX_HOLD(&cache->lock);
    return now_ms < cache->trusted_until_ms && look_up(cache, key, now_ms, value, ticket);
}

void local_cache_put(struct local_cache *cache, struct text key, uint64_t ticket,
                     const struct cachewarden_value *value, int64_t expires_ms)
{
    /* One large value must not push out all the others. */
    if (!cache || value->size > cache->most_bytes / 4)
        return;
    MUTEX_HOLD(&cache->lock);
    struct item *item = g_hash_table_lookup(cache->items, &key);
    if (item && item->ticket == ticket && !item->expires_ms) {
        item->value = value_share(value, CACHEWARDEN_FROM_LOCAL);
        item->expires_ms = expires_ms;
        account(cache, value->size);
    }
}

void local_cache_drop(struct local_cache *cache, struct text key)
{
    if (!cache)
        return;
    MUTEX_HOLD(&cache->lock);
    struct item *item = g_hash_table_lookup(cache->items, &key);
    if (item)
        remove_item(cache, item);
}

static void remove_all(struct local_cache *cache)
{
    g_hash_table_remove_all(cache->items);
    g_queue_init(&cache->by_recency);
    cache->bytes = 0;
}

void local_cache_clear(struct local_cache *cache)
{
    if (!cache)
        return;
    MUTEX_HOLD(&cache->lock);
    remove_all(cache);
}

void local_cache_trust(struct local_cache *cache, int64_t now_ms, int64_t until_ms)
{
    if (!cache)
        return;
    MUTEX_HOLD(&cache->lock);
    if (cache->trusted_until_ms <= now_ms || until_ms <= now_ms)
        remove_all(cache);
    cache->trusted_until_ms = until_ms;
}

struct local_cache *local_cache_new(size_t most_bytes)
{
    struct local_cache *cache = g_new0(struct local_cache, 1);
    cache->most_bytes = most_bytes;
    cache->items = g_hash_table_new_full(text_key_hash, text_key_equal, NULL, free_item);
    g_mutex_init(&cache->lock);
    return cache;
}

void local_cache_free(struct local_cache *cache)
{
    if (!cache)
        return;
    g_hash_table_destroy(cache->items);
    g_mutex_clear(&cache->lock);
    g_free(cache);
}
