/* The write paths: invalidating, cache-aside and write-through. */
#include <cJSON.h>
#include <glib.h>

#include "client/entry.h"
#include "client/filter.h"
#include "client/handle.h"
#include "client/lease.h"
#include "client/value.h"
#include "common/key_names.h"
#include "common/redis/lease.h"

/* The Redis keys behind some entries: each key and its copies, or each tag's key. */
struct invalidation {
    struct cachewarden *cache;
    struct text *keys;
    size_t count;
};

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

/* Checks the entries. The keys are allocated from the arena. */
static bool invalidation_prepare(struct invalidation *invalidation, struct cachewarden *cache,
                                 const struct cachewarden_entry *entries, size_t count, struct arena *arena,
                                 struct error *error)
{
    *invalidation = (struct invalidation){.cache = cache};
    GArray *keys = ARENA_ADOPT(arena, g_array_new(FALSE, FALSE, sizeof(struct text)), g_array_unref);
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

/* Deletes the keys and their leases from Redis, except `spared`, whose data may be NULL. */
static bool invalidation_delete(const struct invalidation *invalidation, struct text spared,
                                struct error *error)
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

/* The same, and then drops every key from this and all other local caches. */
static bool invalidation_publish(const struct invalidation *invalidation, struct text spared,
                                 struct error *error)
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

/* Has the worker delete the keys, twice. It needs delete_topic. */
static bool invalidation_send(const struct invalidation *invalidation, struct error *error)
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

static const struct text no_key = {0};

/* True once the deletes are certain: Kafka has the message or, without a topic, Redis has done them. */
static bool invalidate(const struct invalidation *invalidation, struct error *error)
{
    bool is_published = invalidation_publish(invalidation, no_key, error);
    return invalidation->cache->settings.delete_topic ? invalidation_send(invalidation, error) : is_published;
}

enum cachewarden_status cachewarden_invalidate(struct cachewarden *cache,
                                               const struct cachewarden_entry *entries, size_t count)
{
    struct error error;
    AUTO_ARENA(arena);
    struct invalidation invalidation;
    bool is_done = invalidation_prepare(&invalidation, cache, entries, count, &arena, &error) &&
                   invalidate(&invalidation, &error);
    return is_done ? CACHEWARDEN_OK : handle_report(CACHEWARDEN_FAILED, &error);
}

enum cachewarden_status cachewarden_write_aside(struct cachewarden *cache,
                                                const struct cachewarden_entry *entries, size_t count,
                                                cachewarden_writer *write, void *context)
{
    struct error error, ignored;
    AUTO_ARENA(arena);
    struct invalidation invalidation;
    if (!invalidation_prepare(&invalidation, cache, entries, count, &arena, &error))
        return handle_report(CACHEWARDEN_FAILED, &error);
    /* A cache that is down must not stop the database's writes; the steps after the write decide. */
    bool is_in_filters = filter_add(cache, entries, count, &error);
    G_GNUC_UNUSED bool was_deleted = invalidation_delete(&invalidation, no_key, &ignored);
    if (write(context) != CACHEWARDEN_OK) {
        /* A COMMIT that seems to have failed may have worked. */
        invalidate(&invalidation, &ignored);
        error_write(&error, "the callback failed");
        return handle_report(CACHEWARDEN_FAILED, &error);
    }
    is_in_filters = is_in_filters || filter_add(cache, entries, count, &error);
    bool is_confirmed = invalidate(&invalidation, is_in_filters ? &error : &ignored) && is_in_filters;
    return is_confirmed ? CACHEWARDEN_OK : handle_report(CACHEWARDEN_UNCONFIRMED, &error);
}

/* Deleting first revokes any earlier lease, a reader's or a writer's. So of writes that overlap, all but the
 * last to begin are refused their fill, and each of those deletes the key once it has committed. */
static bool seize(const struct invalidation *invalidation, const struct lease_holder *holder, struct text key)
{
    struct error ignored;
    if (!invalidation_delete(invalidation, no_key, &ignored))
        return false;
    AUTO_REDIS_BATCH(calls);
    lease_add_get(&calls, holder, key);
    redis_pool_try(holder->cache->pool, &calls, &ignored);
    return lease_state_of(redis_batch_reply(&calls, 0)) == LEASE_LOAD;
}

static bool fill(const struct lease_holder *holder, struct text key, const struct cachewarden_entry *entry,
                 const struct cachewarden_value *value)
{
    struct error ignored;
    AUTO_REDIS_BATCH(calls);
    lease_add_fill(&calls, holder, key, entry, value);
    redis_pool_try(holder->cache->pool, &calls, &ignored);
    return lease_was_filled(redis_batch_reply(&calls, 0));
}

static enum cachewarden_status write_and_fill(const struct invalidation *invalidation,
                                              const struct cachewarden_entry *entry,
                                              cachewarden_loader *write, void *context, struct error *error)
{
    struct cachewarden *cache = invalidation->cache;
    struct error ignored;
    bool is_in_filter = filter_add(cache, entry, 1, error);
    /* With copies, the last is filled and readers load the others. */
    struct text key = invalidation->keys[invalidation->count - 1];
    struct lease_holder holder = lease_holder_new(cache);
    bool is_held = seize(invalidation, &holder, key);
    struct cachewarden_value value = {0};
    enum cachewarden_status status = value_produce(write, context, &value, error);
    if (status == CACHEWARDEN_FAILED) {
        invalidate(invalidation, &ignored);
        return status;
    }
    is_in_filter = is_in_filter || filter_add(cache, entry, 1, error);
    bool is_stored = is_held && fill(&holder, key, entry, &value);
    cachewarden_value_free(&value);
    bool is_current = (is_stored && invalidation_publish(invalidation, key, &ignored)) ||
                      invalidate(invalidation, is_in_filter ? error : &ignored);
    return is_current && is_in_filter ? CACHEWARDEN_OK : CACHEWARDEN_UNCONFIRMED;
}

enum cachewarden_status cachewarden_write_through(struct cachewarden *cache,
                                                  const struct cachewarden_entry *entry,
                                                  cachewarden_loader *write, void *context)
{
    struct error error;
    if (entry_has_tags(entry)) {
        error_write(&error, "an entry with tags cannot be written through; use cachewarden_write_aside");
        return handle_report(CACHEWARDEN_FAILED, &error);
    }
    AUTO_ARENA(arena);
    struct invalidation invalidation;
    if (!invalidation_prepare(&invalidation, cache, entry, 1, &arena, &error))
        return handle_report(CACHEWARDEN_FAILED, &error);
    enum cachewarden_status status = write_and_fill(&invalidation, entry, write, context, &error);
    return status == CACHEWARDEN_OK ? status : handle_report(status, &error);
}
