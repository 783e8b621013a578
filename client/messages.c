/* Messages that the application has written for the worker. */
#include "client/handle.h"
#include "common/write/message.h"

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

static bool make_records(const struct client_settings *settings, const char *const *messages, size_t count,
                         struct kafka_record *records, struct arena *arena, struct error *error)
{
    struct json_parser *parser = json_parser_new();
    g_autoptr(GString) key = g_string_new(NULL);
    /* A stream has no partitions, so there the worker alone needs a bare table's database. */
    const char *database = settings->write_topic ? settings->database : "any";
    bool is_valid = true;
    for (size_t i = 0; is_valid && i < count; i++) {
        struct text message = text_trim(text_from(messages[i] ? messages[i] : ""));
        is_valid = write_message_partition_key(parser, message, database, key, error) ||
                   error_prefix(error, "message %zu", i + 1);
        records[i] = (struct kafka_record){.topic = settings->write_topic,
                                           .key = arena_copy(arena, (struct text){key->str, key->len}),
                                           .value = message};
    }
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

enum cachewarden_status cachewarden_send_writes(struct cachewarden *cache, const char *const *messages,
                                                size_t count)
{
    const struct client_settings *settings = &cache->settings;
    struct error error;
    if (!settings->write_topic && !settings->write_stream) {
        error_write(&error, "set write_topic or write_stream to send writes");
        return handle_report(CACHEWARDEN_FAILED, &error);
    }
    AUTO_ARENA(arena);
    struct kafka_record *records = ARENA_NEW(&arena, struct kafka_record, count);
    bool is_sent = make_records(settings, messages, count, records, &arena, &error) &&
                   (settings->write_topic ? shared_producer_send(cache->sender, records, count, &error)
                                          : append_to_stream(cache, records, count, &error));
    return is_sent ? CACHEWARDEN_OK : handle_report(CACHEWARDEN_FAILED, &error);
}
