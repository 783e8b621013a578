#include "worker/invalidate/feed_watch/store.h"

#include <glib.h>

#include "common/embed.h"

EMBED_TEXT(feed_store_lua, "worker/invalidate/feed_watch/store.lua");

/* It keeps a script call to about a millisecond. */
enum { EXCHANGED_AT_ONCE = 100, LEADING_WORDS = 4 };

static bool exchange_some(const struct feed_store *store, const struct feed_store_entry *entries,
                          size_t count, struct error *error)
{
    /* EVALSHA would need a right that the deletes don't. */
    struct text words[LEADING_WORDS + 2 * EXCHANGED_AT_ONCE] = {TEXT("EVAL"), text_from(feed_store_lua),
                                                                TEXT("1"), store->key};
    struct feed_record_text records[EXCHANGED_AT_ONCE];
    for (size_t i = 0; i < count; i++) {
        records[i] =
            entries[i].record ? feed_record_format(entries[i].record) : (struct feed_record_text){""};
        words[LEADING_WORDS + 2 * i] = text_from(entries[i].field);
        words[LEADING_WORDS + 2 * i + 1] = text_from(records[i].text);
    }
    g_autoptr(redisReply) reply = redis_client_call(
        store->redis, store->key, (struct redis_command){words, LEADING_WORDS + 2 * count}, error);
    bool is_done = reply && (redis_reply_is_array(reply, count) || error_set(error, "an unexpected reply"));
    for (size_t i = 0; is_done && i < count; i++) {
        struct feed_record stored = feed_record_parse(reply->element[i]->str ? reply->element[i]->str : "");
        if (entries[i].record)
            feed_record_merge(entries[i].record, &stored);
    }
    return is_done;
}

bool feed_store_exchange(const struct feed_store *store, const struct feed_store_entry *entries, size_t count,
                         struct error *error)
{
    for (size_t first = 0; first < count; first += EXCHANGED_AT_ONCE) {
        if (!exchange_some(store, entries + first, MIN(count - first, EXCHANGED_AT_ONCE), error))
            return error_prefix(error, "Redis key %.*s", TEXT_FORMAT(store->key));
    }
    return true;
}

bool feed_store_exchange_one(const struct feed_store *store, const char *field, struct feed_record *record)
{
    struct error unreported;
    return feed_store_exchange(store, &(struct feed_store_entry){field, record}, 1, &unreported);
}

char **feed_store_list(const struct feed_store *store, struct error *error)
{
    struct redis_call call = {.key = store->key, .command = REDIS_COMMAND(TEXT("HKEYS"), store->key)};
    if (!redis_client_pipeline(store->redis, &call, 1, error))
        return NULL;
    size_t count = redis_reply_is_array(call.reply, 0) ? call.reply->elements : 0;
    char **fields = g_new0(char *, count + 1);
    for (size_t i = 0; i < count; i++)
        fields[i] = g_strdup(call.reply->element[i]->str ? call.reply->element[i]->str : "");
    freeReplyObject(call.reply);
    return fields;
}
