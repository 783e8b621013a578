#include "client/filter.h"

#include <glib.h>

#include "common/key_names.h"

static struct redis_call spell_call(struct cachewarden *cache, struct text action,
                                    const struct cachewarden_entry *entry, struct arena *arena)
{
    struct text key = text_from(arena_format(arena, BLOOM_KEY_PREFIX "%s", entry->filter));
    const struct text words[] = {TEXT("1"), key, action, text_from(entry->item)};
    return (struct redis_call){
        .key = key,
        .command = {memcpy(arena_allocate(arena, sizeof words), words, sizeof words), G_N_ELEMENTS(words)},
        .script = &cache->bloom_script,
    };
}

bool filter_denies(struct cachewarden *cache, const struct cachewarden_entry *entry)
{
    if (!entry->filter)
        return false;
    AUTO_ARENA(arena);
    struct error ignored; /* a filter that can't be asked answers "maybe" */
    struct redis_call call = spell_call(cache, TEXT("check"), entry, &arena);
    g_autoptr(redisReply) reply = redis_pool_try(cache->pool, call.script, call.key, call.command, &ignored);
    return reply && redis_reply_is_array(reply, 1) && reply->element[0]->type == REDIS_REPLY_INTEGER &&
           reply->element[0]->integer == 0;
}

bool filter_add(struct cachewarden *cache, const struct cachewarden_entry *entries, size_t count,
                struct error *error)
{
    AUTO_ARENA(arena);
    struct redis_call *calls = ARENA_NEW(&arena, struct redis_call, count);
    size_t call_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (entries[i].filter)
            calls[call_count++] = spell_call(cache, TEXT("add"), &entries[i], &arena);
    }
    bool is_added = redis_pool_apply(cache->pool, calls, call_count, error);
    return is_added || error_prefix(error, "adding to a Bloom filter");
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
