#include "common/kafka/producer.h"

#include <glib.h>
#include <stdatomic.h>

#include "common/kafka/wakeup.h"
#include "common/thread.h"

enum { LOOK_UP_MS = 1000 };

struct kafka_producer {
    const struct kafka_settings *settings;
    bool is_idempotent;
    rd_kafka_t *client;
    rd_kafka_queue_t *queue;
    rd_kafka_queue_t *admin_replies;
    struct kafka_wakeup *wakeup;
    kafka_delivered *delivered;
    void *context;
    atomic_size_t failures;
    _Atomic rd_kafka_resp_err_t last_failure;
    GMutex trouble_lock;
    struct error trouble; /* the latest with a connection or a login */
};

static void on_delivery(rd_kafka_t *client, const rd_kafka_message_t *message, void *context)
{
    (void)client;
    struct kafka_producer *producer = context;
    if (message->err) {
        producer->last_failure = message->err;
        producer->failures++;
    }
    if (producer->delivered)
        producer->delivered(producer->context, message->_private, message->err);
}

static void on_error(rd_kafka_t *client, int failure, const char *reason, void *context)
{
    (void)client;
    struct kafka_producer *producer = context;
    if (failure == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN)
        return;
    MUTEX_HOLD(&producer->trouble_lock);
    error_write(&producer->trouble, "%s", reason);
}

static void serve(void *context)
{
    while (rd_kafka_poll(((struct kafka_producer *)context)->client, 0) > 0) {
    }
}

struct kafka_producer *kafka_producer_new(const struct kafka_settings *settings, enum kafka_retries retries,
                                          struct event_base *base, int timeout_ms, kafka_delivered *delivered,
                                          void *context, struct error *error)
{
    bool is_idempotent = retries == KAFKA_RETRIES_IDEMPOTENT;
    char timeout[16];
    g_snprintf(timeout, sizeof timeout, "%d", timeout_ms);
    /* The broker judges a message's size; batches stay within its default limit. */
    /* clang-format off */
    const char *const defaults[] = {
        "enable.idempotence", is_idempotent ? "true" : "false",
        "message.timeout.ms", timeout,
        "message.max.bytes", "33554432",
        "queue.buffering.max.kbytes", "65536",
        "topic.metadata.propagation.max.ms", "5000",
        "linger.ms", "2",
        NULL};
    /* clang-format on */
    struct kafka_producer *producer = g_new(struct kafka_producer, 1);
    *producer = (struct kafka_producer){
        .settings = settings, .is_idempotent = is_idempotent, .delivered = delivered, .context = context};
    rd_kafka_conf_t *conf = kafka_configure(settings, RD_KAFKA_PRODUCER, defaults);
    rd_kafka_conf_set_opaque(conf, producer);
    rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
    rd_kafka_conf_set_error_cb(conf, on_error);
    producer->client = kafka_open(RD_KAFKA_PRODUCER, conf, error);
    if (!producer->client) {
        g_free(producer);
        return NULL;
    }
    producer->queue = rd_kafka_queue_get_main(producer->client);
    producer->admin_replies = rd_kafka_queue_new(producer->client);
    if (base)
        producer->wakeup = kafka_wakeup_new(base, producer->queue, serve, producer);
    return producer;
}

void kafka_producer_free(struct kafka_producer *producer)
{
    if (!producer)
        return;
    rd_kafka_purge(producer->client, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
    serve(producer);
    kafka_wakeup_free(producer->wakeup);
    rd_kafka_queue_destroy(producer->admin_replies);
    rd_kafka_queue_destroy(producer->queue);
    rd_kafka_destroy(producer->client);
    g_free(producer);
}

static rd_kafka_resp_err_t enqueue(struct kafka_producer *producer, const struct kafka_record *record)
{
    rd_kafka_headers_t *headers = record->headers ? rd_kafka_headers_new(8) : NULL;
    for (const char *const *header = record->headers; header && *header; header += 2)
        rd_kafka_header_add(headers, header[0], -1, header[1], -1);
    rd_kafka_resp_err_t failure = rd_kafka_producev(
        producer->client, RD_KAFKA_V_TOPIC(record->topic), RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
        RD_KAFKA_V_KEY(record->key.data, record->key.size),
        RD_KAFKA_V_VALUE((void *)record->value.data, record->value.size), RD_KAFKA_V_HEADERS(headers),
        RD_KAFKA_V_OPAQUE(record->token), RD_KAFKA_V_END);
    if (failure && headers)
        rd_kafka_headers_destroy(headers);
    return failure;
}

rd_kafka_resp_err_t kafka_producer_send(struct kafka_producer *producer, const struct kafka_record *record)
{
    for (;;) {
        rd_kafka_resp_err_t failure = enqueue(producer, record);
        if (failure != RD_KAFKA_RESP_ERR__QUEUE_FULL || producer->wakeup)
            return failure;
        rd_kafka_poll(producer->client, 100);
    }
}

bool kafka_producer_flush(struct kafka_producer *producer, struct error *error)
{
    rd_kafka_flush(producer->client, -1);
    size_t failures = atomic_exchange(&producer->failures, 0);
    if (failures == 0)
        return true;
    kafka_producer_explain(producer, producer->last_failure, error);
    return error_prefix(error, "Kafka at %s did not acknowledge %zu message(s)", producer->settings->brokers,
                        failures);
}

static void blame_idempotence(rd_kafka_resp_err_t failure, struct error *cause)
{
    if (failure == RD_KAFKA_RESP_ERR__UNSUPPORTED_FEATURE ||
        failure == RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED ||
        failure == RD_KAFKA_RESP_ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT)
        error_write(
            cause,
            "%s; the brokers refuse an idempotent producer, without which a retry could repeat a "
            "write: allow the account to write to the topic (before Kafka 2.8, also IdempotentWrite on "
            "the cluster), or send writes through a Redis stream",
            cause->message);
}

bool kafka_producer_is_spent(const struct kafka_producer *producer, struct error *cause)
{
    rd_kafka_resp_err_t failure =
        rd_kafka_fatal_error(producer->client, cause->message, sizeof cause->message);
    blame_idempotence(failure, cause);
    return failure != RD_KAFKA_RESP_ERR_NO_ERROR;
}

void kafka_producer_explain(struct kafka_producer *producer, rd_kafka_resp_err_t failure, struct error *cause)
{
    if (kafka_producer_is_spent(producer, cause))
        return;
    error_write(cause, "%s", rd_kafka_err2str(failure));
    if (producer->is_idempotent)
        blame_idempotence(failure, cause);
    MUTEX_HOLD(&producer->trouble_lock);
    if (failure == RD_KAFKA_RESP_ERR__MSG_TIMED_OUT && *producer->trouble.message)
        error_write(cause, "%s; the latest trouble was: %s", cause->message, producer->trouble.message);
}

void kafka_producer_look_up(struct kafka_producer *producer, const char *topic)
{
    rd_kafka_topic_t *handle = rd_kafka_topic_new(producer->client, topic, NULL);
    if (!handle)
        return;
    const struct rd_kafka_metadata *metadata;
    if (!rd_kafka_metadata(producer->client, false, handle, &metadata, LOOK_UP_MS))
        rd_kafka_metadata_destroy(metadata);
    rd_kafka_topic_destroy(handle);
}

void kafka_producer_request_topic(struct kafka_producer *producer, const char *topic)
{
    for (rd_kafka_event_t *old; (old = rd_kafka_queue_poll(producer->admin_replies, 0));)
        rd_kafka_event_destroy(old);
    char reason[128];
    rd_kafka_NewTopic_t *request = rd_kafka_NewTopic_new(topic, 1, -1, reason, sizeof reason);
    if (!request)
        return;
    rd_kafka_CreateTopics(producer->client, &request, 1, NULL, producer->admin_replies);
    rd_kafka_NewTopic_destroy(request);
}
