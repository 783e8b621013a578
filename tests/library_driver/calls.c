#include "tests/library_driver/calls.h"

#include <glib.h>
#include <hiredis.h>
#include <stdbool.h>

#include "tests/library_driver/database.h"

static const char *const sources[] = {"nowhere", "local",  "redis",  "stale",
                                      "loader",  "bypass", "filter", "fallback"};

struct call {
    struct cachewarden *cache;
    const cJSON *request;
    int number;
    GPtrArray *allocations;
};

static const char *replace(struct call *call, const char *original, const char *name, const char *meaning)
{
    GString *text = g_string_new(original);
    g_string_replace(text, name, meaning, 0);
    char *replaced = g_string_free(text, FALSE);
    g_ptr_array_add(call->allocations, replaced);
    return replaced;
}

static const char *expand(struct call *call, const cJSON *string)
{
    if (!cJSON_IsString(string))
        return NULL;
    char number[16];
    g_snprintf(number, sizeof number, "%d", call->number);
    return replace(call, string->valuestring, "$n", number);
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

static void read_value(void *value, char **columns, const unsigned long *sizes)
{
    cachewarden_value_set(value, columns[0], sizes[0]);
}

/* Runs "sql", or else fetches the entry "inner". */
static enum cachewarden_status load(void *context, struct cachewarden_value *value)
{
    struct call inner = *(struct call *)context;
    const char *sql = text_of(&inner, inner.request, "sql");
    if (sql) {
        enum cachewarden_status status = database_run(sql, read_value, value);
        return status == CACHEWARDEN_OK && !value->data ? CACHEWARDEN_ABSENT : status;
    }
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

struct many {
    struct call *call;
    const char **ids;
    GHashTable *wanted; /* the values that the loader is to set, by id */
};

static void read_row(void *context, char **columns, const unsigned long *sizes)
{
    const struct many *many = context;
    cachewarden_value_set(g_hash_table_lookup(many->wanted, columns[0]), columns[1], sizes[1]);
}

static enum cachewarden_status load_many(void *context, const size_t *wanted, size_t count,
                                         struct cachewarden_value *values)
{
    struct many *many = context;
    g_autoptr(GString) list = g_string_new(NULL);
    g_autoptr(GHashTable) by_id = many->wanted = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < count; i++) {
        g_string_append_printf(list, "%s%s", i ? "," : "", many->ids[wanted[i]]);
        g_hash_table_insert(by_id, (char *)many->ids[wanted[i]], &values[i]);
    }
    struct call inner = *many->call;
    if ((inner.request = cJSON_GetObjectItem(inner.request, "inner"))) {
        struct cachewarden_entry entry = entry_of(&inner, inner.request);
        struct cachewarden_value unwanted;
        cachewarden_fetch(inner.cache, &entry, load, &inner, &unwanted);
        cachewarden_value_free(&unwanted);
    }
    const char *sql = text_of(many->call, many->call->request, "sql");
    enum cachewarden_status status =
        database_run(replace(many->call, sql, "$ids", list->str), read_row, many);
    return status == CACHEWARDEN_OK && !values[count - 1].data ? CACHEWARDEN_ABSENT : status;
}

static const char **tags_for(struct call *call, const char *const *models, const char *id)
{
    const char **tags = g_new0(const char *, g_strv_length((char **)models) + 1);
    g_ptr_array_add(call->allocations, tags);
    for (size_t i = 0; models[i]; i++)
        tags[i] = replace(call, models[i], "$id", id);
    return tags;
}

/* Joins the answers into one value. With "sources", each is preceded by its source. */
static enum cachewarden_status fetch_many(struct call *call, struct cachewarden_entry model,
                                          struct cachewarden_value *joined)
{
    const cJSON *list = cJSON_GetObjectItem(call->request, "ids"), *id;
    size_t count = 0, room = (size_t)cJSON_GetArraySize(list) + 1;
    struct many many = {.call = call, .ids = g_new(const char *, room)};
    struct cachewarden_entry *entries = g_new(struct cachewarden_entry, room);
    struct cachewarden_value *values = g_new(struct cachewarden_value, room);
    cJSON_ArrayForEach (id, list) {
        char *digits = g_strdup_printf("%d", id->valueint);
        g_ptr_array_add(call->allocations, digits);
        entries[count] = model;
        entries[count].key = replace(call, model.key, "$id", digits);
        entries[count].tags = tags_for(call, model.tags, digits);
        entries[count].item = model.filter ? digits : NULL;
        many.ids[count++] = digits;
    }
    enum cachewarden_status status =
        cachewarden_fetch_many(call->cache, entries, count, load_many, &many, values);
    bool names_sources = cJSON_HasObjectItem(call->request, "sources");
    g_autoptr(GString) text = g_string_new(NULL);
    for (size_t i = 0; i < count; i++) {
        g_string_append(text, i ? "," : "");
        if (names_sources)
            g_string_append_printf(text, "%s:", sources[values[i].source]);
        g_string_append(text, values[i].data ? values[i].data : "-");
        cachewarden_value_free(&values[i]);
    }
    if (status == CACHEWARDEN_OK || names_sources)
        cachewarden_value_set(joined, text->str, text->len);
    g_free(values);
    g_free(entries);
    g_free(many.ids);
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
    if (g_str_equal(name, "fetch_many"))
        return fetch_many(call, entry, value);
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
    const char *key = text_of(call, call->request, "kafka_key");
    count = g_strv_length((char **)messages);
    return key ? cachewarden_send_writes_with_key(call->cache, key, messages, count)
               : cachewarden_send_writes(call->cache, messages, count);
}

static void add_row(void *rows, char **columns, const unsigned long *sizes G_GNUC_UNUSED)
{
    cachewarden_rows_add(rows, columns[0], columns[1]);
}

static enum cachewarden_status query(void *context, const char *sql, struct cachewarden_rows *rows)
{
    const struct call *call = context;
    bool is_in_transaction = cJSON_HasObjectItem(call->request, "in_transaction");
    g_autofree char *wrapped = g_strdup_printf("SET autocommit = 0; %s; SET autocommit = 1", sql);
    return database_run(is_in_transaction ? wrapped : sql, add_row, rows);
}

static char *send_and_wait(struct call *call)
{
    static const char *const outcomes[] = {"landed", "refused", "unknown", "failed"};
    const char **messages = texts_of(call, call->request, "messages");
    enum cachewarden_outcome outcome = cachewarden_send_writes_and_wait(
        call->cache, text_of(call, call->request, "kafka_key"), messages, g_strv_length((char **)messages),
        number_of(call->request, "wait_ms"), query, call);
    g_ptr_array_free(call->allocations, TRUE);
    return outcome == CACHEWARDEN_LANDED ? g_strdup("ok")
                                         : g_strdup_printf("%s (%s)", outcomes[outcome], cachewarden_error());
}

char *call_make(struct cachewarden *cache, const cJSON *request, int number)
{
    static const char *const statuses[] = {"ok", "absent", "failed", "unconfirmed"};
    struct call call = {cache, request, number, g_ptr_array_new_with_free_func(g_free)};
    if (cJSON_HasObjectItem(request, "wait_ms"))
        return send_and_wait(&call);
    struct cachewarden_value value = {0};
    enum cachewarden_status status = dispatch(&call, &value);
    GString *outcome = g_string_new(statuses[status]);
    if (value.source != CACHEWARDEN_FROM_NOWHERE)
        g_string_append_printf(outcome, " %s", sources[value.source]);
    if (value.data)
        g_string_append_printf(outcome, " %s", value.data);
    if (status >= CACHEWARDEN_FAILED || cJSON_HasObjectItem(request, "explain"))
        g_string_append_printf(outcome, " (%s)", cachewarden_error());
    cachewarden_value_free(&value);
    g_ptr_array_free(call.allocations, TRUE);
    return g_string_free(outcome, FALSE);
}
