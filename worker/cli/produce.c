#include "worker/cli/produce.h"

#include "common/json/reader.h"
#include "common/kafka/producer.h"
#include "common/redis/batch.h"
#include "worker/session/progress.h"

enum { ACKNOWLEDGEMENT_TIMEOUT_MS = 15000, PIPELINE_BYTES = 256 * 1024 };

struct sender {
    const struct sending *sending;
    struct kafka_producer *producer; /* with neither this nor `redis`, nothing is sent */
    struct redis_client *redis;
    struct redis_batch entries;
    size_t entry_bytes, sent;
    struct progress progress;
    bool has_refused;
    bool has_failed; /* the server did, so reading on would only repeat the wait */
};

static void on_delivered(void *context, void *token, rd_kafka_resp_err_t failure)
{
    (void)token;
    ((struct sender *)context)->has_failed |= failure != RD_KAFKA_RESP_ERR_NO_ERROR;
}

static bool send_to_topic(struct sender *sender, struct text message, const GString *key, struct error *error)
{
    const struct kafka_record record = {
        .topic = sender->sending->topic, .key = {key->len > 0 ? key->str : NULL, key->len}, .value = message};
    rd_kafka_resp_err_t failure = kafka_producer_send(sender->producer, &record);
    sender->has_failed |= failure && failure != RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE;
    if (!failure)
        return true;
    kafka_producer_explain(sender->producer, failure, error);
    return error_prefix(error, "cannot send to %s", record.topic);
}

static void flush_entries(void *context)
{
    struct sender *sender = context;
    struct error error;
    if (redis_batch_size(&sender->entries) > 0 && !redis_batch_run(&sender->entries, sender->redis, &error)) {
        progress_clear(&sender->progress);
        log_error("cannot append to %s: %s", sender->sending->stream, error.message);
        sender->has_failed = true;
    }
    redis_batch_reset(&sender->entries);
    sender->entry_bytes = 0;
}

static void append_to_stream(struct sender *sender, struct text message)
{
    struct text stream = text_from(sender->sending->stream);
    message = arena_copy(&sender->entries.arena, message);
    redis_batch_add(&sender->entries, stream,
                    REDIS_COMMAND(TEXT("XADD"), stream, TEXT("*"), TEXT("write"), message));
    sender->entry_bytes += message.size;
    if (sender->entry_bytes >= PIPELINE_BYTES)
        flush_entries(sender);
}

static bool send_message(struct sender *sender, struct text message, size_t number, struct error *error)
{
    const struct sending *sending = sender->sending;
    g_autoptr(GString) key = g_string_new(NULL);
    if (!sending->prepare(sending->context, &message, key, error))
        return false;
    if (sending->origins)
        g_array_append_val(sending->origins->numbers, number);
    if (sender->redis)
        append_to_stream(sender, message);
    else if (!sender->producer)
        return true;
    else if (!send_to_topic(sender, message, key, error))
        return false;
    sender->sent++;
    progress_add(&sender->progress, 1);
    return true;
}

static const char *kind_of_origin(const struct sending *sending)
{
    return sending->count > 0 ? "message " : "stdin:";
}

static void refuse(struct sender *sender, size_t number, const struct error *error)
{
    progress_clear(&sender->progress);
    log_error("%s%zu: %s", kind_of_origin(sender->sending), number, error->message);
    sender->has_refused = true;
}

static bool send_input(struct sender *sender, struct error *error)
{
    struct json_reader *reader = json_reader_open(NULL, JSON_SPLIT_VALUES, error);
    if (!reader)
        return false;
    if (sender->redis)
        json_reader_on_idle(reader, flush_entries, sender);
    else if (sender->sending->idle)
        json_reader_on_idle(reader, sender->sending->idle, sender->sending->context);
    struct json_message message = {0};
    enum json_read read;
    while ((read = json_reader_next(reader, &message, error)) != JSON_READ_END && !sender->has_failed) {
        if (read != JSON_READ_MESSAGE || !send_message(sender, message.text, message.line, error))
            refuse(sender, message.line, error);
        if (sender->has_failed)
            break;
    }
    if (read != JSON_READ_END)
        log_error("stopped at stdin:%zu", message.line);
    sender->has_refused |= read != JSON_READ_END;
    json_reader_close(reader);
    return true;
}

static bool send_all(struct sender *sender, struct error *error)
{
    const struct sending *sending = sender->sending;
    for (size_t i = 0; i < sending->count; i++) {
        if (!send_message(sender, sending->messages[i], i + 1, error))
            refuse(sender, i + 1, error);
    }
    return sending->count > 0 || send_input(sender, error);
}

enum exit_status produce_prepare_all(const struct sending *sending)
{
    struct error error;
    struct sender sender = {.sending = sending};
    return !send_all(&sender, &error) ? command_fail(EXIT_FAILED, &error)
           : sender.has_refused       ? EXIT_FAILED
                                      : EXIT_OK;
}

static enum exit_status run_on_topic(struct sender *sender, const struct kafka_settings *kafka)
{
    struct error error;
    const struct sending *sending = sender->sending;
    sender->producer =
        kafka_producer_new(kafka, sending->may_repeat ? KAFKA_RETRIES_PLAIN : KAFKA_RETRIES_IDEMPOTENT, NULL,
                           ACKNOWLEDGEMENT_TIMEOUT_MS, on_delivered, sender, &error);
    if (!sender->producer)
        return command_fail(EXIT_USAGE, &error);
    kafka_producer_look_up(sender->producer, sending->topic);
    bool is_sent = send_all(sender, &error) && (kafka_producer_flush(sender->producer, &error) ||
                                                error_prefix(&error, "topic %s", sending->topic));
    progress_clear(&sender->progress);
    kafka_producer_free(sender->producer);
    return is_sent ? EXIT_OK : command_fail(EXIT_FAILED, &error);
}

static enum exit_status run_on_stream(struct sender *sender, const struct redis_settings *redis)
{
    struct error error;
    sender->redis = redis_client_new(redis);
    bool is_read = send_all(sender, &error);
    flush_entries(sender);
    progress_clear(&sender->progress);
    redis_batch_free(&sender->entries);
    redis_client_free(sender->redis);
    return !is_read ? command_fail(EXIT_FAILED, &error) : sender->has_failed ? EXIT_FAILED : EXIT_OK;
}

enum exit_status produce_run(const struct configuration *configuration, const struct sending *sending)
{
    struct sender sender = {.sending = sending, .progress = {.action = "sending", .unit = "messages"}};
    enum exit_status status = sending->stream ? run_on_stream(&sender, configuration->redis)
                                              : run_on_topic(&sender, configuration->kafka);
    if (sending->origins)
        *sending->origins = (struct origins){kind_of_origin(sending), sending->origins->numbers, sender.sent,
                                             sender.has_refused};
    return status == EXIT_OK && sender.has_refused ? EXIT_FAILED : status;
}

const char *produce_choose_topic(const char *chosen, struct string_list topics, const char *setting,
                                 struct error *error)
{
    for (size_t i = 0; !chosen && i < topics.count; i++)
        chosen = kafka_is_pattern(topics.items[i]) ? NULL : topics.items[i];
    if (!chosen)
        error_write(error, "name the topic with --topic, or list one in %s", setting);
    return chosen;
}
