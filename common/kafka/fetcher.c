#include "common/kafka/fetcher.h"

#include <glib.h>

#include "common/log.h"

#define NAME "cachewarden-fetcher"

enum { API_FETCH = 1, API_METADATA = 3 };
/* Reading a backlog pauses all the time. An idle client doesn't, so there a shorter pause counts: a small
 * topic has been seen to be replaced and refilled within 80 ms. */
enum { LONGEST_PAUSE_US = 250 * 1000, MOST_PATIENCE_US = 64 * LONGEST_PAUSE_US, IDLE_PAUSE_DIVISOR = 12 };
enum { LARGEST_EMPTY_ANSWER = 64 * 1024 };
/* librdkafka 2.1's RD_KAFKA_RESP_ERR__LOG_TRUNCATION. */
enum { ERROR_LOG_TRUNCATION = -139 };

static void interrupt(struct kafka_fetcher *fetcher)
{
    if (!atomic_exchange(&fetcher->is_interrupted, true) && fetcher->interrupted)
        timer_trigger(fetcher->interrupted);
}

static _Thread_local bool is_broker_thread;

static rd_kafka_resp_err_t on_request(rd_kafka_t *client, int socket, const char *broker, int32_t broker_id,
                                      int16_t api, int16_t version, int32_t id, size_t size, void *context)
{
    (void)client, (void)socket, (void)broker, (void)broker_id, (void)version, (void)id, (void)size;
    struct kafka_fetcher *fetcher = context;
    is_broker_thread = true;
    if (api == API_FETCH) {
        fetcher->has_fetched = true;
        unpack_limit_reset(&fetcher->unpacking);
    } else if (api == API_METADATA && fetcher->has_fetched) {
        interrupt(fetcher);
    }
    return RD_KAFKA_RESP_ERR_NO_ERROR;
}

/* Of the broker whose thread this is. */
static _Thread_local struct {
    int64_t latency_us; /* the quickest answer since an empty one was late; 0 before the first */
    int64_t sent_us, answered_us, overdue_us;
    bool was_empty;
} last;

/* A link that is always slow doesn't count as pausing, and is allowed more jitter. */
static bool follows_pause(struct kafka_fetcher *fetcher, int64_t round_trip_us, size_t size)
{
    int64_t now_us = g_get_monotonic_time(), sent_us = now_us - round_trip_us;
    int64_t overdue_us = MAX(round_trip_us - fetcher->wait_us, 0);
    int64_t longest_us = fetcher->longest_pause_us, longest_idle_us = longest_us / IDLE_PAUSE_DIVISOR;
    bool is_empty = overdue_us > 0 && size <= LARGEST_EMPTY_ANSWER;
    bool was_sent_late = last.sent_us > fetcher->restarted_us &&
                         sent_us - last.answered_us > (last.was_empty ? longest_idle_us : longest_us);
    bool is_late = overdue_us - last.overdue_us > longest_us;
    if (is_late)
        fetcher->was_late = true;
    if (is_empty && overdue_us > 2 * last.latency_us + longest_idle_us) {
        is_late = true;
        last.latency_us = overdue_us; /* the link may have slowed; if not, the check's own answer shows it */
    }
    last.sent_us = sent_us;
    last.answered_us = now_us;
    last.overdue_us = overdue_us;
    last.was_empty = is_empty;
    return was_sent_late || is_late;
}

/* librdkafka calls this before it puts the answer's messages in the queue. */
static rd_kafka_resp_err_t on_response(rd_kafka_t *client, int socket, const char *broker, int32_t broker_id,
                                       int16_t api, int16_t version, int32_t id, size_t size,
                                       int64_t round_trip_us, rd_kafka_resp_err_t failure, void *context)
{
    (void)client, (void)socket, (void)broker, (void)broker_id, (void)version, (void)id;
    struct kafka_fetcher *fetcher = context;
    if (!failure && (last.latency_us == 0 || round_trip_us < last.latency_us))
        last.latency_us = round_trip_us;
    /* Partitions start cheaply only while their leaders are unknown; see kafka_fetcher_assign. */
    if (api == API_METADATA && !failure && is_broker_thread) {
        g_mutex_lock(&fetcher->assigning);
        g_mutex_unlock(&fetcher->assigning);
    }
    if (api != API_FETCH || failure == RD_KAFKA_RESP_ERR__DESTROY)
        return RD_KAFKA_RESP_ERR_NO_ERROR;
    if (!failure)
        unpack_limit_begin(&fetcher->unpacking);
    if (failure == RD_KAFKA_RESP_ERR__BAD_MSG)
        fetcher->was_overrun = true;
    if (failure || follows_pause(fetcher, round_trip_us, size))
        interrupt(fetcher);
    return RD_KAFKA_RESP_ERR_NO_ERROR;
}

static rd_kafka_resp_err_t on_new(rd_kafka_t *client, const rd_kafka_conf_t *conf, void *context,
                                  char *message,
                                  size_t message_size) /* NOLINT(readability-non-const-parameter) */
{
    (void)conf, (void)message, (void)message_size;
    rd_kafka_interceptor_add_on_request_sent(client, NAME, on_request, context);
    return rd_kafka_interceptor_add_on_response_received(client, NAME, on_response, context);
}

static rd_kafka_conf_t *configure(const struct kafka_settings *settings, const char *group_id,
                                  const char *const *properties)
{
    char batch_bytes[16];
    g_snprintf(batch_bytes, sizeof batch_bytes, "%d", KAFKA_BATCH_MOST_BYTES);
    /* clang-format off */
    const char *const defaults[] = {
        "enable.partition.eof", "true",
        "queued.min.messages", "20000",
        "queued.max.messages.kbytes", "4096",
        "receive.message.max.bytes", batch_bytes,
        "fetch.queue.backoff.ms", "2",
        "fetch.wait.max.ms", "200",
        /* Small enough to be decoded while still in the CPU's cache. It may not be below message.max.bytes. */
        kafka_property(settings, "message.max.bytes") ? NULL : "fetch.max.bytes", "1048576",
        NULL};
    /* These prevail over the user's. After a failed fetch, metadata must be asked for before the next. */
    const char *const fixed[] = {
        "group.id", group_id,
        "check.crcs", "true",
        "fetch.error.backoff.ms", "100",
        "topic.metadata.refresh.fast.interval.ms", "10",
        "topic.metadata.refresh.interval.ms", "300000",
        NULL};
    /* clang-format on */
    rd_kafka_conf_t *conf = kafka_configure(settings, RD_KAFKA_CONSUMER, defaults);
    for (const char *const *pair = fixed; *pair; pair += 2)
        rd_kafka_conf_set(conf, pair[0], pair[1], NULL, 0);
    for (const char *const *pair = properties; pair && *pair; pair += 2)
        rd_kafka_conf_set(conf, pair[0], pair[1], NULL, 0);
    return conf;
}

struct kafka_fetcher *kafka_fetcher_new(const struct kafka_settings *settings, const char *group_id,
                                        const char *const *properties, struct timer *interrupted,
                                        struct error *error)
{
    rd_kafka_conf_t *conf = configure(settings, group_id, properties);
    g_autofree char *wait_ms = kafka_read_property(conf, "fetch.wait.max.ms");
    struct kafka_fetcher *fetcher = g_new0(struct kafka_fetcher, 1);
    fetcher->interrupted = interrupted;
    g_mutex_init(&fetcher->assigning);
    fetcher->longest_pause_us = LONGEST_PAUSE_US;
    fetcher->wait_us = g_ascii_strtoll(wait_ms, NULL, 10) * 1000;
    rd_kafka_conf_interceptor_add_on_new(conf, NAME, on_new, fetcher);
    fetcher->client = kafka_open(RD_KAFKA_CONSUMER, conf, error);
    if (!fetcher->client) {
        g_mutex_clear(&fetcher->assigning);
        g_free(fetcher);
        return NULL;
    }
    rd_kafka_poll_set_consumer(fetcher->client);
    fetcher->queue = rd_kafka_queue_get_consumer(fetcher->client);
    return fetcher;
}

static void report_failure(rd_kafka_error_t *failure)
{
    if (failure)
        log_error("cannot move Kafka partitions: %s", rd_kafka_error_string(failure));
    rd_kafka_error_destroy(failure);
}

void kafka_fetcher_assign(struct kafka_fetcher *fetcher, const rd_kafka_topic_partition_list_t *list)
{
    if (list->cnt == 0)
        return;
    g_mutex_lock(&fetcher->assigning);
    report_failure(rd_kafka_incremental_assign(fetcher->client, list));
    g_mutex_unlock(&fetcher->assigning);
}

/* Before 2.6.1, librdkafka leaves an item in the queue of a partition that it stops. If the topic is deleted,
 * that item keeps the partition alive and rd_kafka_destroy never returns. So those queues are emptied. */
static void unassign(struct kafka_fetcher *fetcher, const rd_kafka_topic_partition_list_t *list,
                     bool is_closing)
{
    if (list->cnt == 0)
        return;
    g_autoptr(GPtrArray) queues = g_ptr_array_new_with_free_func((GDestroyNotify)rd_kafka_queue_destroy);
    for (int i = 0; i < list->cnt && (is_closing || rd_kafka_version() < 0x02060100); i++)
        g_ptr_array_add(queues, rd_kafka_queue_get_partition(fetcher->client, list->elems[i].topic,
                                                             list->elems[i].partition));
    /* Each stop would search the shared queue, and an incremental one the assignment too. A queue that was
     * cut off here is never joined to the shared one again. */
    for (unsigned i = 0; is_closing && i < queues->len; i++)
        rd_kafka_queue_forward(queues->pdata[i], NULL);
    rd_kafka_error_t *failure = NULL;
    if (!is_closing || rd_kafka_assign(fetcher->client, NULL))
        failure = rd_kafka_incremental_unassign(fetcher->client, list);
    /* Any request is answered after the stops. Until then, these queues lead to the one that all share, and
     * stopping a partition again would abort. */
    rd_kafka_rebalance_protocol(fetcher->client);
    for (unsigned i = 0; !failure && i < queues->len; i++) {
        for (rd_kafka_message_t *item; rd_kafka_consume_batch_queue(queues->pdata[i], 0, &item, 1) > 0;)
            rd_kafka_message_destroy(item);
    }
    report_failure(failure);
}

static void unassign_all(struct kafka_fetcher *fetcher, bool is_closing)
{
    g_autoptr(rd_kafka_topic_partition_list_t) list = NULL;
    if (!rd_kafka_assignment(fetcher->client, &list))
        unassign(fetcher, list, is_closing);
}

void kafka_fetcher_unassign(struct kafka_fetcher *fetcher, const rd_kafka_topic_partition_list_t *list)
{
    unassign(fetcher, list, false);
}

void kafka_fetcher_unassign_all(struct kafka_fetcher *fetcher)
{
    unassign_all(fetcher, false);
}

void kafka_fetcher_free(struct kafka_fetcher *fetcher)
{
    if (!fetcher)
        return;
    unassign_all(fetcher, true);
    rd_kafka_queue_destroy(fetcher->queue);
    rd_kafka_destroy(fetcher->client);
    g_mutex_clear(&fetcher->assigning);
    g_free(fetcher);
}

bool kafka_fetcher_take_interruption(struct kafka_fetcher *fetcher)
{
    return atomic_exchange(&fetcher->is_interrupted, false);
}

void kafka_fetcher_note_restart(struct kafka_fetcher *fetcher)
{
    fetcher->restarted_us = g_get_monotonic_time();
}

void kafka_fetcher_be_patient(struct kafka_fetcher *fetcher, bool is_patient)
{
    fetcher->longest_pause_us =
        is_patient ? MIN(2 * fetcher->longest_pause_us, MOST_PATIENCE_US) : LONGEST_PAUSE_US;
}

bool kafka_fetcher_take_lateness(struct kafka_fetcher *fetcher)
{
    return atomic_exchange(&fetcher->was_late, false);
}

bool kafka_fetcher_take_overrun(struct kafka_fetcher *fetcher)
{
    return atomic_exchange(&fetcher->was_overrun, false);
}

enum kafka_fetched kafka_fetcher_classify(struct kafka_fetcher *fetcher, const rd_kafka_message_t *item)
{
    switch ((int)item->err) {
    case RD_KAFKA_RESP_ERR_NO_ERROR:
        return KAFKA_FETCHED_MESSAGE;
    case RD_KAFKA_RESP_ERR__PARTITION_EOF:
        return KAFKA_FETCHED_END;
    case RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET:
    case RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE:
        return KAFKA_FETCHED_REFUSAL;
    case ERROR_LOG_TRUNCATION:
        return KAFKA_FETCHED_TRUNCATION;
    case RD_KAFKA_RESP_ERR__BAD_COMPRESSION:
        return unpack_limit_take_deferral(&fetcher->unpacking) ? KAFKA_FETCHED_NOTHING
                                                               : KAFKA_FETCHED_UNREADABLE;
    case RD_KAFKA_RESP_ERR__BAD_MSG:
    case RD_KAFKA_RESP_ERR__NOT_IMPLEMENTED:
    case RD_KAFKA_RESP_ERR_INVALID_MSG:
    case RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE:
        return KAFKA_FETCHED_UNREADABLE;
    default:
        return KAFKA_FETCHED_FAILURE;
    }
}

int64_t kafka_fetcher_oldest(struct kafka_fetcher *fetcher, const char *topic, int32_t partition)
{
    int64_t oldest, end;
    return rd_kafka_get_watermark_offsets(fetcher->client, topic, partition, &oldest, &end) ? -1
                                                                                            : MAX(oldest, -1);
}

int64_t kafka_fetcher_end(struct kafka_fetcher *fetcher, const char *topic, int32_t partition)
{
    if (!fetcher->has_fetched) /* librdkafka would search a list of all the partitions */
        return -1;
    int64_t oldest, end;
    return rd_kafka_get_watermark_offsets(fetcher->client, topic, partition, &oldest, &end) ? -1
                                                                                            : MAX(end, -1);
}

bool kafka_fetcher_look_up_leaders(struct kafka_fetcher *fetcher, int wait_ms)
{
    const struct rd_kafka_metadata *metadata;
    rd_kafka_resp_err_t failure = rd_kafka_metadata(fetcher->client, false, NULL, &metadata, wait_ms);
    if (!failure)
        rd_kafka_metadata_destroy(metadata);
    return failure != RD_KAFKA_RESP_ERR__TRANSPORT;
}
