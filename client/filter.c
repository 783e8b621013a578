#include "client/filter.h"

#include "common/key_names.h"

enum { MOST_ITEMS_PER_CALL = 1000 }; /* as bloom.lua allows */

static struct text key_of(const struct cachewarden_entry *entry, struct arena *arena)
{
    return text_from(arena_format(arena, BLOOM_KEY_PREFIX "%s", entry->filter));
}

/* How many of the questions, from the first on, one call can ask. */
static size_t count_alike(const struct filter_question *questions, size_t count)
{
    size_t alike = 1;
    while (alike < MIN(count, MOST_ITEMS_PER_CALL) &&
           g_str_equal(questions[alike].entry->filter, questions[0].entry->filter))
        alike++;
    return alike;
}

void filter_ask(struct cachewarden *cache, struct filter_question *questions, size_t count)
{
    AUTO_REDIS_BATCH(calls);
    for (size_t first = 0, alike; first < count; first += alike) {
        alike = count_alike(questions + first, count - first);
        struct text *words = ARENA_NEW(&calls.arena, struct text, 1 + alike);
        words[0] = TEXT("check");
        for (size_t i = 0; i < alike; i++)
            words[1 + i] = text_from(questions[first + i].entry->item);
        redis_batch_add_script(&calls, &cache->bloom_script, key_of(questions[first].entry, &calls.arena),
                               (struct redis_command){words, 1 + alike});
    }
    struct error ignored;
    redis_pool_try(cache->pool, &calls, &ignored);
    for (size_t first = 0, call = 0, alike; first < count; first += alike) {
        alike = count_alike(questions + first, count - first);
        const redisReply *reply = redis_batch_reply(&calls, call++);
        for (size_t i = 0; reply && redis_reply_is_array(reply, alike) && i < alike; i++)
            questions[first + i].is_denied =
                reply->element[i]->type == REDIS_REPLY_INTEGER && reply->element[i]->integer == 0;
    }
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
