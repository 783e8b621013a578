#include "client/filter.h"

#include "common/key_names.h"

static struct text key_of(const struct cachewarden_entry *entry, struct arena *arena)
{
    return text_from(arena_format(arena, BLOOM_KEY_PREFIX "%s", entry->filter));
}

bool filter_denies(struct cachewarden *cache, const struct cachewarden_entry *entry)
{
    if (!entry->filter)
        return false;
    AUTO_ARENA(arena);
    struct error ignored; /* a filter that can't be asked answers "maybe" */
    struct text key = key_of(entry, &arena);
    g_autoptr(redisReply) reply =
        redis_pool_try(cache->pool, &cache->bloom_script, key,
                       REDIS_COMMAND(TEXT("1"), key, TEXT("check"), text_from(entry->item)), &ignored);
    return reply && redis_reply_is_array(reply, 1) && reply->element[0]->type == REDIS_REPLY_INTEGER &&
           reply->element[0]->integer == 0;
}

bool filter_add(struct cachewarden *cache, const struct cachewarden_entry *entries, size_t count,
                struct error *error)
{
    AUTO_REDIS_BATCH(calls);
    for (size_t i = 0; i < count; i++) {
        if (entries[i].filter)
            redis_batch_add_script(&calls, &cache->bloom_script, key_of(&entries[i], &calls.arena),
                                   REDIS_COMMAND(TEXT("add"), text_from(entries[i].item)));
    }
    return redis_pool_apply(cache->pool, &calls, error) || error_prefix(error, "adding to a Bloom filter");
}

enum cachewarden_status cachewarden_filter_add(struct cachewarden *cache, const char *filter,
                                               const char *item)
{
    struct error error;
    if (!filter || !item)
        error_write(&error, "give both the filter and the item");
    else if (filter_add(cache, &(struct cachewarden_entry){.filter = filter, .item = item}, 1, &error))
        return CACHEWARDEN_OK;
    return handle_report(CACHEWARDEN_FAILED, &error);
}
