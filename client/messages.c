/* Messages that the application has written for the worker. */
#include "client/handle.h"
#include "common/write/receipts.h"

enum cachewarden_status cachewarden_send_delete(struct cachewarden *cache, const char *message)
{
    struct error error;
    struct kafka_record record = {.topic = cache->settings.delete_topic,
                                  .value = text_from(message ? message : "")};
    if (!record.topic)
        error_write(&error, "set delete_topic to send a delete-cache message");
    else if (text_trim(record.value).size == 0)
        error_write(&error, "the message is empty");
    else if (shared_producer_send(cache->sender, &record, 1, &error))
        return CACHEWARDEN_OK;
    return handle_report(CACHEWARDEN_FAILED, &error);
}

/* The write messages of one call. */
struct outgoing {
    const struct client_settings *settings;
    const char *key;                 /* or NULL */
    const struct receipts *receipts; /* or NULL */
    struct kafka_record *records;
    struct arena *arena;
};

static bool make_record(const struct outgoing *outgoing, struct json_parser *parser, const char *text,
                        size_t index, struct error *error)
{
    const struct client_settings *settings = outgoing->settings;
    struct text value = text_trim(text_from(text ? text : ""));
    g_autoptr(GString) key = g_string_new(outgoing->key);
    AUTO_ARENA(arena);
    struct write_message message;
    if (!write_message_parse(parser, value, &message, &arena, error) ||
        (settings->write_topic && !outgoing->key &&
         !write_message_key(&message, settings->database, key, error)))
        return false;
    if (outgoing->receipts)
        value = receipts_attach(outgoing->receipts, (uint32_t)index, value, &message, outgoing->arena, error);
    outgoing->records[index] =
        (struct kafka_record){.topic = settings->write_topic,
                              .key = arena_copy(outgoing->arena, (struct text){key->str, key->len}),
                              .value = value};
    return value.data;
}

static bool make_records(struct outgoing *outgoing, const char *const *messages, size_t count,
                         struct error *error)
{
    if (!outgoing->settings->write_topic && !outgoing->settings->write_stream)
        return error_set(error, "set write_topic or write_stream to send writes");
    if (outgoing->key && !*outgoing->key)
        return error_set(error, "the Kafka key cannot be empty");
    outgoing->records = ARENA_NEW(outgoing->arena, struct kafka_record, count);
    struct json_parser *parser = json_parser_new();
    bool is_valid = true;
    for (size_t i = 0; is_valid && i < count; i++)
        is_valid =
            make_record(outgoing, parser, messages[i], i, error) || error_prefix(error, "message %zu", i + 1);
    json_parser_free(parser);
    return is_valid;
}

static bool append_to_stream(struct cachewarden *cache, const struct kafka_record *records, size_t count,
                             struct error *error)
{
    struct text stream = text_from(cache->settings.write_stream);
    AUTO_REDIS_BATCH(calls);
    for (size_t i = 0; i < count; i++)
        redis_batch_add(&calls, stream,
                        REDIS_COMMAND(TEXT("XADD"), stream, TEXT("*"), TEXT("write"), records[i].value));
    return redis_pool_apply(cache->pool, &calls, error);
}

static bool send_records(struct cachewarden *cache, const struct kafka_record *records, size_t count,
                         struct error *error)
{
    return cache->settings.write_topic ? shared_producer_send(cache->sender, records, count, error)
                                       : append_to_stream(cache, records, count, error);
}

enum cachewarden_status cachewarden_send_writes_with_key(struct cachewarden *cache, const char *key,
                                                         const char *const *messages, size_t count)
{
    struct error error;
    AUTO_ARENA(arena);
    struct outgoing outgoing = {.settings = &cache->settings, .key = key, .arena = &arena};
    bool is_sent = make_records(&outgoing, messages, count, &error) &&
                   send_records(cache, outgoing.records, count, &error);
    return is_sent ? CACHEWARDEN_OK : handle_report(CACHEWARDEN_FAILED, &error);
}

enum cachewarden_status cachewarden_send_writes(struct cachewarden *cache, const char *const *messages,
                                                size_t count)
{
    return cachewarden_send_writes_with_key(cache, NULL, messages, count);
}

struct cachewarden_rows {
    cachewarden_query *query;
    void *context;
    struct receipts *receipts;
};

void cachewarden_rows_add(struct cachewarden_rows *rows, const char *first, const char *second)
{
    if (first && second)
        receipts_add_row(rows->receipts, first, second);
}

static bool ask_application(void *context, const char *sql, struct receipts *receipts, struct error *error)
{
    struct cachewarden_rows *rows = context;
    rows->receipts = receipts;
    return rows->query(rows->context, sql, rows) == CACHEWARDEN_OK || error_set(error, "the callback failed");
}

static int list_reason(void *number, void *reason, void *context)
{
    GString *list = context;
    g_string_append_printf(list, "%smessage %zu: %s", list->len > 0 ? "; " : "", GPOINTER_TO_SIZE(number) + 1,
                           (const char *)reason);
    return false;
}

static enum cachewarden_outcome await_outcome(struct receipts *receipts, size_t count, int64_t timeout_ms,
                                              struct error *error)
{
    if (!receipts_wait(receipts, count, timeout_ms, error))
        return CACHEWARDEN_UNKNOWN;
    g_autoptr(GString) list = g_string_new(NULL);
    g_tree_foreach(receipts->reasons, list_reason, list);
    error_write(error, "%s", list->str);
    return list->len > 0 ? CACHEWARDEN_REFUSED : CACHEWARDEN_LANDED;
}

enum cachewarden_outcome cachewarden_send_writes_and_wait(struct cachewarden *cache, const char *key,
                                                          const char *const *messages, size_t count,
                                                          int64_t timeout_ms, cachewarden_query *query,
                                                          void *context)
{
    struct error error;
    AUTO_ARENA(arena);
    struct cachewarden_rows rows = {.query = query, .context = context};
    struct receipts receipts;
    struct outgoing outgoing = {
        .settings = &cache->settings, .key = key, .receipts = &receipts, .arena = &arena};
    enum cachewarden_outcome outcome = CACHEWARDEN_NOT_SENT;
    if (receipts_open(&receipts, ask_application, &rows, &error) &&
        make_records(&outgoing, messages, count, &error))
        outcome = send_records(cache, outgoing.records, count, &error)
                      ? await_outcome(&receipts, count, timeout_ms, &error)
                      : CACHEWARDEN_UNKNOWN;
    receipts_clear(&receipts);
    if (outcome != CACHEWARDEN_LANDED)
        handle_report(CACHEWARDEN_FAILED, &error);
    return outcome;
}
