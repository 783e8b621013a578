#include "common/kafka/reader.h"

#include <glib.h>

#include "common/background.h"
#include "common/backoff.h"
#include "common/clock.h"
#include "common/hash_table.h"
#include "common/kafka/audit.h"
#include "common/kafka/continuity.h"
#include "common/kafka/fetcher.h"
#include "common/kafka/login.h"
#include "common/kafka/unreadable.h"
#include "common/kafka/wakeup.h"
#include "common/log.h"
#include "common/metrics.h"
#include "common/timer.h"

METRIC(
    interruptions_metric, METRIC_COUNTER, "kafka_interruptions_total",
    "Times that fetching failed or paused, or leaders were looked up. Each time, the worker checks that its "
    "partitions are still the logs that it read.");

enum { ROUND_MESSAGES = 2048, WAKE_INTERVAL_MS = 2, RETRY_FAILED_MS = 3000, NO_BROKER = -1 };

/* From this many starts on, a new fetcher is cheaper than the one in use. But it has to connect, and forgets
 * how long it was backing off, so only a few are made within the rest. */
enum { MANY_STARTS = 300, MOST_REPLACEMENTS = 8, REPLACEMENT_REST_MS = 10000 };

struct replacement {
    struct kafka_fetcher *retired;
    struct background_job *job; /* frees it */
    int64_t made_ms;            /* 0 if none was */
};

struct place {
    const char *topic;
    int32_t partition;
};

enum reading_state {
    READING_UNASSIGNED, /* librdkafka has yet to be told of it */
    READING_ASSIGNED,
    READING_SET_ASIDE, /* while its unreadable batch is looked into */
};

struct partition_read {
    struct place place; /* first, so that a reading is its own key */
    void *cursor;
    struct continuity continuity;
    enum reading_state state;
    int32_t broker;    /* that this fetch's messages come from */
    bool is_at_end;    /* this fetch has reached the end, and brought nothing since */
    bool has_advanced; /* this fetch has brought a new message */
    bool is_slow; /* since its last end, an interruption has ended a fetch that had brought it nothing new */
    rd_kafka_resp_err_t last_failure; /* since the last message or end */
    struct log_position witness;
    struct log_position next_witness; /* the position when the audit under way began */
    bool is_replaced;                 /* the witness is, and the position is being compared */
};

struct kafka_reader {
    const struct kafka_settings *settings;
    char *group_id;
    const struct kafka_reader_events *events;
    void *context;
    struct event_base *base;
    struct kafka_fetcher *fetcher;
    struct kafka_wakeup *wakeup;
    struct replacement replacements[MOST_REPLACEMENTS];
    struct unreadable_search *unreadable;
    struct audit *audit;
    struct timer *interrupted;
    struct timer *next_round, *wake, *look_up, *retry;
    struct backoff look_up_backoff;

    GHashTable *readings;
    GHashTable *topics; /* all that this fetcher has been given */
    /* Changes are gathered, since each costs librdkafka as much as the whole assignment. They are made only
     * between batches, so the items of a batch that are for an unassigned reading are old ones. */
    rd_kafka_topic_partition_list_t *to_unassign;
    bool has_unassigned;
    size_t new_count; /* of the readings that were started since the last change */
    size_t slow_count;

    rd_kafka_message_t *batch[ROUND_MESSAGES];
    struct log_record records[ROUND_MESSAGES]; /* of the run being delivered */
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
    g_free((char *)((struct partition_read *)reading)->place.topic);
    g_free(reading);
}

static struct partition_read *find_reading(const struct kafka_reader *reader, struct place place,
                                           enum reading_state state)
{
    struct partition_read *reading = g_hash_table_lookup(reader->readings, &place);
    return reading && reading->state == state ? reading : NULL;
}

static void unassign(struct kafka_reader *reader, struct partition_read *reading, enum reading_state state)
{
    if (reading->state == READING_ASSIGNED)
        rd_kafka_topic_partition_list_add(reader->to_unassign, reading->place.topic,
                                          reading->place.partition);
    reading->state = state;
    reading->broker = NO_BROKER;
    reading->is_at_end = reading->has_advanced = false;
    reader->has_unassigned |= state == READING_UNASSIGNED;
    timer_fire_within(reader->next_round, 0);
}

static void restart(struct kafka_reader *reader, struct partition_read *reading)
{
    continuity_begin(&reading->continuity);
    unassign(reader, reading, READING_UNASSIGNED);
}

static void set_slow(struct kafka_reader *reader, struct partition_read *reading, bool is_slow)
{
    if (reading->is_slow == is_slow)
        return;
    reading->is_slow = is_slow;
    if (is_slow)
        reader->slow_count++;
    else if (--reader->slow_count == 0)
        kafka_fetcher_be_patient(reader->fetcher, false);
}

static void stop(struct kafka_reader *reader, struct partition_read *reading, struct log_stop stop)
{
    void *cursor = reading->cursor;
    stop.offset = reading->continuity.position.offset;
    kafka_reader_stop(reader, reading->place.topic, reading->place.partition);
    reader->events->stopped(reader->context, cursor, &stop);
}

static void run_round(void *context);

static void free_retired(void *replacement)
{
    kafka_fetcher_free(((struct replacement *)replacement)->retired);
}

static void note_retired(void *replacement)
{
    ((struct replacement *)replacement)->job = NULL;
}

/* Only between batches. If it can't be done now, the fetcher stays. */
static void replace_fetcher(struct kafka_reader *reader, int64_t rest_ms)
{
    int64_t now_ms = clock_monotonic_ms();
    struct replacement *spare = NULL;
    for (struct replacement *one = reader->replacements; one < reader->replacements + MOST_REPLACEMENTS;
         one++) {
        if (!one->job && (one->made_ms == 0 || now_ms - one->made_ms >= rest_ms))
            spare = one;
    }
    struct error error;
    struct kafka_fetcher *fresh =
        spare ? kafka_fetcher_new(reader->settings, reader->group_id, NULL, reader->interrupted, &error)
              : NULL;
    if (!fresh)
        return;
    FOR_EACH_KEY (struct partition_read, reading, reader->readings) {
        if (reading->state == READING_ASSIGNED)
            restart(reader, reading);
    }
    kafka_fetcher_copy_patience(fresh, reader->fetcher);
    kafka_wakeup_free(reader->wakeup);
    *spare = (struct replacement){.retired = reader->fetcher, .made_ms = now_ms};
    spare->job = background_start(reader->base, free_retired, note_retired, spare);
    reader->fetcher = fresh;
    reader->wakeup = kafka_wakeup_new(reader->base, fresh->queue, run_round, reader);
    g_hash_table_remove_all(reader->topics);
    rd_kafka_topic_partition_list_destroy(reader->to_unassign);
    reader->to_unassign = rd_kafka_topic_partition_list_new(8);
}

static void update_assignment(struct kafka_reader *reader)
{
    if (reader->new_count >= MANY_STARTS && g_hash_table_size(reader->topics) > 0)
        replace_fetcher(reader, REPLACEMENT_REST_MS);
    reader->new_count = 0;
    if (reader->to_unassign->cnt > 0) {
        kafka_fetcher_unassign(reader->fetcher, reader->to_unassign);
        rd_kafka_topic_partition_list_destroy(reader->to_unassign);
        reader->to_unassign = rd_kafka_topic_partition_list_new(8);
    }
    if (!reader->has_unassigned)
        return;
    reader->has_unassigned = false;
    g_autoptr(rd_kafka_topic_partition_list_t) list = rd_kafka_topic_partition_list_new(8);
    bool are_all_new = true;
    FOR_EACH_KEY (struct partition_read, reading, reader->readings) {
        are_all_new &= reading->state != READING_ASSIGNED;
        if (reading->state != READING_UNASSIGNED)
            continue;
        reading->state = READING_ASSIGNED;
        rd_kafka_topic_partition_list_add(list, reading->place.topic, reading->place.partition)->offset =
            reading->continuity.fetch_offset;
        if (g_hash_table_add(reader->topics, g_strdup(reading->place.topic)))
            timer_fire_within(reader->look_up, 0);
    }
    if (are_all_new)
        kafka_fetcher_note_restart(reader->fetcher);
    kafka_fetcher_assign(reader->fetcher, list);
}

static void look_up_leaders(void *context)
{
    struct kafka_reader *reader = context;
    if (g_hash_table_size(reader->readings) == 0 || kafka_fetcher_look_up_leaders(reader->fetcher, 0))
        backoff_reset(&reader->look_up_backoff);
    else
        timer_fire_within(reader->look_up, backoff_next_ms(&reader->look_up_backoff));
}

/* librdkafka doesn't say when a failure is over. A new fetch does, by reaching a message or the end. */
static void retry_failed(void *context)
{
    struct kafka_reader *reader = context;
    FOR_EACH_KEY (struct partition_read, reading, reader->readings) {
        if (!reading->last_failure && reading->continuity.short_since_ms == 0)
            continue;
        if (reading->state == READING_ASSIGNED)
            restart(reader, reading);
        timer_fire_within(reader->retry, RETRY_FAILED_MS);
    }
}

static void wake_brokers(void *context)
{
    kafka_login_wake_brokers(((struct kafka_reader *)context)->fetcher->client);
}

/* A batch before the position can't be compared, but it needn't be read either. */
static void meet_unreadable(struct kafka_reader *reader, struct partition_read *reading,
                            bool is_before_position)
{
    struct continuity *continuity = &reading->continuity;
    if (is_before_position) {
        continuity->position = (struct log_position){.offset = continuity->position.offset};
        continuity->is_unchecked = true;
        restart(reader, reading);
        return;
    }
    unassign(reader, reading, READING_SET_ASIDE);
    unreadable_search_add(reader->unreadable, reading->place.topic, reading->place.partition,
                          continuity->position.offset);
}

static void on_unreadable_found(void *context, const struct unreadable_batch *batch)
{
    struct kafka_reader *reader = context;
    struct partition_read *reading =
        find_reading(reader, (struct place){batch->topic, batch->partition}, READING_SET_ASIDE);
    if (!reading || reading->continuity.position.offset != batch->offset)
        return;
    if (batch->next_offset == batch->offset)
        restart(reader, reading);
    else
        stop(reader, reading,
             (struct log_stop){.cause = LOG_STOP_UNREADABLE,
                               .next_offset = batch->next_offset,
                               .reason = batch->reason.message});
}

static void take_witness(struct kafka_reader *reader, struct partition_read *reading,
                         struct log_position witness)
{
    if (!reader->events->witnessed || witness.fingerprint == 0)
        return;
    reading->witness = witness;
    reading->next_witness = (struct log_position){0};
    reader->events->witnessed(reader->context, reading->cursor, witness);
    audit_request(reader->audit);
}

static void gather_witnesses(void *context)
{
    struct kafka_reader *reader = context;
    FOR_EACH_KEY (struct partition_read, reading, reader->readings) {
        const struct log_position position = reading->continuity.position;
        if (reading->witness.fingerprint == 0 || reading->continuity.stage != CONTINUITY_READING ||
            log_position_last_offset(position) <= log_position_last_offset(reading->witness))
            continue;
        reading->next_witness = position;
        audit_add(reader->audit, reading->place.topic, reading->place.partition, reading->witness);
    }
}

static void on_audited(void *context, const struct audit_case *found)
{
    struct kafka_reader *reader = context;
    struct partition_read *reading =
        g_hash_table_lookup(reader->readings, &(struct place){found->topic, found->partition});
    if (!reading || reading->witness.fingerprint != found->witness.fingerprint)
        return;
    reading->is_replaced = found->is_replaced;
    if (!found->is_replaced)
        take_witness(reader, reading, reading->next_witness);
    else if (reading->continuity.position.fingerprint == 0)
        stop(reader, reading, (struct log_stop){.cause = LOG_STOP_REWRITTEN, .is_found_late = true});
    else /* If the position is gone too, the log has only just changed. */
        restart(reader, reading);
}

static void pass_check(struct kafka_reader *reader, struct partition_read *reading)
{
    if (reading->is_replaced) {
        stop(reader, reading, (struct log_stop){.cause = LOG_STOP_REWRITTEN, .is_found_late = true});
        return;
    }
    if (reading->witness.fingerprint == 0)
        take_witness(reader, reading, reading->continuity.position);
    audit_request(reader->audit);
    if (reader->events->checked)
        reader->events->checked(reader->context, reading->cursor, reading->continuity.position);
}

/* Returns whether the item is to be delivered. If not, the reading may be gone. */
static bool check(struct kafka_reader *reader, struct partition_read *reading, const rd_kafka_message_t *item,
                  struct place place)
{
    struct continuity *continuity = &reading->continuity;
    bool is_reading = continuity->stage == CONTINUITY_READING;
    if (is_reading && item->offset == continuity->position.offset)
        return true;
    int64_t oldest = MIN(kafka_fetcher_oldest(reader->fetcher, place.topic, place.partition), item->offset);
    if (continuity_has_strayed(continuity, item->offset, item->err, oldest)) {
        restart(reader, reading);
        return false;
    }
    if (is_reading)
        return true;
    enum continuity_step step =
        item->err ? continuity_on_end(continuity, item->offset, oldest, clock_monotonic_ms())
                  : continuity_on_message(continuity, kafka_message_position(item), oldest);
    if (continuity->short_since_ms != 0)
        timer_fire_within(reader->retry, RETRY_FAILED_MS);
    if (step == CONTINUITY_FETCH)
        unassign(reader, reading, READING_UNASSIGNED);
    else if (step == CONTINUITY_GAP)
        stop(reader, reading, (struct log_stop){.cause = LOG_STOP_REMOVED, .next_offset = oldest});
    else if (step == CONTINUITY_REWRITTEN)
        stop(reader, reading, (struct log_stop){.cause = LOG_STOP_REWRITTEN});
    else if (step != CONTINUITY_SKIP)
        pass_check(reader, reading);
    return step == CONTINUITY_DELIVER && find_reading(reader, place, READING_ASSIGNED);
}

static void deliver_event(struct kafka_reader *reader, struct partition_read *reading,
                          enum kafka_fetched kind, const rd_kafka_message_t *event, struct place place)
{
    struct continuity *continuity = &reading->continuity;
    if (kind == KAFKA_FETCHED_END) {
        reading->is_at_end = true;
        set_slow(reader, reading, false);
        if (!check(reader, reading, event, place))
            return;
        log_position_pass(&continuity->position, event->offset);
        reader->events->reached_end(reader->context, reading->cursor, event->offset);
    } else if (kind == KAFKA_FETCHED_REFUSAL && event->offset == continuity->fetch_offset) {
        continuity_on_refusal(continuity);
        unassign(reader, reading, READING_UNASSIGNED);
    } else if (kind == KAFKA_FETCHED_REFUSAL || kind == KAFKA_FETCHED_TRUNCATION) {
        restart(reader, reading);
    } else if (kind == KAFKA_FETCHED_UNREADABLE) {
        if (continuity->stage == CONTINUITY_LOCATING)
            check(reader, reading, event, place);
        if (find_reading(reader, place, READING_ASSIGNED))
            meet_unreadable(reader, reading, continuity->stage != CONTINUITY_READING);
    } else if (kind == KAFKA_FETCHED_FAILURE && event->err != reading->last_failure) {
        reading->last_failure = event->err;
        timer_fire_within(reader->retry, RETRY_FAILED_MS);
        log_warning("cannot read %s partition %d, and will keep trying: %s", place.topic, place.partition,
                    rd_kafka_message_errstr(event));
    }
}

/* Returns how many of the messages are done with. */
static size_t deliver_messages(struct kafka_reader *reader, struct partition_read *reading,
                               rd_kafka_message_t **messages, size_t count, struct place place,
                               bool *is_cut_short)
{
    /* librdkafka can move to another replica without asking for metadata. */
    if (reading->broker == NO_BROKER)
        reading->broker = rd_kafka_message_broker_id(messages[0]);
    if (reading->broker != rd_kafka_message_broker_id(messages[count - 1])) {
        restart(reader, reading);
        return count;
    }
    reading->is_at_end = false;
    if (!check(reader, reading, messages[0], place))
        return 1;
    if (messages[0]->offset < reading->continuity.position.offset) { /* where there had been no message */
        stop(reader, reading, (struct log_stop){.cause = LOG_STOP_REWRITTEN});
        return count;
    }
    reading->has_advanced = true;
    for (size_t i = 0; i < count; i++)
        reader->records[i] = kafka_record_of(messages[i]);
    if (reading->witness.fingerprint == 0)
        take_witness(reader, reading, log_position_after(reader->records));
    audit_request(reader->audit);
    size_t taken = reader->events->messages(reader->context, reading->cursor, reader->records, count);
    if (find_reading(reader, place, READING_ASSIGNED))
        reading->continuity.position = log_position_after(&reader->records[taken - 1]);
    *is_cut_short = taken < count;
    return taken;
}

/* Delivers the leading event or run of messages, and returns how many items are done with. */
static size_t deliver_run(struct kafka_reader *reader, rd_kafka_message_t **items, size_t count,
                          bool *is_cut_short)
{
    const rd_kafka_message_t *first = items[0];
    enum kafka_fetched kind = kafka_fetcher_classify(reader->fetcher, first);
    if (!first->rkt)
        return 1;
    const struct place place = {rd_kafka_topic_name(first->rkt), first->partition};
    struct partition_read *reading = find_reading(reader, place, READING_ASSIGNED);
    /* librdkafka retries some failures, such as a refused right, with no interruption. */
    if (reading && reading->last_failure && (kind == KAFKA_FETCHED_MESSAGE || kind == KAFKA_FETCHED_END)) {
        reading->last_failure = RD_KAFKA_RESP_ERR_NO_ERROR;
        restart(reader, reading);
        return 1;
    }
    if (kind != KAFKA_FETCHED_MESSAGE) {
        if (reading)
            deliver_event(reader, reading, kind, first, place);
        return 1;
    }
    size_t length = 1, most = reading && reading->continuity.stage != CONTINUITY_READING ? 1 : count;
    while (length < most && !items[length]->err && items[length]->rkt == first->rkt &&
           items[length]->partition == first->partition && items[length]->offset > items[length - 1]->offset)
        length++;
    return reading ? deliver_messages(reader, reading, items, length, place, is_cut_short) : length;
}

static void drop_batch(struct kafka_reader *reader)
{
    while (reader->batch_delivered < reader->batch_count)
        rd_kafka_message_destroy(reader->batch[reader->batch_delivered++]);
}

/* librdkafka never forgets a topic. It asks every second for one that was deleted, and keeps its memory. */
static bool has_old_topics(const struct kafka_reader *reader)
{
    g_autoptr(GHashTable) in_use = g_hash_table_new(g_str_hash, g_str_equal);
    FOR_EACH_KEY (struct partition_read, reading, reader->readings)
        g_hash_table_add(in_use, (void *)reading->place.topic);
    return g_hash_table_size(in_use) < g_hash_table_size(reader->topics);
}

/* Nobody knows where in the queue the interruption lies, so every partition goes back to its position. */
static void restart_all(struct kafka_reader *reader)
{
    series_add(metric_series(&interruptions_metric), 1);
    drop_batch(reader);
    bool was_overrun = kafka_fetcher_take_overrun(reader->fetcher);
    bool was_late = kafka_fetcher_take_lateness(reader->fetcher), is_any_slow = false;
    FOR_EACH_KEY (struct partition_read, reading, reader->readings) {
        if (reading->state != READING_ASSIGNED)
            continue;
        /* A batch that takes a pause to arrive or to unpack would otherwise be fetched for ever. */
        if ((was_late || reading->broker != NO_BROKER) && !reading->has_advanced && !reading->is_at_end &&
            !reading->last_failure) {
            set_slow(reader, reading, true);
            is_any_slow = true;
        }
        if (was_overrun && !reading->is_at_end)
            meet_unreadable(reader, reading, reading->continuity.stage == CONTINUITY_LEARNING);
        else
            restart(reader, reading);
    }
    if (is_any_slow)
        kafka_fetcher_be_patient(reader->fetcher, true);
    if (has_old_topics(reader))
        replace_fetcher(reader, 0);
    else if (g_hash_table_size(reader->readings) >= MANY_STARTS)
        replace_fetcher(reader, REPLACEMENT_REST_MS);
}

static void take_batch(struct kafka_reader *reader)
{
    ssize_t count = rd_kafka_consume_batch_queue(reader->fetcher->queue, 0, reader->batch, ROUND_MESSAGES);
    reader->batch_count = (size_t)MAX(count, 0);
    reader->batch_delivered = 0;
    if (kafka_fetcher_take_interruption(reader->fetcher))
        restart_all(reader);
}

static void run_round(void *context)
{
    struct kafka_reader *reader = context;
    bool is_between_batches = reader->batch_delivered == reader->batch_count;
    if (is_between_batches)
        update_assignment(reader);
    if (reader->held)
        return;
    if (is_between_batches)
        take_batch(reader);
    rd_kafka_message_t **items = reader->batch + reader->batch_delivered;
    size_t left = reader->batch_count - reader->batch_delivered, count = 0;
    for (bool is_cut_short = false; count < left && !is_cut_short;)
        count += deliver_run(reader, items + count, left - count, &is_cut_short);
    reader->batch_delivered += count;
    if (count > 0 && reader->events->round_done)
        reader->events->round_done(reader->context);

    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += items[i]->len;
        rd_kafka_message_destroy(items[i]);
    }
    if (count < left || !is_between_batches || rd_kafka_queue_length(reader->fetcher->queue) > 0)
        timer_fire_within(reader->next_round, 0);
    /* A small round cannot have found the queue full. */
    if (reader->wake && (count == ROUND_MESSAGES || bytes > 256 * 1024))
        timer_fire_within(reader->wake, WAKE_INTERVAL_MS);
}

static void on_interrupted(void *reader)
{
    run_round(reader);
}

struct kafka_reader *kafka_reader_new(const struct kafka_settings *settings, const char *group_id,
                                      struct event_base *base, const struct kafka_reader_events *events,
                                      void *context, struct error *error)
{
    static const struct audit_events audit_events = {gather_witnesses, on_audited};
    struct kafka_reader *reader = g_new(struct kafka_reader, 1);
    *reader = (struct kafka_reader){
        .settings = settings,
        .group_id = g_strdup(group_id),
        .events = events,
        .context = context,
        .base = base,
        .interrupted = timer_new(base, on_interrupted, reader),
        .next_round = timer_new(base, run_round, reader),
        .look_up = timer_new(base, look_up_leaders, reader),
        .retry = timer_new(base, retry_failed, reader),
        .wake = kafka_fetcher_needs_waking() ? timer_new(base, wake_brokers, reader) : NULL,
        .readings = g_hash_table_new_full(hash_place, equal_places, free_reading, NULL),
        .topics = string_table_new(NULL),
        .to_unassign = rd_kafka_topic_partition_list_new(8),
    };
    metric_series(&interruptions_metric);
    reader->unreadable = unreadable_search_new(settings, reader->group_id, base, on_unreadable_found, reader);
    reader->audit = audit_new(settings, reader->group_id, base, &audit_events, reader);
    reader->fetcher = kafka_fetcher_new(settings, group_id, NULL, reader->interrupted, error);
    if (!reader->fetcher) {
        kafka_reader_free(reader);
        return NULL;
    }
    reader->wakeup = kafka_wakeup_new(base, reader->fetcher->queue, run_round, reader);
    return reader;
}

void kafka_reader_free(struct kafka_reader *reader)
{
    if (!reader)
        return;
    unreadable_search_free(reader->unreadable);
    audit_free(reader->audit);
    kafka_wakeup_free(reader->wakeup);
    drop_batch(reader);
    kafka_fetcher_free(reader->fetcher);
    for (int i = 0; i < MOST_REPLACEMENTS; i++)
        background_join(reader->replacements[i].job);
    timer_free(reader->interrupted);
    timer_free(reader->next_round);
    timer_free(reader->wake);
    timer_free(reader->look_up);
    timer_free(reader->retry);
    rd_kafka_topic_partition_list_destroy(reader->to_unassign);
    g_hash_table_destroy(reader->readings);
    g_hash_table_destroy(reader->topics);
    g_free(reader->group_id);
    g_free(reader);
}

void kafka_reader_start(struct kafka_reader *reader, const char *topic, int32_t partition,
                        struct log_position position, void *cursor)
{
    kafka_reader_stop(reader, topic, partition);
    struct partition_read *reading = g_new(struct partition_read, 1);
    *reading = (struct partition_read){
        .place = {g_strdup(topic), partition}, .cursor = cursor, .continuity.position = position};
    g_hash_table_add(reader->readings, reading);
    reader->new_count++;
    restart(reader, reading);
}

void kafka_reader_stop(struct kafka_reader *reader, const char *topic, int32_t partition)
{
    struct partition_read *reading = g_hash_table_lookup(reader->readings, &(struct place){topic, partition});
    if (!reading)
        return;
    set_slow(reader, reading, false);
    unassign(reader, reading, READING_SET_ASIDE);
    g_hash_table_remove(reader->readings, reading);
}

void kafka_reader_set_witness(struct kafka_reader *reader, const char *topic, int32_t partition,
                              struct log_position witness)
{
    struct partition_read *reading = g_hash_table_lookup(reader->readings, &(struct place){topic, partition});
    if (reading && log_position_last_offset(witness) < reading->continuity.position.offset)
        take_witness(reader, reading, witness);
}

struct kafka_fetching kafka_reader_fetching(struct kafka_reader *reader, const char *topic, int32_t partition)
{
    const struct partition_read *reading =
        g_hash_table_lookup(reader->readings, &(struct place){topic, partition});
    if (!reading)
        return (struct kafka_fetching){.end = -1};
    return (struct kafka_fetching){kafka_fetcher_end(reader->fetcher, topic, partition),
                                   reading->last_failure ? rd_kafka_err2str(reading->last_failure) : NULL};
}

void kafka_reader_hold(struct kafka_reader *reader, bool held)
{
    if (reader->held && !held)
        timer_fire_within(reader->next_round, 0);
    reader->held = held;
}
