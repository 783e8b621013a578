/* The thread that reads write_behind.topics: the group, and a partition.h for each partition in hand. */
#include <stdatomic.h>

#include "common/clock.h"
#include "common/hash_table.h"
#include "common/kafka/group.h"
#include "common/kafka/lag.h"
#include "common/loop.h"
#include "common/metrics.h"
#include "common/thread.h"
#include "common/timer.h"
#include "worker/write_behind/kafka/partition.h"
#include "worker/write_behind/reader.h"

METRIC(
    ticks_metric, METRIC_COUNTER, "write_ticks_total",
    "Times that the worker checked `write_behind.topics`: about ten a second, or fewer with over 1,000 idle "
    "partitions. Otherwise, fewer mean CPU starvation.");

enum {
    TICK_MS = 100,
    EAGER_TICK_MS = 5,
    SUBMIT_MS = 5,
    SUBMIT_AT_ONCE_MESSAGES = 256,
    LOOKUP_RETRY_MS = 100,
    NOTE_RETRY_MS = 5000,
    LAG_INTERVAL_MS = 1000,
};

enum stage { STAGE_READING, STAGE_FINISHING, STAGE_FINISHED, STAGE_STOPPING };

struct write_topics {
    struct write_state *shared;
    struct thread thread;
    atomic_bool is_ready;

    struct monitor monitor; /* guards the next two */
    enum stage stage;
    int64_t deadline_ms;

    /* The thread's own. */
    char *group_id;
    struct event_base *base;
    struct kafka_group *group;
    struct kafka_reader *reader;
    GHashTable *partitions; /* by "topic:partition" */
    struct timer *tick;
    struct timer *submit_timer;
    struct timer *room_timer;
    struct offset_query *starts, *ends;
    struct kafka_lags *lags;
    struct notes start_notes, member_notes;
    struct first_start *first_start;
    struct query_runner *queries;
    struct query_runner *first_messages; /* apart, so that MySQL being away delays no partition */
    int64_t next_starts_ms, next_ends_ms, next_notes_ms;
    size_t unsubmitted;
    size_t known_heads; /* as of the last tick */
    int64_t held_since_ms;
    int64_t ends_due_ms; /* brought forward by any sign of a backlog */
    bool has_finished;
};

static void *on_assigned(void *context, const char *topic, int32_t number)
{
    struct write_topics *topics = context;
    struct partition *partition = g_new(struct partition, 1);
    *partition = (struct partition){.topic = g_strdup(topic), .number = number};
    g_autofree char *source = source_name_of_partition(topic, number);
    wal_appender_open(&partition->appender, topics->shared, source);
    char name[PARTITION_NAME_SIZE];
    g_hash_table_insert(topics->partitions, g_strdup(partition_name_format(name, topic, number)), partition);
    kafka_lags_get(topics->lags, topic, number);
    topics->ends_due_ms = topics->next_ends_ms = 0;
    timer_fire_within(topics->tick, EAGER_TICK_MS);
    return partition;
}

static void on_revoked(void *context, void *state)
{
    struct write_topics *topics = context;
    struct partition *partition = state;
    if (topics->reader) {
        kafka_reader_stop(topics->reader, partition->topic, partition->number);
        offset_query_forget(topics->starts, partition);
        offset_query_forget(topics->ends, partition);
    }
    kafka_lags_remove(topics->lags, partition->topic, partition->number);
    wal_appender_close(&partition->appender);
    char name[PARTITION_NAME_SIZE];
    partition_name_format(name, partition->topic, partition->number);
    g_free(partition->topic);
    g_hash_table_remove(topics->partitions, name);
}

static void step(struct write_topics *topics, struct partition *partition, struct partition_event event)
{
    struct fetch_action action = partition_step(partition, &event, clock_now());
    if (action.kind == FETCH_FROM)
        kafka_reader_start(topics->reader, partition->topic, partition->number, action.from, partition);
    else if (action.kind == FETCH_STOP)
        kafka_reader_stop(topics->reader, partition->topic, partition->number);
    if (action.witness.fingerprint != 0)
        kafka_reader_set_witness(topics->reader, partition->topic, partition->number, action.witness);
}

static size_t on_messages(void *context, void *partition, const struct log_record *records, size_t count)
{
    ((struct write_topics *)context)->unsubmitted += count;
    step(context, partition,
         (struct partition_event){PARTITION_ON_RECORDS, .records = records, .count = count});
    return count;
}

static void on_end(void *context, void *partition, int64_t next_offset)
{
    step(context, partition, (struct partition_event){PARTITION_ON_END, .position.offset = next_offset});
}

static void on_checked(void *context, void *partition, struct log_position position)
{
    step(context, partition, (struct partition_event){PARTITION_ON_CHECKED, .position = position});
}

static void on_witnessed(void *context, void *partition, struct log_position witness)
{
    step(context, partition, (struct partition_event){PARTITION_ON_WITNESS, .position = witness});
}

static void on_stopped(void *context, void *partition, const struct log_stop *stop)
{
    step(context, partition, (struct partition_event){PARTITION_ON_STOP, .stop = stop});
    timer_fire_within(((struct write_topics *)context)->tick, EAGER_TICK_MS);
}

static void submit_all(void *context)
{
    struct write_topics *topics = context;
    topics->unsubmitted = 0;
    FOR_EACH_VALUE (struct partition, partition, topics->partitions)
        wal_appender_submit(&partition->appender);
}

/* Looks often at first, since the usual wait is for one sync, and seldom in an outage. */
static void watch_room(void *context)
{
    struct write_topics *topics = context;
    bool has_room = wal_has_room(topics->shared->wal);
    kafka_reader_hold(topics->reader, !has_room || topics->has_finished);
    int64_t now_ms = clock_monotonic_ms();
    if (has_room || topics->held_since_ms == 0)
        topics->held_since_ms = has_room ? 0 : now_ms;
    if (!has_room)
        timer_fire_within(topics->room_timer, CLAMP((now_ms - topics->held_since_ms) / 4, 1, TICK_MS));
}

static void on_round_done(void *context)
{
    struct write_topics *topics = context;
    topics->ends_due_ms = 0;
    timer_fire_within(topics->tick, TICK_MS);
    if (topics->unsubmitted >= SUBMIT_AT_ONCE_MESSAGES)
        submit_all(topics);
    else if (topics->unsubmitted > 0)
        timer_fire_within(topics->submit_timer,
                          MIN(SUBMIT_MS, topics->shared->settings->flush_interval_ms / 4));
    watch_room(topics);
}

static void on_starts_found(void *context, const struct kafka_offsets *all, size_t count)
{
    struct write_topics *topics = context;
    for (const struct kafka_offsets *offsets = all; offsets < all + count && !topics->has_finished;
         offsets++) {
        char name[PARTITION_NAME_SIZE];
        struct partition *partition = g_hash_table_lookup(
            topics->partitions, partition_name_format(name, offsets->topic, offsets->partition));
        /* A commit only improves on a guess, so the partition doesn't wait for one that can't be had. */
        if (partition && partition->phase == PARTITION_NEEDS_COMMITTED &&
            offsets->questions == KAFKA_ASK_COMMIT)
            step(topics, partition, (struct partition_event){PARTITION_ON_COMMIT, .offsets = offsets});
        else if (partition && partition->phase == PARTITION_NEEDS_START &&
                 offsets->questions == KAFKA_ASK_OLDEST && offsets->is_answered)
            step(topics, partition,
                 (struct partition_event){PARTITION_ON_START, .position.offset = offsets->oldest});
        if (!offsets->is_answered)
            topics->next_starts_ms = clock_monotonic_ms() + LOOKUP_RETRY_MS;
    }
    timer_fire_within(topics->tick, EAGER_TICK_MS);
}

static void report_lags(struct write_topics *topics,
                        void (*report)(struct wal_appender *appender, int64_t unread))
{
    FOR_EACH_VALUE (struct partition, partition, topics->partitions) {
        const struct kafka_lag *lag = kafka_lags_get(topics->lags, partition->topic, partition->number);
        const struct position *head = &partition->appender.head;
        if (lag->trouble)
            wal_appender_report_trouble(&partition->appender, lag->trouble, false);
        else if (lag->is_known && head->known)
            report(&partition->appender, lag->end - MAX(partition->next_offset, (int64_t)head->major));
        if (lag->is_blocked)
            wal_appender_report_trouble(&partition->appender, "an open Kafka transaction holds it back",
                                        true);
    }
}

static void on_ends_found(void *context, const struct kafka_offsets *all, size_t count)
{
    struct write_topics *topics = context;
    kafka_lags_update(topics->lags, all, count);
    report_lags(topics, wal_appender_report_unread);
}

static void on_answer(void *context, const struct partition_query *query)
{
    struct write_topics *topics = context;
    char name[PARTITION_NAME_SIZE];
    struct partition *partition =
        g_hash_table_lookup(topics->partitions, partition_name_format(name, query->topic, query->partition));
    if (!partition || partition->ticket != query->ticket || topics->has_finished)
        return;
    partition->awaits_note = false;
    timer_fire_within(topics->tick, 0);
    if (query->kind != QUERY_FIRST_MESSAGE)
        step(topics, partition, (struct partition_event){PARTITION_ON_ANSWER, .query = query});
    else if (query->answer == ANSWER_DONE)
        partition->is_first_noted = true;
    else
        topics->next_notes_ms = clock_monotonic_ms() + NOTE_RETRY_MS;
}

static void ask_offsets(struct offset_query *query, struct partition *partition, enum kafka_question question)
{
    offset_query_add(query, (struct kafka_offsets){.subject = partition,
                                                   .topic = partition->topic,
                                                   .partition = partition->number,
                                                   .questions = question});
}

static void look_up_starts(struct write_topics *topics, int64_t now_ms)
{
    if (offset_query_is_busy(topics->starts) || now_ms < topics->next_starts_ms)
        return;
    FOR_EACH_VALUE (struct partition, partition, topics->partitions) {
        if (partition->phase == PARTITION_NEEDS_COMMITTED)
            ask_offsets(topics->starts, partition, KAFKA_ASK_COMMIT);
        if (partition->phase != PARTITION_NEEDS_START || !first_start_is_settled(topics->first_start))
            continue;
        const struct log_position *start =
            first_start_find(topics->first_start, partition->topic, partition->number);
        if (start)
            step(topics, partition, (struct partition_event){PARTITION_ON_START, .position = *start});
        else
            ask_offsets(topics->starts, partition, KAFKA_ASK_OLDEST);
    }
    offset_query_start(topics->starts);
}

static void look_up_ends(struct write_topics *topics, int64_t now_ms)
{
    if (now_ms < MAX(topics->ends_due_ms, topics->next_ends_ms) || offset_query_is_busy(topics->ends))
        return;
    topics->ends_due_ms = now_ms + kafka_lags_interval_ms();
    topics->next_ends_ms = now_ms + LAG_INTERVAL_MS;
    FOR_EACH_VALUE (struct partition, partition, topics->partitions)
        ask_offsets(topics->ends, partition, KAFKA_ASK_END);
    offset_query_start(topics->ends);
}

static void start_queries(struct write_topics *topics, int64_t now_ms)
{
    bool may_ask = !query_runner_is_busy(topics->queries);
    bool may_note = !query_runner_is_busy(topics->first_messages) && now_ms >= topics->next_notes_ms &&
                    topics->shared->mode != WRITE_MODE_DRY_RUN;
    struct partition_query query;
    FOR_EACH_VALUE (struct partition, partition, topics->partitions) {
        if (may_ask && partition_ask(partition, now_ms, &query))
            query_runner_add(topics->queries, query);
        if (may_note && partition_note_first_message(partition, &query))
            query_runner_add(topics->first_messages, query);
    }
    query_runner_start(topics->queries);
    query_runner_start(topics->first_messages);
}

static void commit_checkpoints(struct write_topics *topics)
{
    FOR_EACH_VALUE (struct partition, partition, topics->partitions) {
        int64_t offset = 0;
        char metadata[PARTITION_METADATA_SIZE];
        if (partition_commit_point(partition, &offset, metadata))
            kafka_group_commit(topics->group, partition->topic, partition->number, offset, metadata);
    }
}

static int64_t idle_tick_ms(const struct write_topics *topics)
{
    return kafka_group_idle_tick_ms(g_hash_table_size(topics->partitions));
}

static void tend_partitions(struct write_topics *topics)
{
    int64_t now_ms = clock_monotonic_ms();
    bool is_placed = true, is_any_waiting = false;
    size_t known_heads = 0;
    FOR_EACH_VALUE (struct partition, partition, topics->partitions) {
        step(topics, partition, (struct partition_event){.kind = PARTITION_ON_TICK});
        known_heads += partition->appender.head.known;
        is_any_waiting |= partition->phase == PARTITION_WAITING;
        if (partition->phase != PARTITION_READING || topics->held_since_ms != 0)
            topics->ends_due_ms = 0;
        is_placed &= partition->phase != PARTITION_WAITING && partition->phase != PARTITION_NEEDS_COMMITTED &&
                     partition->phase != PARTITION_NEEDS_START &&
                     !(partition->phase == PARTITION_READING && partition->awaits_note);
    }
    if (is_any_waiting)
        timer_fire_within(topics->tick, idle_tick_ms(topics) * EAGER_TICK_MS / TICK_MS);
    if (known_heads != topics->known_heads) /* their ends may have been found first */
        report_lags(topics, wal_appender_estimate_unread);
    topics->known_heads = known_heads;
    /* With `latest`, what is produced before the places are stored is skipped. */
    if (is_placed && first_start_is_settled(topics->first_start) && kafka_group_is_ready(topics->group))
        topics->is_ready = true;
    look_up_starts(topics, now_ms);
    look_up_ends(topics, now_ms);
    start_queries(topics, now_ms);
}

static void on_tick(void *context)
{
    struct write_topics *topics = context;
    monitor_enter(&topics->monitor);
    enum stage stage = topics->stage;
    if (stage == STAGE_FINISHING) {
        topics->has_finished = true;
        kafka_reader_hold(topics->reader, true);
        submit_all(topics);
        topics->stage = STAGE_FINISHED;
        monitor_notify(&topics->monitor);
    }
    monitor_leave(&topics->monitor);
    if (stage == STAGE_READING)
        tend_partitions(topics);
    commit_checkpoints(topics);
    series_add(metric_series(&ticks_metric), 1);
    if (stage == STAGE_STOPPING)
        event_base_loopbreak(topics->base);
    timer_fire_within(topics->tick, stage == STAGE_READING ? idle_tick_ms(topics) : EAGER_TICK_MS);
}

static void free_topics(struct write_topics *topics)
{
    mysql_connection_interrupt(topics->start_notes.connection);
    mysql_connection_interrupt(topics->member_notes.connection);
    first_start_free(topics->first_start);
    mysql_connection_free(topics->start_notes.connection);
    query_runner_free(topics->queries);
    query_runner_free(topics->first_messages);
    g_clear_pointer(&topics->starts, offset_query_free);
    g_clear_pointer(&topics->ends, offset_query_free);
    kafka_reader_free(g_steal_pointer(&topics->reader));
    kafka_group_free(topics->group, topics->deadline_ms);
    mysql_connection_free(topics->member_notes.connection);
    kafka_lags_free(topics->lags);
    timer_free(topics->tick);
    timer_free(topics->submit_timer);
    timer_free(topics->room_timer);
    event_base_free(topics->base);
    g_hash_table_destroy(topics->partitions);
    monitor_destroy(&topics->monitor);
    g_free(topics->group_id);
    g_free(topics);
}

static void *run(void *object)
{
    event_base_dispatch(((struct write_topics *)object)->base);
    return NULL;
}

static bool connect_to_kafka(struct write_topics *topics, const struct kafka_settings *kafka,
                             struct error *error)
{
    static const struct kafka_reader_events reader_events = {on_messages,   on_end,     on_stopped,
                                                             on_round_done, on_checked, on_witnessed};
    static const struct kafka_group_events group_events = {on_assigned, on_revoked, NULL};
    const struct kafka_group_options options = {.part = WRITE_BEHIND_PART,
                                                .id = topics->group_id,
                                                .topics = topics->shared->settings->topics,
                                                .alone = topics->shared->mode == WRITE_MODE_DRY_RUN,
                                                .store = notes_member_store(&topics->member_notes)};
    topics->reader = kafka_reader_new(kafka, topics->group_id, topics->base, &reader_events, topics, error);
    if (topics->reader)
        topics->group = kafka_group_new(kafka, &options, topics->base, &group_events, topics, error);
    if (!topics->group)
        return false;
    rd_kafka_t *client = kafka_group_client(topics->group);
    topics->lags = kafka_lags_new(WRITE_BEHIND_PART, kafka, topics->reader);
    topics->starts = offset_query_new(topics->base, client, on_starts_found, topics);
    topics->ends = offset_query_new(topics->base, client, on_ends_found, topics);
    topics->first_start = first_start_new(
        &(struct first_start_options){WRITE_BEHIND_PART, kafka, topics->group_id, client,
                                      topics->shared->settings->start, notes_store(&topics->start_notes)},
        topics->base, options.topics);
    topics->queries = query_runner_new(topics->base, topics->group_id, topics->shared, on_answer, topics);
    topics->first_messages =
        query_runner_new(topics->base, topics->group_id, topics->shared, on_answer, topics);
    return true;
}

static void *start(const struct configuration *configuration, struct write_state *shared, struct error *error)
{
    struct event_base *base = loop_new(error);
    if (!base)
        return NULL;
    struct write_topics *topics = g_new0(struct write_topics, 1);
    topics->shared = shared;
    topics->start_notes = (struct notes){mysql_connection_new(shared->mysql), NOTES_OF_STARTS,
                                         shared->mode == WRITE_MODE_DRY_RUN};
    topics->member_notes = (struct notes){mysql_connection_new(shared->mysql), NOTES_OF_MEMBERS, false};
    monitor_init(&topics->monitor);
    topics->group_id = g_strconcat(configuration->kafka->group, WRITE_BEHIND_GROUP_SUFFIX, NULL);
    topics->base = base;
    topics->partitions = string_table_new(g_free);
    topics->tick = timer_new(topics->base, on_tick, topics);
    topics->submit_timer = timer_new(topics->base, submit_all, topics);
    topics->room_timer = timer_new(topics->base, watch_room, topics);
    if (!connect_to_kafka(topics, configuration->kafka, error)) {
        free_topics(topics);
        return NULL;
    }
    timer_fire_within(topics->tick, 0);
    thread_start(&topics->thread, "write-topics", run, topics);
    return topics;
}

static bool is_ready(void *reader)
{
    const struct write_topics *topics = reader;
    return topics->is_ready && kafka_group_is_ready(topics->group);
}

static bool is_complete(void *reader)
{
    return kafka_group_is_complete(((const struct write_topics *)reader)->group);
}

static void finish_reading(void *reader, int64_t deadline_ms)
{
    struct write_topics *topics = reader;
    MONITOR_HOLD(&topics->monitor);
    topics->stage = STAGE_FINISHING;
    while (topics->stage == STAGE_FINISHING && clock_monotonic_ms() < deadline_ms)
        monitor_wait(&topics->monitor, deadline_ms);
}

static void stop(void *reader, int64_t deadline_ms)
{
    struct write_topics *topics = reader;
    monitor_enter(&topics->monitor);
    topics->stage = STAGE_STOPPING;
    topics->deadline_ms = deadline_ms;
    monitor_leave(&topics->monitor);
    thread_join(&topics->thread);
    free_topics(topics);
}

const struct reader_kind topics_reader = {start, is_ready, is_complete, finish_reading, stop};
