/* Takes the place of librdkafka's fetching, below common/kafka/reader.c and in common/kafka/scan.c. Like
 * librdkafka before 2.1, it follows a partition into another log without a word, apart from the interruption.
 */
#include "common/kafka/login.h"
#include "common/kafka/scan.h"
#include "common/kafka/wakeup.h"
#include "common/timer.h"
#include "tests/simulation/kafka/topic.h"

enum { RETRY_MS = 100, MOST_IN_A_FETCH = 6 };

struct item {
    rd_kafka_message_t message;
    int64_t timestamp_ms;
};

struct fetcher {
    struct kafka_fetcher public; /* its `queue` stands for the fetcher itself */
    struct alarm next_fetch;
    struct timer *wakeup;
    GQueue items;
    struct fetching {
        bool is_on, is_at_end;
        int64_t offset, oldest, end;
    } partitions[PARTITIONS];
};

static GQueue fetchers;

/* The message, the end or the refusal that a fetch from the offset brings first. */
static struct item *item_at(int32_t partition, int64_t offset, bool shows_markers)
{
    const struct partition_log *log = &partition_logs[partition];
    struct item *item = g_new0(struct item, 1);
    offset = offset == RD_KAFKA_OFFSET_BEGINNING ? log->oldest : offset;
    bool is_refused = offset < log->oldest || offset > log->end;
    while (!is_refused && !shows_markers && offset < log->end && log->entries[offset].number == NO_MESSAGE)
        offset++;
    item->message = (rd_kafka_message_t){
        .rkt = (rd_kafka_topic_t *)partition_logs, .partition = partition, .offset = offset};
    if (is_refused || offset == log->end) {
        item->message.err =
            is_refused ? RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET : RD_KAFKA_RESP_ERR__PARTITION_EOF;
        return item;
    }
    item->message.payload = (void *)log->entries[offset].value.data;
    item->message.len = log->entries[offset].value.size;
    item->timestamp_ms = log->entries[offset].timestamp_ms;
    return item;
}

static void interrupt(struct fetcher *fetcher)
{
    fetcher->public.is_interrupted = true;
    timer_trigger(fetcher->public.interrupted);
}

/* Returns whether there is more. */
static bool fetch_partition(struct fetcher *fetcher, int32_t partition)
{
    struct fetching *fetching = &fetcher->partitions[partition];
    for (int left = pick_between(1, MOST_IN_A_FETCH); fetching->is_on && left > 0; left--) {
        struct item *item = item_at(partition, fetching->offset, false);
        bool is_end = item->message.err == RD_KAFKA_RESP_ERR__PARTITION_EOF;
        if (is_end && fetching->is_at_end && item->message.offset == fetching->offset) {
            g_free(item);
            return false;
        }
        *fetching = (struct fetching){is_end || !item->message.err, is_end, item->message.offset + !is_end,
                                      partition_logs[partition].oldest, partition_logs[partition].end};
        g_queue_push_tail(&fetcher->items, item);
    }
    return fetching->is_on;
}

static void fetch(void *context)
{
    struct fetcher *fetcher = context;
    if (!can_reach(SERVER_KAFKA)) {
        interrupt(fetcher);
        alarm_set(&fetcher->next_fetch, RETRY_MS);
        return;
    }
    bool was_empty = fetcher->items.length == 0;
    for (int32_t partition = 0; partition < PARTITIONS; partition++) {
        if (fetch_partition(fetcher, partition))
            alarm_set(&fetcher->next_fetch, pick(4));
    }
    if (was_empty && fetcher->items.length > 0)
        timer_fire_within(fetcher->wakeup, 0);
}

void fetchers_notify(bool has_failed)
{
    for (GList *link = fetchers.head; link; link = link->next) {
        struct fetcher *fetcher = link->data;
        if (has_failed)
            interrupt(fetcher);
        alarm_set(&fetcher->next_fetch, pick(4));
    }
}

struct kafka_fetcher *kafka_fetcher_new(const struct kafka_settings *settings, const char *group_id,
                                        const char *const *properties, struct timer *interrupted,
                                        struct error *error)
{
    (void)settings, (void)group_id, (void)properties, (void)error;
    struct fetcher *fetcher = g_new0(struct fetcher, 1);
    fetcher->public.queue = (rd_kafka_queue_t *)fetcher;
    fetcher->public.interrupted = interrupted;
    fetcher->next_fetch = alarm_make(fetch, fetcher);
    g_queue_push_tail(&fetchers, fetcher);
    return &fetcher->public;
}

void kafka_fetcher_free(struct kafka_fetcher *fetcher)
{
    struct fetcher *model = (struct fetcher *)fetcher;
    g_queue_remove(&fetchers, model);
    alarm_cancel(&model->next_fetch);
    g_queue_clear_full(&model->items, g_free);
    g_free(model);
}

void kafka_fetcher_assign(struct kafka_fetcher *fetcher, const rd_kafka_topic_partition_list_t *list)
{
    struct fetcher *model = (struct fetcher *)fetcher;
    for (int i = 0; i < list->cnt; i++)
        model->partitions[list->elems[i].partition] =
            (struct fetching){.is_on = true, .offset = list->elems[i].offset, .oldest = -1, .end = -1};
    alarm_set(&model->next_fetch, pick(4));
}

void kafka_fetcher_unassign(struct kafka_fetcher *fetcher, const rd_kafka_topic_partition_list_t *list)
{
    struct fetcher *model = (struct fetcher *)fetcher;
    for (int i = 0; i < list->cnt; i++)
        model->partitions[list->elems[i].partition].is_on = false;
    for (unsigned left = model->items.length; left > 0; left--) {
        rd_kafka_message_t *item = g_queue_pop_head(&model->items);
        if (rd_kafka_topic_partition_list_find((void *)list, TOPIC, item->partition))
            g_free(item);
        else
            g_queue_push_tail(&model->items, item);
    }
}

int64_t kafka_fetcher_oldest(struct kafka_fetcher *fetcher, const char *topic, int32_t partition)
{
    (void)topic;
    return ((struct fetcher *)fetcher)->partitions[partition].oldest;
}

int64_t kafka_fetcher_end(struct kafka_fetcher *fetcher, const char *topic, int32_t partition)
{
    (void)topic;
    return ((struct fetcher *)fetcher)->partitions[partition].end;
}

bool kafka_fetcher_look_up_leaders(struct kafka_fetcher *fetcher, int wait_ms)
{
    (void)fetcher, (void)wait_ms;
    return true;
}

void kafka_login_wake_brokers(rd_kafka_t *client)
{
    (void)client;
}

struct kafka_wakeup *kafka_wakeup_new(struct event_base *base, rd_kafka_queue_t *queue,
                                      void (*serve)(void *context), void *context)
{
    return (struct kafka_wakeup *)(((struct fetcher *)queue)->wakeup = timer_new(base, serve, context));
}

void kafka_wakeup_free(struct kafka_wakeup *wakeup)
{
    timer_free((struct timer *)wakeup);
}

ssize_t rd_kafka_consume_batch_queue(rd_kafka_queue_t *rkqu, int timeout_ms, rd_kafka_message_t **rkmessages,
                                     size_t rkmessages_size)
{
    (void)timeout_ms;
    GQueue *items = &((struct fetcher *)rkqu)->items;
    size_t count = MIN(rkmessages_size, items->length);
    for (size_t i = 0; i < count; i++)
        rkmessages[i] = g_queue_pop_head(items);
    return (ssize_t)count;
}

size_t rd_kafka_queue_length(rd_kafka_queue_t *rkqu)
{
    return ((struct fetcher *)rkqu)->items.length;
}

void rd_kafka_message_destroy(rd_kafka_message_t *rkmessage)
{
    g_free(rkmessage);
}

int64_t rd_kafka_message_timestamp(const rd_kafka_message_t *rkmessage, rd_kafka_timestamp_type_t *tstype)
{
    (void)tstype;
    return ((const struct item *)rkmessage)->timestamp_ms;
}

rd_kafka_resp_err_t rd_kafka_message_headers(const rd_kafka_message_t *rkmessage, rd_kafka_headers_t **hdrsp)
{
    (void)rkmessage, (void)hdrsp;
    return RD_KAFKA_RESP_ERR__NOENT;
}

int32_t rd_kafka_message_broker_id(const rd_kafka_message_t *rkmessage)
{
    (void)rkmessage;
    return 1;
}

const char *rd_kafka_topic_name(const rd_kafka_topic_t *rkt)
{
    (void)rkt;
    return TOPIC;
}

struct kafka_scan {
    struct kafka_fetcher fetcher;
    enum kafka_scan_mode mode;
    const atomic_bool *is_cancelled;
    int32_t partition;
    int64_t offset;
    struct item *item;
};

struct kafka_scan *kafka_scan_new(const struct kafka_settings *settings, const char *group_id,
                                  enum kafka_scan_mode mode, const atomic_bool *is_cancelled,
                                  struct error *error)
{
    (void)settings, (void)group_id, (void)error;
    struct kafka_scan *scan = g_new0(struct kafka_scan, 1);
    scan->mode = mode;
    scan->is_cancelled = is_cancelled;
    return scan;
}

void kafka_scan_free(struct kafka_scan *scan)
{
    if (scan)
        g_free(scan->item);
    g_free(scan);
}

struct kafka_fetcher *kafka_scan_fetcher(const struct kafka_scan *scan)
{
    return (struct kafka_fetcher *)&scan->fetcher;
}

void kafka_scan_start(struct kafka_scan *scan, const char *topic, int32_t partition, int64_t offset)
{
    (void)topic;
    scan->partition = partition;
    scan->offset = offset;
    fiber_wait(NULL, pick(10));
}

bool kafka_scan_is_cancelled(const struct kafka_scan *scan)
{
    return *scan->is_cancelled;
}

void kafka_scan_stop(struct kafka_scan *scan)
{
    (void)scan;
}

void kafka_scan_next(struct kafka_scan *scan, struct kafka_scan_item *item)
{
    g_free(scan->item);
    scan->item = item_at(scan->partition, scan->offset, scan->mode == KAFKA_SCAN_EVERYTHING);
    const rd_kafka_message_t *message = &scan->item->message;
    *item = (struct kafka_scan_item){kafka_fetcher_classify(&scan->fetcher, message),
                                     message->offset,
                                     message,
                                     {.message = "Kafka doesn't answer"}};
    if (!can_reach(SERVER_KAFKA)) {
        item->kind = KAFKA_FETCHED_FAILURE;
    } else if (item->kind == KAFKA_FETCHED_MESSAGE) {
        item->kind = message->payload ? KAFKA_FETCHED_MESSAGE : KAFKA_FETCHED_NOTHING;
        scan->offset = message->offset + 1;
    }
}

bool kafka_scan_is_gone(struct kafka_scan *scan, const char *topic, int32_t partition)
{
    (void)scan, (void)topic, (void)partition;
    return false;
}

bool kafka_scan_find(struct kafka_scan *scan, const char *topic, int32_t partition,
                     struct log_position position, bool *is_found, struct error *error)
{
    struct kafka_scan_item item;
    kafka_scan_start(scan, topic, partition, log_position_last_offset(position));
    kafka_scan_next(scan, &item);
    *is_found = item.kind == KAFKA_FETCHED_MESSAGE &&
                kafka_message_position(item.message).fingerprint == position.fingerprint;
    return item.kind != KAFKA_FETCHED_FAILURE || error_set(error, "%s", item.reason.message);
}
