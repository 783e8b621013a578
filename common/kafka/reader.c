#include "common/kafka/reader.h"

#include <glib.h>

#include "common/backoff.h"
#include "common/kafka/login.h"
#include "common/kafka/wakeup.h"
#include "common/log.h"
#include "common/timer.h"

enum { ROUND_MESSAGES = 2048, NUDGE_INTERVAL_MS = 2, FIRST_VERSION_WITH_QUEUE_BACKOFF = 0x02020000 };

struct place {
    const char *topic;
    int32_t partition;
};

struct reading {
    struct place place; /* first, so that a reading is its own key */
    void *cursor;
    uint64_t started_in_round;
    rd_kafka_resp_err_t last_failure;
};

struct kafka_reader {
    const struct kafka_settings *settings;
    const struct kafka_reader_events *events;
    void *context;
    rd_kafka_t *client;
    rd_kafka_queue_t *queue;
    struct kafka_wakeup *wakeup;
    struct timer *next_round;
    struct timer *nudge;
    struct timer *look_up;
    struct backoff look_up_backoff;
    GHashTable *readings;
    uint64_t round; /* rises with each batch taken from the queue */
    rd_kafka_message_t *batch[ROUND_MESSAGES];
    size_t batch_count, batch_delivered;
    bool held;
};

static unsigned hash_place(const void *key)
{
    const struct place *place = key;
    return g_str_hash(place->topic) * 31 + (unsigned)place->partition;
}

static int equal_places(const void *left_key, const void *right_key)
{
    const struct place *left = left_key, *right = right_key;
    return left->partition == right->partition && strcmp(left->topic, right->topic) == 0;
}

static void free_reading(void *reading)
{
    g_free((char *)((struct reading *)reading)->place.topic);
    g_free(reading);
}

/* Before 2.2, a fetcher that finds the queue full sleeps for a second, however soon the queue empties.
 * Setting the SASL credentials to what they already are is the one call that wakes every fetcher and does
 * nothing else. */
static void nudge_fetchers(void *context)
{
    kafka_login_wake_brokers(((struct kafka_reader *)context)->client);
}

/* Left to itself, librdkafka looks for a new topic's leaders only once a second. Asked with no time to wait,
 * it sends the request and takes in the answer when that comes. */
static void look_up_leaders(void *context)
{
    struct kafka_reader *reader = context;
    if (g_hash_table_size(reader->readings) == 0) /* it would then allow the broker to create topics */
        return;
    const struct rd_kafka_metadata *metadata;
    rd_kafka_resp_err_t failure = rd_kafka_metadata(reader->client, false, NULL, &metadata, 0);
    if (!failure)
        rd_kafka_metadata_destroy(metadata);
    if (failure == RD_KAFKA_RESP_ERR__TRANSPORT) /* no broker is connected yet */
        timer_fire_within(reader->look_up, backoff_next_ms(&reader->look_up_backoff));
    else
        backoff_reset(&reader->look_up_backoff);
}

static void deliver_event(struct kafka_reader *reader, struct reading *reading,
                          const rd_kafka_message_t *event)
{
    void *cursor = reading->cursor;
    if (event->err == RD_KAFKA_RESP_ERR__PARTITION_EOF) {
        reader->events->reached_end(reader->context, cursor, event->offset);
    } else if (event->err == RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET ||
               event->err == RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE) {
        kafka_reader_stop(reader, rd_kafka_topic_name(event->rkt), event->partition);
        reader->events->out_of_range(reader->context, cursor);
    } else if (event->err != reading->last_failure) {
        reading->last_failure = event->err;
        log_warning("cannot read %s partition %d, and will keep trying: %s", reading->place.topic,
                    event->partition, rd_kafka_message_errstr(event));
    }
}

/* Delivers the leading event or run of messages, and returns how many were taken. */
static size_t deliver_run(struct kafka_reader *reader, rd_kafka_message_t **messages, size_t count,
                          bool *is_cut_short)
{
    const rd_kafka_message_t *first = messages[0];
    if (!first->rkt)
        return 1;
    size_t length = 1;
    while (!first->err && length < count && !messages[length]->err && messages[length]->rkt == first->rkt &&
           messages[length]->partition == first->partition)
        length++;
    struct reading *reading = g_hash_table_lookup(
        reader->readings, &(struct place){rd_kafka_topic_name(first->rkt), first->partition});
    if (!reading || reading->started_in_round == reader->round)
        return length;
    if (first->err) {
        deliver_event(reader, reading, first);
    } else {
        reading->last_failure = RD_KAFKA_RESP_ERR_NO_ERROR;
        size_t taken = reader->events->messages(reader->context, reading->cursor, messages, length);
        *is_cut_short = taken < length;
        return taken;
    }
    return length;
}

static void run_round(void *context)
{
    struct kafka_reader *reader = context;
    if (reader->held)
        return;
    if (reader->batch_delivered == reader->batch_count) {
        ssize_t fetched = rd_kafka_consume_batch_queue(reader->queue, 0, reader->batch, ROUND_MESSAGES);
        reader->batch_count = (size_t)MAX(fetched, 0);
        reader->batch_delivered = 0;
        reader->round++;
    }
    rd_kafka_message_t **messages = reader->batch + reader->batch_delivered;
    size_t left = reader->batch_count - reader->batch_delivered, count = 0;
    for (bool is_cut_short = false; count < left && !is_cut_short;)
        count += deliver_run(reader, messages + count, left - count, &is_cut_short);
    reader->batch_delivered += count;
    if (count > 0 && reader->events->round_done)
        reader->events->round_done(reader->context);

    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += messages[i]->len;
        rd_kafka_message_destroy(messages[i]);
    }
    if (count < left || rd_kafka_queue_length(reader->queue) > 0)
        timer_fire_within(reader->next_round, 0);
    /* A small round cannot have found the queue full. */
    if (reader->nudge && (count == ROUND_MESSAGES || bytes > 256 * 1024))
        timer_fire_within(reader->nudge, NUDGE_INTERVAL_MS);
}

struct kafka_reader *kafka_reader_new(const struct kafka_settings *settings, const char *group_id,
                                      struct event_base *base, const struct kafka_reader_events *events,
                                      void *context, struct error *error)
{
    /* clang-format off */
    const char *const defaults[] = {
        "group.id", group_id,
        "enable.partition.eof", "true",
        "queued.min.messages", "20000",
        "queued.max.messages.kbytes", "4096",
        "fetch.queue.backoff.ms", "2",
        "fetch.wait.max.ms", "200",
        "fetch.error.backoff.ms", "100",
        "topic.metadata.refresh.interval.ms", "10000",
        /* Small enough to be decoded while still in the CPU's cache. It may not be below message.max.bytes. */
        kafka_property(settings, "message.max.bytes") ? NULL : "fetch.max.bytes", "1048576",
        NULL};
    /* clang-format on */
    rd_kafka_t *client =
        kafka_open(RD_KAFKA_CONSUMER, kafka_configure(settings, RD_KAFKA_CONSUMER, defaults), error);
    if (!client)
        return NULL;
    rd_kafka_poll_set_consumer(client);
    struct kafka_reader *reader = g_new(struct kafka_reader, 1);
    *reader = (struct kafka_reader){
        .settings = settings,
        .events = events,
        .context = context,
        .client = client,
        .queue = rd_kafka_queue_get_consumer(client),
        .next_round = timer_new(base, run_round, reader),
        .look_up = timer_new(base, look_up_leaders, reader),
        .nudge = rd_kafka_version() < FIRST_VERSION_WITH_QUEUE_BACKOFF
                     ? timer_new(base, nudge_fetchers, reader)
                     : NULL,
        .readings = g_hash_table_new_full(hash_place, equal_places, free_reading, NULL),
    };
    reader->wakeup = kafka_wakeup_new(base, reader->queue, run_round, reader);
    return reader;
}

void kafka_reader_free(struct kafka_reader *reader)
{
    if (!reader)
        return;
    kafka_wakeup_free(reader->wakeup);
    timer_free(reader->next_round);
    timer_free(reader->nudge);
    timer_free(reader->look_up);
    while (reader->batch_delivered < reader->batch_count)
        rd_kafka_message_destroy(reader->batch[reader->batch_delivered++]);
    rd_kafka_assign(reader->client, NULL);
    rd_kafka_queue_destroy(reader->queue);
    rd_kafka_destroy(reader->client);
    g_hash_table_destroy(reader->readings);
    g_free(reader);
}

static void change_assignment(struct kafka_reader *reader, struct place place, int64_t offset,
                              rd_kafka_error_t *(*change)(rd_kafka_t *,
                                                          const rd_kafka_topic_partition_list_t *))
{
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(list, place.topic, place.partition)->offset = offset;
    rd_kafka_error_t *failure = change(reader->client, list);
    if (failure)
        log_error("cannot move %s partition %d: %s", place.topic, place.partition,
                  rd_kafka_error_string(failure));
    rd_kafka_error_destroy(failure);
    rd_kafka_topic_partition_list_destroy(list);
}

void kafka_reader_start(struct kafka_reader *reader, const char *topic, int32_t partition, int64_t offset,
                        void *cursor)
{
    kafka_reader_stop(reader, topic, partition);
    struct reading *reading = g_new(struct reading, 1);
    *reading =
        (struct reading){{g_strdup(topic), partition}, cursor, reader->round, RD_KAFKA_RESP_ERR_NO_ERROR};
    g_hash_table_add(reader->readings, reading);
    change_assignment(reader, reading->place, offset, rd_kafka_incremental_assign);
    timer_fire_within(reader->look_up, 0);
}

void kafka_reader_stop(struct kafka_reader *reader, const char *topic, int32_t partition)
{
    struct place place = {topic, partition};
    if (g_hash_table_remove(reader->readings, &place))
        change_assignment(reader, place, RD_KAFKA_OFFSET_INVALID, rd_kafka_incremental_unassign);
}

void kafka_reader_hold(struct kafka_reader *reader, bool held)
{
    if (reader->held && !held)
        timer_fire_within(reader->next_round, 0);
    reader->held = held;
}
