#include "common/kafka/scan.h"

#include "common/clock.h"
#include "common/kafka/login.h"
#include "common/kafka/query.h"

enum { PATIENCE_MS = 10000, FIND_PATIENCE_MS = 3000, POLL_MS = 20, MARKER_POLL_US = 200 };

struct kafka_scan {
    struct kafka_fetcher *fetcher;
    enum kafka_scan_mode mode;
    const atomic_bool *is_cancelled;
    rd_kafka_topic_partition_list_t *place; /* the partition, and the next offset to show */
    rd_kafka_message_t *message;
};

struct kafka_scan *kafka_scan_new(const struct kafka_settings *settings, const char *group_id,
                                  enum kafka_scan_mode mode, const atomic_bool *is_cancelled,
                                  struct error *error)
{
    /* librdkafka shows a marker only by moving its position, so each batch must then arrive by itself. */
    /* clang-format off */
    const char *const properties[] = {
        "fetch.wait.max.ms", "5", /* a move has to wait for the fetch under way */
        mode == KAFKA_SCAN_COMMITTED ? NULL : "isolation.level", "read_uncommitted",
        "max.partition.fetch.bytes", "1",
        "queued.min.messages", "1",
        NULL};
    /* clang-format on */
    struct kafka_fetcher *fetcher = kafka_fetcher_new(settings, group_id, properties, NULL, error);
    if (!fetcher)
        return NULL;
    struct kafka_scan *scan = g_new(struct kafka_scan, 1);
    *scan = (struct kafka_scan){.fetcher = fetcher, .mode = mode, .is_cancelled = is_cancelled};
    return scan;
}

void kafka_scan_stop(struct kafka_scan *scan)
{
    g_clear_pointer(&scan->message, rd_kafka_message_destroy);
    g_clear_pointer(&scan->place, rd_kafka_topic_partition_list_destroy);
    kafka_fetcher_unassign_all(scan->fetcher);
}

void kafka_scan_free(struct kafka_scan *scan)
{
    if (!scan)
        return;
    kafka_scan_stop(scan);
    kafka_fetcher_free(scan->fetcher);
    g_free(scan);
}

struct kafka_fetcher *kafka_scan_fetcher(const struct kafka_scan *scan)
{
    return scan->fetcher;
}

bool kafka_scan_is_cancelled(const struct kafka_scan *scan)
{
    return *scan->is_cancelled;
}

void kafka_scan_start(struct kafka_scan *scan, const char *topic, int32_t partition, int64_t offset)
{
    bool is_other_topic = !scan->place || strcmp(scan->place->elems->topic, topic) != 0;
    kafka_scan_stop(scan);
    scan->place = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(scan->place, topic, partition)->offset = offset;
    kafka_fetcher_assign(scan->fetcher, scan->place);
    kafka_fetcher_take_overrun(scan->fetcher);
    if (!scan->fetcher->has_fetched)
        kafka_fetcher_look_up_leaders(scan->fetcher, PATIENCE_MS / 10);
    else if (is_other_topic)
        kafka_fetcher_look_up_leaders(scan->fetcher, 0);
}

static bool has_passed_marker(struct kafka_scan *scan)
{
    int64_t shown = scan->place->elems->offset;
    rd_kafka_position(scan->fetcher->client, scan->place);
    bool has_moved = scan->place->elems->offset > shown;
    scan->place->elems->offset = MAX(scan->place->elems->offset, shown);
    return has_moved;
}

static bool poll_item(struct kafka_scan *scan, struct kafka_scan_item *item)
{
    bool shows_markers = scan->mode == KAFKA_SCAN_EVERYTHING;
    g_clear_pointer(&scan->message, rd_kafka_message_destroy);
    scan->message = rd_kafka_consumer_poll(scan->fetcher->client, shows_markers ? 0 : POLL_MS);
    if (scan->message) {
        item->message = scan->message;
        item->kind = kafka_fetcher_classify(scan->fetcher, scan->message);
        item->offset = scan->message->offset;
        const rd_kafka_topic_partition_t *place = scan->place->elems;
        if (item->kind == KAFKA_FETCHED_REFUSAL && item->offset != place->offset) {
            g_autofree char *topic = g_strdup(place->topic);
            kafka_scan_start(scan, topic, place->partition, place->offset);
            return false;
        }
        if (item->kind == KAFKA_FETCHED_MESSAGE)
            scan->place->elems->offset = item->offset + 1;
        else
            error_write(&item->reason, "%s", rd_kafka_message_errstr(scan->message));
        return item->kind != KAFKA_FETCHED_NOTHING && item->kind != KAFKA_FETCHED_FAILURE;
    }
    if (kafka_fetcher_take_overrun(scan->fetcher)) {
        item->kind = KAFKA_FETCHED_UNREADABLE;
        item->offset = -1;
        error_write(&item->reason, "the batch is larger than receive.message.max.bytes");
        return true;
    }
    if (shows_markers && has_passed_marker(scan)) {
        item->kind = KAFKA_FETCHED_NOTHING;
        item->offset = scan->place->elems->offset - 1;
        return true;
    }
    if (shows_markers)
        g_usleep(MARKER_POLL_US);
    if (kafka_fetcher_needs_waking())
        kafka_login_wake_brokers(scan->fetcher->client);
    return false;
}

static void await_item(struct kafka_scan *scan, struct kafka_scan_item *item, int64_t patience_ms)
{
    g_strlcpy(item->reason.message, "Kafka doesn't answer", sizeof item->reason.message);
    for (int64_t deadline_ms = clock_monotonic_ms() + patience_ms;
         !*scan->is_cancelled && clock_monotonic_ms() < deadline_ms;) {
        if (poll_item(scan, item))
            return;
    }
    item->kind = KAFKA_FETCHED_FAILURE;
}

void kafka_scan_next(struct kafka_scan *scan, struct kafka_scan_item *item)
{
    await_item(scan, item, PATIENCE_MS);
}

bool kafka_scan_is_gone(struct kafka_scan *scan, const char *topic, int32_t partition)
{
    if (*scan->is_cancelled)
        return false;
    struct error unanswered;
    g_autoptr(rd_kafka_topic_partition_list_t) all =
        kafka_query_partitions(scan->fetcher->client, (struct string_list){&topic, 1}, &unanswered);
    return all && !rd_kafka_topic_partition_list_find(all, topic, partition);
}

bool kafka_scan_find(struct kafka_scan *scan, const char *topic, int32_t partition,
                     struct log_position position, bool *is_found, struct error *error)
{
    struct kafka_scan_item item;
    int64_t offset = log_position_last_offset(position);
    kafka_scan_start(scan, topic, partition, offset);
    await_item(scan, &item, FIND_PATIENCE_MS);
    *is_found = item.kind == KAFKA_FETCHED_MESSAGE &&
                kafka_message_position(item.message).fingerprint == position.fingerprint;
    return item.kind != KAFKA_FETCHED_FAILURE || kafka_scan_is_gone(scan, topic, partition) ||
           error_set(error, "%s", item.reason.message);
}

/* A fetch from any offset of a batch brings the whole batch, so its end is found by trying offsets. Batches
 * that are too large to receive can't be told from one another, so there it takes one step at a time. */
bool kafka_scan_past_unreadable(struct kafka_scan *scan, const char *topic, int32_t partition,
                                int64_t *offset, struct error *reason)
{
    struct kafka_scan_item item;
    kafka_scan_start(scan, topic, partition, *offset);
    kafka_scan_next(scan, &item);
    *reason = item.reason;
    if (item.kind != KAFKA_FETCHED_UNREADABLE)
        return item.kind != KAFKA_FETCHED_FAILURE;
    int64_t batch = item.offset, inside = *offset, beyond = INT64_MAX;
    for (int64_t step = 1; beyond - inside > 1; step *= batch < 0 ? 1 : 2) {
        step = MIN(step, (beyond - inside) / 2);
        kafka_scan_start(scan, topic, partition, inside + step);
        kafka_scan_next(scan, &item);
        if (item.kind == KAFKA_FETCHED_FAILURE)
            return error_set(reason, "%s", item.reason.message);
        if (item.kind == KAFKA_FETCHED_UNREADABLE && item.offset == batch)
            inside += step;
        else
            beyond = inside + step;
    }
    *offset = beyond;
    return true;
}
