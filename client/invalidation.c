#include "client/invalidation.h"

#include <cJSON.h>
#include <glib.h>

#include "client/entry.h"
#include "common/key_names.h"
#include "common/redis/lease.h"

/* Even with every byte escaped, a message stays below the broker's default limit of 1 MB. */
enum { KEY_BYTES_PER_MESSAGE = 64 * 1024 };

static void list_keys(const struct cachewarden_entry *entry, GArray *keys, struct arena *arena)
{
    if (entry_has_tags(entry)) {
        for (const char *const *tag = entry->tags; *tag; tag++)
            g_array_append_vals(keys, (struct text[]){entry_tag_key(*tag, arena)}, 1);
        return;
    }
    struct text key = arena_copy(arena, entry_key(entry));
    g_array_append_val(keys, key);
    for (int copy = 0; entry->copies > 1 && copy < (int)entry->copies; copy++)
        g_array_append_vals(keys, (struct text[]){copies_name(key, copy, arena)}, 1);
}

bool invalidation_prepare(struct invalidation *invalidation, struct cachewarden *cache,
                          const struct cachewarden_entry *entries, size_t count, struct arena *arena,
                          struct error *error)
{
    *invalidation = (struct invalidation){.cache = cache};
    GArray *keys = g_array_new(FALSE, FALSE, sizeof(struct text));
    arena_adopt(arena, keys, (void (*)(void *))g_array_unref);
    for (size_t i = 0; i < count; i++) {
        if (!entry_check(&entries[i], ENTRY_TO_INVALIDATE, error))
            return false;
        list_keys(&entries[i], keys, arena);
    }
    invalidation->keys = (struct text *)keys->data;
    invalidation->count = keys->len;
    for (size_t i = 0; cache->settings.delete_topic && i < invalidation->count; i++) {
        if (!g_utf8_validate_len(invalidation->keys[i].data, invalidation->keys[i].size, NULL))
            return error_set(error,
                             "a message to delete_topic can only name keys that are UTF-8 without NUL");
    }
    return true;
}

bool invalidation_delete(const struct invalidation *invalidation, struct text spared, struct error *error)
{
    bool is_cluster = false;
    if (invalidation->count > 0 && !redis_pool_is_cluster(invalidation->cache->pool, &is_cluster, error))
        return false;
    AUTO_REDIS_BATCH(calls);
    for (const struct text *key = invalidation->keys; key < invalidation->keys + invalidation->count; key++) {
        if (text_equal(*key, spared))
            continue;
        struct text leases = lease_table_of(*key, is_cluster, &calls.arena);
        /* The lease first, or its fill could come between the two. */
        redis_batch_add(&calls, leases, REDIS_COMMAND(TEXT("HDEL"), leases, *key));
        redis_batch_add(&calls, *key, REDIS_COMMAND(TEXT("UNLINK"), *key));
    }
    return redis_pool_apply(invalidation->cache->pool, &calls, error);
}

bool invalidation_publish(const struct invalidation *invalidation, struct text spared, struct error *error)
{
    struct cachewarden *cache = invalidation->cache;
    /* Redis first: a local cache that forgot a key sooner could fetch the old value again. */
    bool is_deleted = invalidation_delete(invalidation, spared, error);
    for (size_t i = 0; i < invalidation->count; i++)
        local_cache_drop(cache->local, invalidation->keys[i]);
    return is_deleted && broadcast_keys(cache->pool, &cache->broadcast_script, invalidation->keys,
                                        invalidation->count, error);
}

/* Takes as many keys from `*next` on as suit one message. */
static struct text spell_message(const struct invalidation *invalidation, size_t *next, struct arena *arena)
{
    cJSON *message = cJSON_CreateObject();
    for (size_t bytes = 0; *next < invalidation->count && bytes < KEY_BYTES_PER_MESSAGE; ++*next) {
        struct text key = invalidation->keys[*next];
        bool is_tag = text_starts_with(key, TEXT(TAG_KEY_PREFIX));
        const char *member = is_tag ? "tags" : "keys";
        cJSON *list = cJSON_GetObjectItemCaseSensitive(message, member);
        cJSON_AddItemToArray(list ? list : cJSON_AddArrayToObject(message, member),
                             cJSON_CreateString(key.data + (is_tag ? strlen(TAG_KEY_PREFIX) : 0)));
        bytes += key.size;
    }
    char *printed = cJSON_PrintUnformatted(message);
    cJSON_Delete(message);
    arena_adopt(arena, printed, cJSON_free);
    return text_from(printed);
}

bool invalidation_send(const struct invalidation *invalidation, struct error *error)
{
    AUTO_ARENA(arena);
    struct kafka_record *records = ARENA_NEW(&arena, struct kafka_record, invalidation->count);
    size_t count = 0;
    for (size_t next = 0; next < invalidation->count;) {
        records[count++] = (struct kafka_record){.topic = invalidation->cache->settings.delete_topic,
                                                 .value = spell_message(invalidation, &next, &arena)};
    }
    return shared_producer_send(invalidation->cache->sender, records, count, error);
}
