#include "tests/library_driver/calls.h"

#include <glib.h>
#include <hiredis.h>
#include <stdbool.h>

#include "tests/library_driver/database.h"

struct call {
    struct cachewarden *cache;
    const cJSON *request;
    int number;
    GPtrArray *allocations;
};

static const char *expand(struct call *call, const cJSON *string)
{
    if (!cJSON_IsString(string))
        return NULL;
    char number[16];
    g_snprintf(number, sizeof number, "%d", call->number);
    GString *text = g_string_new(string->valuestring);
    g_string_replace(text, "$n", number, 0);
    char *expanded = g_string_free(text, FALSE);
    g_ptr_array_add(call->allocations, expanded);
    return expanded;
}

static const char *text_of(struct call *call, const cJSON *object, const char *name)
{
    return expand(call, cJSON_GetObjectItem(object, name));
}

static int64_t number_of(const cJSON *object, const char *name)
{
    const cJSON *number = cJSON_GetObjectItem(object, name);
    return number ? (int64_t)number->valuedouble : 0;
}

static const char **texts_of(struct call *call, const cJSON *object, const char *name)
{
    const cJSON *list = cJSON_GetObjectItem(object, name), *item;
    const char **texts = g_new0(const char *, cJSON_GetArraySize(list) + 1), **next = texts;
    g_ptr_array_add(call->allocations, texts);
    cJSON_ArrayForEach (item, list) {
        *next++ = expand(call, item);
    }
    return texts;
}

static struct cachewarden_entry entry_of(struct call *call, const cJSON *object)
{
    struct cachewarden_entry entry = {
        .key = text_of(call, object, "key"),
        .ttl_ms = number_of(object, "ttl_ms"),
        .stale_ms = number_of(object, "stale_ms"),
        .tags = texts_of(call, object, "tags"),
        .copies = (unsigned)number_of(object, "copies"),
        .filter = text_of(call, object, "filter"),
        .item = text_of(call, object, "item"),
        .fallback = text_of(call, object, "fallback"),
    };
    entry.fallback_size = entry.fallback ? strlen(entry.fallback) : 0;
    const char *encoded_key = text_of(call, object, "key_base64");
    if (encoded_key)
        entry.key = (char *)g_base64_decode_inplace((char *)encoded_key, &entry.key_size);
    return entry;
}

static struct cachewarden_entry *entries_of(struct call *call, size_t *count)
{
    const cJSON *list = cJSON_GetObjectItem(call->request, "entries"), *item;
    struct cachewarden_entry *entries = g_new(struct cachewarden_entry, cJSON_GetArraySize(list) + 1);
    g_ptr_array_add(call->allocations, entries);
    *count = 0;
    cJSON_ArrayForEach (item, list) {
        entries[(*count)++] = entry_of(call, item);
    }
    return entries;
}

/* Runs "sql", or else fetches the entry "inner". */
static enum cachewarden_status load(void *context, struct cachewarden_value *value)
{
    struct call inner = *(struct call *)context;
    const char *sql = text_of(&inner, inner.request, "sql");
    if (sql)
        return database_run(sql, value);
    inner.request = cJSON_GetObjectItem(inner.request, "inner");
    struct cachewarden_entry entry = entry_of(&inner, inner.request);
    return cachewarden_fetch(inner.cache, &entry, load, &inner, value);
}

static enum cachewarden_status write_row(void *call)
{
    struct cachewarden_value unwanted = {0};
    enum cachewarden_status status = load(call, &unwanted);
    cachewarden_value_free(&unwanted);
    return status == CACHEWARDEN_FAILED ? status : CACHEWARDEN_OK;
}

/* What applications do without the library: GET, and after a miss the query and SET. */
static enum cachewarden_status fetch_unprotected(struct call *call, const char *key,
                                                 struct cachewarden_value *value)
{
    redisContext *redis = redisConnect("127.0.0.1", (int)number_of(call->request, "redis_port"));
    redisReply *reply = redisCommand(redis, "GET %s", key);
    enum cachewarden_status status = CACHEWARDEN_OK;
    if (reply && reply->type == REDIS_REPLY_STRING)
        cachewarden_value_set(value, reply->str, reply->len);
    else if ((status = load(call, value)) == CACHEWARDEN_OK)
        freeReplyObject(redisCommand(redis, "SET %s %b PX 600000", key, value->data, value->size));
    freeReplyObject(reply);
    redisFree(redis);
    return status;
}

static enum cachewarden_status dispatch(struct call *call, struct cachewarden_value *value)
{
    const char *name = text_of(call, call->request, "call");
    struct cachewarden_entry entry = entry_of(call, call->request);
    size_t count;
    const struct cachewarden_entry *entries = entries_of(call, &count);
    const char **messages = texts_of(call, call->request, "messages");
    if (g_str_equal(name, "fetch"))
        return cachewarden_fetch(call->cache, &entry, load, call, value);
    if (g_str_equal(name, "fetch_unprotected"))
        return fetch_unprotected(call, entry.key, value);
    if (g_str_equal(name, "write_through"))
        return cachewarden_write_through(call->cache, &entry, load, call);
    if (g_str_equal(name, "write_aside"))
        return cachewarden_write_aside(call->cache, entries, count, write_row, call);
    if (g_str_equal(name, "invalidate"))
        return cachewarden_invalidate(call->cache, entries, count);
    if (g_str_equal(name, "filter_add"))
        return cachewarden_filter_add(call->cache, entry.filter, entry.item);
    if (g_str_equal(name, "send_delete"))
        return cachewarden_send_delete(call->cache, messages[0]);
    g_assert(g_str_equal(name, "send_writes"));
    return cachewarden_send_writes(call->cache, messages, g_strv_length((char **)messages));
}

char *call_make(struct cachewarden *cache, const cJSON *request, int number)
{
    static const char *const statuses[] = {"ok", "absent", "failed", "unconfirmed"};
    static const char *const sources[] = {"",        " local",  " redis",  " stale",
                                          " loader", " bypass", " filter", " fallback"};
    struct call call = {cache, request, number, g_ptr_array_new_with_free_func(g_free)};
    struct cachewarden_value value = {0};
    enum cachewarden_status status = dispatch(&call, &value);
    GString *outcome = g_string_new(statuses[status]);
    g_string_append(outcome, sources[value.source]);
    if (value.data)
        g_string_append_printf(outcome, " %s", value.data);
    if (status >= CACHEWARDEN_FAILED || cJSON_HasObjectItem(request, "explain"))
        g_string_append_printf(outcome, " (%s)", cachewarden_error());
    cachewarden_value_free(&value);
    g_ptr_array_free(call.allocations, TRUE);
    return g_string_free(outcome, FALSE);
}
