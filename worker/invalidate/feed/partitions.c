#include "worker/invalidate/feed/partitions.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "common/clock.h"
#include "common/kafka/group.h"
#include "common/kafka/reader.h"
#include "common/metrics.h"
#include "common/timer.h"
#include "worker/invalidate/feed/gap.h"
#include "worker/invalidate/feed/resumption.h"

METRIC(lag_metric, METRIC_GAUGE, "invalidate_lag_messages",
       "Messages in the partition whose two deletes are not both done.", "topic", "partition");
METRIC(oldest_metric, METRIC_GAUGE, "invalidate_oldest_pending_seconds",
       "The age of the oldest such message. It includes the delay before the second delete.");
METRIC(buffer_metric, METRIC_GAUGE, "invalidate_buffer_ratio",
       "How full `invalidate.buffer` is; at 1, reading stops.");
METRIC(restarts_metric, METRIC_COUNTER, "invalidate_partition_restarts_total",
       "Partitions read again from the start, because their topic was re-created or cut short.");

enum { TICK_MS = 100, SURVEY_INTERVAL_MS = 2000, SURVEY_RETRY_MS = 250 };

struct partition {
    char *topic;
    int32_t number;
    struct ledger *ledger; /* NULL until its start is known */
    bool is_refused;       /* the broker doesn't have the ledger's position */
    int64_t committed;
    int64_t high;
    int64_t behind_since_ms; /* by the wall clock, since when it has had unread messages; else 0 */
    struct series *lag;
    /* As they were when the survey under way began. */
    bool was_refused;
    struct witness next_witness;
};

struct partitions {
    struct pipeline *pipeline;
    struct arena arena;
    int64_t start; /* KAFKA_START_EARLIEST or a time */
    struct kafka_group *group;
    struct kafka_reader *reader;
    struct prober *prober;
    GPtrArray *all;
    atomic_bool has_started; /* every partition of the first assignment has its place */
    struct timer *tick;
    struct timer *survey;
};

static void close_ledger(struct partitions *partitions, struct partition *partition)
{
    if (!partition->ledger)
        return;
    kafka_reader_stop(partitions->reader, partition->topic, partition->number);
    if (partitions->pipeline->markers)
        markers_forget(partitions->pipeline->markers, partition->ledger);
    g_clear_pointer(&partition->ledger, ledger_abandon);
}

static void open_ledger(struct partitions *partitions, struct partition *partition, struct ledger model)
{
    close_ledger(partitions, partition);
    partition->ledger = ledger_new(partition->topic, partition->number, model.position);
    partition->ledger->origin = model.origin;
    partition->ledger->witness = model.witness;
    partition->ledger->newest_ms = model.newest_ms;
    if (partitions->pipeline->markers)
        markers_track(partitions->pipeline->markers, partition->ledger,
                      prober_cluster_id(partitions->prober));
}

/* Returns whether the reader must be moved. */
static bool resume(struct partitions *partitions, struct partition *partition, const struct probe *probe)
{
    struct ledger *ledger = partition->ledger;
    struct resumption resumption = resumption_at(probe, ledger->position, partition->was_refused);
    if (resumption.cause == RESUME_AFTER_GAP) {
        gap_report(partition->topic, partition->number, ledger->position, resumption.offset,
                   "which were never read");
        ledger_skip_to(ledger, resumption.offset);
    } else if (resumption.cause == RESUME_IN_NEW_TOPIC) {
        log_warning("invalidate: %s partition %d was re-created or cut short after offset %" PRId64
                    "; reading it from the start",
                    partition->topic, partition->number, ledger->position);
        series_add(metric_series(&restarts_metric), 1);
        /* Counting the present as read stops one message with an odd timestamp from causing this again. */
        open_ledger(partitions, partition,
                    (struct ledger){.position = resumption.offset,
                                    .origin = resumption.offset,
                                    .newest_ms = clock_wall_ms()});
    }
    return resumption.cause != RESUME_AS_ASKED;
}

static void begin(struct partitions *partitions, struct partition *partition, const struct probe *probe)
{
    partition->committed = probe->committed;
    if (probe->committed == PROBE_NO_COMMIT) {
        int64_t start = probe->since_ms == PROBE_NO_TIME ? probe->low : probe->at_since;
        open_ledger(partitions, partition, (struct ledger){.position = start, .origin = start});
        return;
    }
    open_ledger(partitions, partition,
                (struct ledger){.position = probe->committed,
                                .witness = probe->witness,
                                .newest_ms = probe->witness.timestamp_ms});
    resume(partitions, partition, probe);
}

static void apply_probe(struct partitions *partitions, struct partition *partition, const struct probe *probe)
{
    partition->high = probe->high;
    if (!partition->ledger) {
        begin(partitions, partition, probe);
    } else if (!(partition->was_refused || probe->is_recreated) || !resume(partitions, partition, probe)) {
        /* A commit's witness trails its offset, so only a newer message vouches for those between. */
        if (partition->next_witness.timestamp_ms > partition->ledger->witness.timestamp_ms)
            partition->ledger->witness = partition->next_witness;
        return;
    }
    partition->is_refused = false;
    kafka_reader_start(partitions->reader, partition->topic, partition->number, partition->ledger->position,
                       partition);
}

static void on_probes(void *context, const struct probe *probes, size_t count)
{
    struct partitions *partitions = context;
    for (size_t i = 0; i < count; i++) {
        if (probes[i].is_answered)
            apply_probe(partitions, probes[i].subject, &probes[i]);
    }
    bool is_any_stopped = false;
    for (unsigned i = 0; i < partitions->all->len; i++) {
        const struct partition *partition = partitions->all->pdata[i];
        is_any_stopped |= !partition->ledger || partition->is_refused;
    }
    if (!partitions->has_started)
        timer_fire_within(partitions->tick, 0);
    timer_fire_within(partitions->survey, is_any_stopped ? SURVEY_RETRY_MS : SURVEY_INTERVAL_MS);
}

/* Finds where new partitions start, and how far the others go. The witness that it checks is from the survey
 * before: one that included the latest messages could already be describing a re-created topic. */
static void survey(void *context)
{
    struct partitions *partitions = context;
    if (prober_is_busy(partitions->prober))
        return;
    for (unsigned i = 0; i < partitions->all->len; i++) {
        struct partition *partition = partitions->all->pdata[i];
        const struct ledger *ledger = partition->ledger;
        partition->was_refused = partition->is_refused;
        partition->next_witness =
            ledger ? (struct witness){ledger->position, ledger->newest_ms} : (struct witness){0};
        prober_add(partitions->prober,
                   (struct probe){.subject = partition,
                                  .topic = partition->topic,
                                  .partition = partition->number,
                                  .wants_commit = !ledger,
                                  .witness = ledger ? ledger->witness : (struct witness){0},
                                  .since_ms = ledger || partitions->start == KAFKA_START_EARLIEST
                                                  ? PROBE_NO_TIME
                                                  : partitions->start});
    }
    prober_start(partitions->prober);
}

static size_t on_messages(void *context, void *cursor, rd_kafka_message_t **messages, size_t count)
{
    struct partitions *partitions = context;
    struct partition *partition = cursor;
    struct ledger *ledger = partition->ledger;
    size_t taken = intake_take(partitions->pipeline->intake, ledger, messages, count, NULL);
    partition->behind_since_ms = 0;
    if (ledger->witness.position == 0 && ledger->newest_ms > 0)
        ledger->witness = (struct witness){ledger->position, ledger->newest_ms};
    return taken;
}

static void on_end(void *context, void *cursor, int64_t next_offset)
{
    (void)context;
    ledger_skip_to(((struct partition *)cursor)->ledger, next_offset);
}

static void on_out_of_range(void *context, void *cursor)
{
    ((struct partition *)cursor)->is_refused = true;
    timer_fire_within(((struct partitions *)context)->survey, 0);
}

static void on_round_done(void *context)
{
    intake_flush(((struct partitions *)context)->pipeline->intake);
}

static void *on_assigned(void *context, const char *topic, int32_t number)
{
    struct partitions *partitions = context;
    /* A pattern may cover it, and each letter would then make another. */
    if (strcmp(topic, dead_letters_topic(partitions->pipeline->dead_letters)) == 0)
        return NULL;
    char label[16];
    g_snprintf(label, sizeof label, "%d", number);
    struct partition *partition = g_new(struct partition, 1);
    *partition = (struct partition){
        .topic = g_strdup(topic), .number = number, .lag = metric_series(&lag_metric, topic, label)};
    g_ptr_array_add(partitions->all, partition);
    return partition;
}

static void on_revoked(void *context, void *state)
{
    struct partitions *partitions = context;
    struct partition *partition = state;
    close_ledger(partitions, partition);
    if (partitions->prober)
        prober_forget(partitions->prober, partition);
    g_ptr_array_remove(partitions->all, partition);
    series_hide(partition->lag);
    g_free(partition->topic);
    g_free(partition);
}

static void on_rebalanced(void *context)
{
    timer_fire_within(((struct partitions *)context)->survey, 0);
}

static int64_t lag_of(const struct partition *partition)
{
    const struct ledger *ledger = partition->ledger;
    return ledger ? MAX(partition->high, ledger->position) - ledger_done(ledger) : 0;
}

static double oldest_seconds_of(const struct partition *partition)
{
    const struct claim *oldest = partition->ledger ? ledger_oldest_claim(partition->ledger) : NULL;
    int64_t since_ms = oldest ? oldest->timestamp_ms : partition->behind_since_ms;
    return since_ms > 0 ? (double)MAX(clock_wall_ms() - since_ms, 0) / 1000 : 0;
}

static void commit(struct partitions *partitions, struct partition *partition)
{
    if (!partition->ledger || ledger_done(partition->ledger) == partition->committed)
        return;
    char metadata[WITNESS_TEXT_SIZE];
    witness_format(partition->ledger->witness, metadata);
    partition->committed = ledger_done(partition->ledger);
    kafka_group_commit(partitions->group, partition->topic, partition->number, partition->committed,
                       metadata);
}

static void tick(void *context)
{
    struct partitions *partitions = context;
    double oldest_seconds = 0;
    bool are_all_placed = kafka_group_is_ready(partitions->group);
    for (unsigned i = 0; i < partitions->all->len; i++) {
        struct partition *partition = partitions->all->pdata[i];
        commit(partitions, partition);
        if (!partition->ledger || partition->ledger->position >= partition->high)
            partition->behind_since_ms = 0;
        else if (partition->behind_since_ms == 0)
            partition->behind_since_ms = clock_wall_ms();
        series_set(partition->lag, (double)lag_of(partition));
        oldest_seconds = MAX(oldest_seconds, oldest_seconds_of(partition));
        are_all_placed &= partition->ledger != NULL;
    }
    if (are_all_placed)
        partitions->has_started = true;
    const struct budget *budget = &partitions->pipeline->budget;
    series_set(metric_series(&oldest_metric), oldest_seconds);
    series_set(metric_series(&buffer_metric), (double)budget->used / (double)budget->limit);
    timer_fire_within(partitions->tick, TICK_MS);
}

void partitions_describe(const struct partitions *partitions, cJSON *status)
{
    cJSON *list = cJSON_CreateArray();
    double lag = 0, oldest_seconds = 0;
    for (unsigned i = 0; i < partitions->all->len; i++) {
        const struct partition *partition = partitions->all->pdata[i];
        cJSON *entry = cJSON_CreateObject();
        cJSON_AddStringToObject(entry, "topic", partition->topic);
        cJSON_AddNumberToObject(entry, "partition", partition->number);
        cJSON_AddStringToObject(entry, "state",
                                partition->ledger && !partition->is_refused ? "reading" : "locating");
        cJSON_AddNumberToObject(entry, "lag", (double)lag_of(partition));
        cJSON_AddNumberToObject(entry, "oldest_pending_seconds", oldest_seconds_of(partition));
        cJSON_AddItemToArray(list, entry);
        lag += (double)lag_of(partition);
        oldest_seconds = MAX(oldest_seconds, oldest_seconds_of(partition));
    }
    cJSON_AddNumberToObject(status, "lag", lag);
    cJSON_AddNumberToObject(status, "oldest_pending_seconds", oldest_seconds);
    cJSON_AddItemToObject(status, "partitions", list);
}

bool partitions_are_ready(const struct partitions *partitions)
{
    return partitions->has_started && kafka_group_is_ready(partitions->group);
}

void partitions_reload(struct partitions *partitions, const struct configuration *configuration)
{
    kafka_group_set_topics(partitions->group, invalidate_settings_of(configuration)->topics);
}

struct partitions *partitions_new(struct event_base *base, const struct configuration *configuration,
                                  bool dry_run, struct pipeline *pipeline, struct error *error)
{
    static const struct kafka_group_events group_events = {on_assigned, on_revoked, on_rebalanced};
    static const struct kafka_reader_events reader_events = {on_messages, on_end, on_out_of_range,
                                                             on_round_done};
    const struct invalidate_settings *settings = invalidate_settings_of(configuration);
    struct partitions *partitions = g_new(struct partitions, 1);
    /* As a time, "latest" doesn't skip the first messages of a topic that appears later. */
    *partitions = (struct partitions){.pipeline = pipeline,
                                      .start = settings->start == KAFKA_START_LATEST ? clock_wall_ms()
                                                                                     : settings->start};
    const struct kafka_group_options options = {
        "invalidate", invalidate_group_id(configuration, &partitions->arena), settings->topics, dry_run};
    partitions->reader =
        kafka_reader_new(configuration->kafka, options.id, base, &reader_events, partitions, error);
    if (partitions->reader)
        partitions->group =
            kafka_group_new(configuration->kafka, &options, base, &group_events, partitions, error);
    if (!partitions->group) {
        kafka_reader_free(partitions->reader);
        arena_free(&partitions->arena);
        g_free(partitions);
        return NULL;
    }
    partitions->prober = prober_new(base, kafka_group_client(partitions->group), on_probes, partitions);
    partitions->all = g_ptr_array_new();
    partitions->tick = timer_new(base, tick, partitions);
    partitions->survey = timer_new(base, survey, partitions);
    pipeline_open(pipeline, base, configuration, dry_run ? PIPELINE_DRY_RUN : PIPELINE_LIVE,
                  kafka_group_client(partitions->group));
    pipeline->reader = partitions->reader;
    pipeline_regulate(pipeline);
    timer_fire_within(partitions->tick, 0);
    return partitions;
}

void partitions_free(struct partitions *partitions, int64_t deadline_ms)
{
    for (unsigned i = 0; i < partitions->all->len; i++) {
        commit(partitions, partitions->all->pdata[i]);
        close_ledger(partitions, partitions->all->pdata[i]);
    }
    pipeline_close(partitions->pipeline);
    g_clear_pointer(&partitions->prober, prober_free);
    kafka_group_free(partitions->group, deadline_ms);
    kafka_reader_free(partitions->reader);
    timer_free(partitions->tick);
    timer_free(partitions->survey);
    g_ptr_array_free(partitions->all, TRUE);
    arena_free(&partitions->arena);
    g_free(partitions);
}
