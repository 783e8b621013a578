#include "worker/cli/produce.h"

#include "common/json/reader.h"
#include "common/kafka/producer.h"
#include "worker/session/progress.h"

enum { ACKNOWLEDGEMENT_TIMEOUT_MS = 15000 };

struct sender {
    const struct sending *sending;
    struct kafka_producer *producer; /* NULL to send nothing */
    struct progress progress;
    bool has_refused;
    bool has_failed; /* Kafka did, so reading on would only repeat the wait */
};

static void on_delivered(void *context, void *token, rd_kafka_resp_err_t failure)
{
    (void)token;
    ((struct sender *)context)->has_failed |= failure != RD_KAFKA_RESP_ERR_NO_ERROR;
}

static bool send_message(struct sender *sender, struct text message, struct error *error)
{
    const struct sending *sending = sender->sending;
    g_autoptr(GString) key = g_string_new(NULL);
    if (!sending->prepare(sending->context, message, key, error))
        return false;
    if (!sender->producer)
        return true;
    const struct kafka_record record = {
        .topic = sending->topic, .key = {key->len > 0 ? key->str : NULL, key->len}, .value = message};
    rd_kafka_resp_err_t failure = kafka_producer_send(sender->producer, &record);
    sender->has_failed |= failure && failure != RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE;
    progress_add(&sender->progress, 1);
    if (!failure)
        return true;
    kafka_producer_explain(sender->producer, failure, error);
    return error_prefix(error, "cannot send to %s", sending->topic);
}

static void refuse(struct sender *sender, const char *origin, size_t number, const struct error *error)
{
    progress_clear(&sender->progress);
    log_error("%s%zu: %s", origin, number, error->message);
    sender->has_refused = true;
}

static bool send_input(struct sender *sender, struct error *error)
{
    struct json_reader *reader = json_reader_open(NULL, JSON_SPLIT_VALUES, error);
    if (!reader)
        return false;
    if (sender->sending->idle)
        json_reader_on_idle(reader, sender->sending->idle, sender->sending->context);
    struct json_message message = {0};
    enum json_read read;
    while (!sender->has_failed && (read = json_reader_next(reader, &message, error)) != JSON_READ_END) {
        if (read != JSON_READ_MESSAGE || !send_message(sender, message.text, error))
            refuse(sender, "stdin:", message.line, error);
    }
    if (sender->has_failed)
        log_error("stopped at stdin:%zu", message.line);
    json_reader_close(reader);
    return true;
}

static bool send_all(struct sender *sender, struct error *error)
{
    const struct sending *sending = sender->sending;
    for (size_t i = 0; i < sending->count; i++) {
        if (!send_message(sender, sending->messages[i], error))
            refuse(sender, "message ", i + 1, error);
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

enum exit_status produce_run(const struct kafka_settings *kafka, const struct sending *sending)
{
    struct error error;
    struct sender sender = {.sending = sending, .progress = {.action = "sending", .unit = "messages"}};
    sender.producer =
        kafka_producer_new(kafka, sending->may_repeat ? KAFKA_RETRIES_PLAIN : KAFKA_RETRIES_IDEMPOTENT, NULL,
                           ACKNOWLEDGEMENT_TIMEOUT_MS, on_delivered, &sender, &error);
    if (!sender.producer)
        return command_fail(EXIT_USAGE, &error);
    kafka_producer_look_up(sender.producer, sending->topic);
    bool is_sent = send_all(&sender, &error) && (kafka_producer_flush(sender.producer, &error) ||
                                                 error_prefix(&error, "topic %s", sending->topic));
    progress_clear(&sender.progress);
    kafka_producer_free(sender.producer);
    return !is_sent ? command_fail(EXIT_FAILED, &error) : sender.has_refused ? EXIT_FAILED : EXIT_OK;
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
