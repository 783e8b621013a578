/* The thread that reads write_behind.topics: the group, and a partition.h reader for each partition in hand.
 */
#include <stdatomic.h>

#include "common/clock.h"
#include "common/kafka/group.h"
#include "common/kafka/query.h"
#include "common/loop.h"
#include "common/thread.h"
#include "common/timer.h"
#include "worker/write_behind/kafka/lookup.h"
#include "worker/write_behind/kafka/partition.h"
#include "worker/write_behind/reader.h"

enum {
    TICK_MS = 100,
    EAGER_TICK_MS = 5,
    SUBMIT_MS = 5,
    SUBMIT_AT_ONCE_MESSAGES = 256,
    LOOKUP_RETRY_MS = 100,
    LAG_INTERVAL_MS = 1000,
    IDLE_LAG_INTERVAL_MS = 15000,
};

enum stage { STAGE_READING, STAGE_FINISHING, STAGE_FINISHED, STAGE_STOPPING };

struct topics {
    struct ledger *ledger;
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
    GHashTable *trusts;     /* by topic; owns the names that partitions point to */
    struct timer *tick;
    struct timer *submit_timer;
    struct timer *room_timer;
    struct lookup starts, ends;
    size_t unsubmitted;
    int64_t started_ms; /* wall time */
    int64_t held_since_ms;
    int64_t ends_due_ms; /* brought forward by any sign of a backlog */
    bool has_finished;
};

#define EACH_PARTITION(topics, partition) \
    GHashTableIter iterator; \
    g_hash_table_iter_init(&iterator, (topics)->partitions); \
    for (struct partition * (partition); g_hash_table_iter_next(&iterator, NULL, (void **)&(partition));)

static void *on_assigned(void *context, const char *topic, int32_t number)
{
    struct topics *topics = context;
    if (!g_hash_table_contains(topics->trusts, topic))
        g_hash_table_insert(topics->trusts, g_strdup(topic), g_new0(struct topic_trust, 1));
    struct partition *partition = g_new(struct partition, 1);
    *partition = (struct partition){.reader = topics->reader, .number = number};
    g_hash_table_lookup_extended(topics->trusts, topic, (void **)&partition->topic,
                                 (void **)&partition->trust);
    g_autofree char *source = source_name_of_partition(topic, number);
    intake_open(&partition->intake, topics->ledger, source);
    char name[KAFKA_PARTITION_NAME_SIZE];
    g_hash_table_insert(topics->partitions, g_strdup(kafka_name_partition(name, topic, number)), partition);
    timer_fire_within(topics->tick, EAGER_TICK_MS);
    return partition;
}

static void on_revoked(void *context, void *state)
{
    struct topics *topics = context;
    struct partition *partition = state;
    if (topics->reader)
        kafka_reader_stop(topics->reader, partition->topic, partition->number);
    intake_close(&partition->intake);
    char name[KAFKA_PARTITION_NAME_SIZE];
    g_hash_table_remove(topics->partitions, kafka_name_partition(name, partition->topic, partition->number));
}

static size_t on_messages(void *context, void *partition, rd_kafka_message_t **messages, size_t count)
{
    ((struct topics *)context)->unsubmitted += count;
    partition_on_messages(partition, messages, count, clock_monotonic_ms());
    return count;
}

static void on_end(void *context, void *partition, int64_t next_offset)
{
    (void)context;
    partition_on_end(partition, next_offset);
}

static void on_out_of_range(void *context, void *partition)
{
    partition_on_out_of_range(partition);
    timer_fire_within(((struct topics *)context)->tick, EAGER_TICK_MS);
}

static void submit_all(void *context)
{
    struct topics *topics = context;
    topics->unsubmitted = 0;
    EACH_PARTITION (topics, partition)
        intake_submit(&partition->intake);
}

/* Looks often at first, since the usual wait is for one sync, and seldom in an outage. */
static void watch_room(void *context)
{
    struct topics *topics = context;
    bool has_room = wal_has_room(topics->ledger->wal);
    kafka_reader_hold(topics->reader, !has_room || topics->has_finished);
    int64_t now_ms = clock_monotonic_ms();
    if (has_room || topics->held_since_ms == 0)
        topics->held_since_ms = has_room ? 0 : now_ms;
    if (!has_room)
        timer_fire_within(topics->room_timer, CLAMP((now_ms - topics->held_since_ms) / 4, 1, TICK_MS));
}

static void on_round_done(void *context)
{
    struct topics *topics = context;
    topics->ends_due_ms = 0;
    if (topics->unsubmitted >= SUBMIT_AT_ONCE_MESSAGES)
        submit_all(topics);
    else if (topics->unsubmitted > 0)
        timer_fire_within(topics->submit_timer,
                          MIN(SUBMIT_MS, topics->ledger->settings->flush_interval_ms / 4));
    watch_room(topics);
}

static struct partition *find_partition(struct topics *topics, const rd_kafka_topic_partition_t *place)
{
    char name[KAFKA_PARTITION_NAME_SIZE];
    return g_hash_table_lookup(topics->partitions,
                               kafka_name_partition(name, place->topic, place->partition));
}

static bool needs_lookup(const struct partition *partition)
{
    return partition->phase == PARTITION_NEEDS_COMMITTED || partition->phase == PARTITION_NEEDS_START ||
           partition->phase == PARTITION_NEEDS_EARLIEST;
}

static void on_start_found(void *context, const rd_kafka_topic_partition_t *answer, uint64_t ticket)
{
    struct topics *topics = context;
    struct partition *partition = find_partition(topics, answer);
    if (partition && !topics->has_finished && needs_lookup(partition) && partition->phase == ticket)
        partition_on_answer(partition, answer);
    timer_fire_within(topics->tick, EAGER_TICK_MS);
}

static void on_end_found(void *context, const rd_kafka_topic_partition_t *answer, uint64_t ticket)
{
    (void)ticket;
    struct partition *partition = find_partition(context, answer);
    if (partition && partition->intake.head.known)
        intake_report_unread(&partition->intake, answer->offset - MAX(partition->next_offset,
                                                                      (int64_t)partition->intake.head.major));
}

/* A partition that is created later is noticed only after its first messages, which `latest` would skip. */
static int64_t start_time(const struct topics *topics)
{
    int64_t start = topics->ledger->settings->start;
    return start == KAFKA_START_LATEST && topics->is_ready ? topics->started_ms : start;
}

static void look_up_starts(struct topics *topics, bool wants_commits, int64_t now_ms)
{
    if (!lookup_is_free(&topics->starts, now_ms))
        return;
    EACH_PARTITION (topics, partition) {
        if (!needs_lookup(partition) || wants_commits != (partition->phase == PARTITION_NEEDS_COMMITTED))
            continue;
        int64_t time = partition->phase == PARTITION_NEEDS_START ? start_time(topics) : KAFKA_START_EARLIEST;
        lookup_add(&topics->starts, partition->topic, partition->number, time, partition->phase);
    }
    lookup_start(&topics->starts, wants_commits, wants_commits ? 0 : now_ms + LOOKUP_RETRY_MS);
}

static void look_up_ends(struct topics *topics, int64_t now_ms)
{
    if (!topics->is_ready || now_ms < topics->ends_due_ms || !lookup_is_free(&topics->ends, now_ms))
        return;
    topics->ends_due_ms = now_ms + IDLE_LAG_INTERVAL_MS;
    EACH_PARTITION (topics, partition)
        lookup_add(&topics->ends, partition->topic, partition->number, KAFKA_START_LATEST, 0);
    lookup_start(&topics->ends, false, now_ms + LAG_INTERVAL_MS);
}

static void commit_checkpoints(struct topics *topics)
{
    EACH_PARTITION (topics, partition) {
        int64_t offset = 0;
        char metadata[PARTITION_METADATA_SIZE];
        if (partition_commit_point(partition, &offset, metadata))
            kafka_group_commit(topics->group, partition->topic, partition->number, offset, metadata);
    }
}

static void tend_partitions(struct topics *topics)
{
    int64_t now_ms = clock_monotonic_ms();
    bool is_wal_full = wal_is_full(topics->ledger->wal);
    bool is_placed = true;
    EACH_PARTITION (topics, partition) {
        partition_tend(partition, is_wal_full, now_ms);
        if (partition->phase == PARTITION_WAITING)
            timer_fire_within(topics->tick, EAGER_TICK_MS);
        if (partition->phase != PARTITION_READING || topics->held_since_ms != 0)
            topics->ends_due_ms = 0;
        is_placed &= partition->phase != PARTITION_WAITING && !needs_lookup(partition);
    }
    /* With `latest`, what is produced before a partition has its place is skipped. */
    if (is_placed && kafka_group_is_ready(topics->group))
        topics->is_ready = true;
    look_up_starts(topics, true, now_ms);
    look_up_starts(topics, false, now_ms);
    look_up_ends(topics, now_ms);
}

static void on_tick(void *context)
{
    struct topics *topics = context;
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
    if (stage == STAGE_STOPPING)
        event_base_loopbreak(topics->base);
    timer_fire_within(topics->tick, stage == STAGE_READING ? TICK_MS : EAGER_TICK_MS);
}

static void free_topics(struct topics *topics)
{
    lookup_clear(&topics->starts);
    lookup_clear(&topics->ends);
    kafka_reader_free(g_steal_pointer(&topics->reader));
    kafka_group_free(topics->group, topics->deadline_ms);
    timer_free(topics->tick);
    timer_free(topics->submit_timer);
    timer_free(topics->room_timer);
    event_base_free(topics->base);
    g_hash_table_destroy(topics->partitions);
    g_hash_table_destroy(topics->trusts);
    monitor_destroy(&topics->monitor);
    g_free(topics->group_id);
    g_free(topics);
}

static void *run(void *object)
{
    event_base_dispatch(((struct topics *)object)->base);
    return NULL;
}

static bool connect_to_kafka(struct topics *topics, const struct kafka_settings *kafka, struct error *error)
{
    static const struct kafka_reader_events reader_events = {on_messages, on_end, on_out_of_range,
                                                             on_round_done};
    static const struct kafka_group_events group_events = {on_assigned, on_revoked, NULL};
    const struct kafka_group_options options = {.part = WRITE_BEHIND_PART,
                                                .id = topics->group_id,
                                                .topics = topics->ledger->settings->topics,
                                                .alone = topics->ledger->mode == LEDGER_DRY_RUN};
    topics->reader = kafka_reader_new(kafka, topics->group_id, topics->base, &reader_events, topics, error);
    if (topics->reader)
        topics->group = kafka_group_new(kafka, &options, topics->base, &group_events, topics, error);
    if (!topics->group)
        return false;
    rd_kafka_t *client = kafka_group_client(topics->group);
    topics->starts =
        (struct lookup){.base = topics->base, .client = client, .answer = on_start_found, .context = topics};
    topics->ends =
        (struct lookup){.base = topics->base, .client = client, .answer = on_end_found, .context = topics};
    return true;
}

static void *start(const struct configuration *configuration, struct ledger *ledger, struct error *error)
{
    struct event_base *base = loop_new(error);
    if (!base)
        return NULL;
    struct topics *topics = g_new0(struct topics, 1);
    topics->ledger = ledger;
    topics->started_ms = clock_wall_ms();
    monitor_init(&topics->monitor);
    topics->group_id = g_strconcat(configuration->kafka->group, WRITE_BEHIND_GROUP_SUFFIX, NULL);
    topics->base = base;
    topics->partitions = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    topics->trusts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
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
    const struct topics *topics = reader;
    return topics->is_ready && kafka_group_is_ready(topics->group);
}

static void finish_reading(void *reader, int64_t deadline_ms)
{
    struct topics *topics = reader;
    monitor_enter(&topics->monitor);
    topics->stage = STAGE_FINISHING;
    while (topics->stage == STAGE_FINISHING && clock_monotonic_ms() < deadline_ms)
        monitor_wait(&topics->monitor, deadline_ms);
    monitor_leave(&topics->monitor);
}

static void stop(void *reader, int64_t deadline_ms)
{
    struct topics *topics = reader;
    monitor_enter(&topics->monitor);
    topics->stage = STAGE_STOPPING;
    topics->deadline_ms = deadline_ms;
    monitor_leave(&topics->monitor);
    thread_join(&topics->thread);
    free_topics(topics);
}

static bool is_configured(const struct write_behind_settings *settings)
{
    return settings->topics.count > 0;
}

const struct reader_kind topics_reader = {is_configured, start, is_ready, finish_reading, stop};
