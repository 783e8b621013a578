#include "worker/sources/kafka/partitions.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>

#include "common/backlog.h"
#include "common/clock.h"
#include "common/config/setting.h"
#include "common/health.h"
#include "common/json/output.h"
#include "common/kafka/group.h"
#include "common/kafka/hole_watch.h"
#include "common/kafka/lag.h"
#include "common/kafka/query.h"
#include "common/metrics.h"
#include "common/problems.h"
#include "common/timer.h"
#include "worker/engine/gap.h"
#include "worker/rules/topics.h"
#include "worker/sources/kafka/marker_cleanup.h"
#include "worker/sources/kafka/recovery.h"
#include "worker/sources/kafka/stores.h"
#include "worker/sources/kafka/tokens.h"

METRIC(lag_metric, METRIC_GAUGE, "invalidate_lag_messages",
       "Messages in the partition whose two deletes are not both done. NaN if that can't be measured.",
       "topic", "partition");
METRIC(restarts_metric, METRIC_COUNTER, "invalidate_partition_restarts_total",
       "Times that a partition was read again from an earlier place, because it was cut short or its topic "
       "re-created.");

enum { TICK_MS = 100, SURVEY_INTERVAL_MS = 2000, SURVEY_RETRY_MS = 250, WATCH_INTERVAL_MS = 1000 };

struct change_partition {
    char *topic;
    int32_t number;
    struct offset_tracker *tracker; /* NULL until its start is known */
    struct recovery recovery;
    struct log_position checked; /* what the tracker's token stands for */
    struct resume_token committed;
    const struct kafka_lag *extent;
    struct watched_partition watched;
    struct pending_range *doubt; /* keeps the commit before holes that compaction may have made */
    int64_t sweep_offset;        /* where the latest gap was taken, which can lie well after its holes */
    int64_t rewound_from; /* what lies below it was read once, or is covered by the sweep for that rewind */
    struct backlog unread;
    struct mixed_rules noted_spell; /* the last that the tracker's log was told of */
    struct redo_job *rules_redo;
    int64_t behind_since_ms; /* by the wall clock, since when it has had unread messages; else 0 */
    struct series *lag;
};

struct partitions {
    struct engine_source *source;
    const char *group_name;
    struct engine *engine;
    const struct invalidate_settings *settings; /* as at the start */
    struct arena arena;
    struct start_store start_store;
    struct first_start *first_start;
    struct kafka_group *group;
    struct kafka_reader *reader;
    struct offset_query *offsets;
    int64_t surveyed_ms; /* monotonic: when its latest round began */
    struct kafka_lags *lags;
    struct hole_watch *hole_watch;
    struct marker_cleanup *cleanup; /* NULL in a dry run */
    GPtrArray *all;
    atomic_bool has_started; /* every partition of the first assignment has its place */
    struct timer *tick;
    struct timer *survey;
    struct timer *watch;
};

static void end_doubt(struct partitions *partitions, struct change_partition *partition)
{
    hole_watch_forget(partitions->hole_watch, &partition->watched);
    g_clear_pointer(&partition->doubt, pending_range_release);
}

/* The sweep also covers whatever compaction has removed from the rest of the backlog. */
static void take_gap(struct partitions *partitions, struct change_partition *partition, int64_t next_offset)
{
    if (partition->doubt)
        partition->sweep_offset = partition->tracker->position;
    dispatcher_take_gap(partitions->engine->dispatcher, partition->tracker, next_offset);
    holes_excuse(&partition->watched.holes, partition->extent->readable_end);
    end_doubt(partitions, partition);
}

static void close_tracker(struct partitions *partitions, struct change_partition *partition)
{
    if (!partition->tracker)
        return;
    kafka_reader_stop(partitions->reader, partition->topic, partition->number);
    end_doubt(partitions, partition);
    partition->watched.holes = (struct holes){0};
    partition->sweep_offset = 0;
    g_clear_pointer(&partition->rules_redo, redo_cancel);
    partition->noted_spell = (struct mixed_rules){0};
    if (partitions->source->markers)
        marker_keeper_forget(partitions->source->markers, partition->tracker);
    g_clear_pointer(&partition->tracker, offset_tracker_abandon);
}

static void name_markers(struct partitions *partitions)
{
    g_autofree char *cluster_id = kafka_cluster_id(kafka_group_client(partitions->group));
    marker_keeper_name(partitions->source->markers, partitions->group_name, cluster_id);
}

static void reach(struct change_partition *partition, struct log_position position)
{
    partition->checked = position;
    offset_tracker_reach(partition->tracker, kafka_token_of(position));
}

static void read_from(struct partitions *partitions, struct change_partition *partition,
                      struct log_position position)
{
    reach(partition, position);
    kafka_reader_start(partitions->reader, partition->topic, partition->number, position, partition);
    kafka_reader_set_witness(partitions->reader, partition->topic, partition->number,
                             kafka_position_of(&partition->tracker->log.witness));
}

static void open_tracker(struct partitions *partitions, struct change_partition *partition,
                         const struct offset_tracker *model)
{
    struct offset_tracker *tracker =
        offset_tracker_new(partition->topic, partition->number, model->token.offset);
    tracker->token = model->token;
    tracker->origin = model->origin;
    tracker->log = model->log;
    tracker->rewound_to = model->rewound_to;
    progress_log_note(&tracker->log, &tracker->token, clock_wall_ms());
    partition->tracker = tracker;
    if (partitions->source->markers) {
        name_markers(partitions);
        marker_keeper_track(partitions->source->markers, tracker);
    }
    if (tracker->log.owes_sweep)
        dispatcher_take_gap(partitions->engine->dispatcher, tracker, tracker->position);
    holes_excuse(&partition->watched.holes, partition->rewound_from);
    read_from(partitions, partition, kafka_position_of(&tracker->token));
}

static void carry_out(struct partitions *partitions, struct change_partition *partition,
                      enum recovery_action action, const struct offset_tracker *model)
{
    close_tracker(partitions, partition);
    if (action == RECOVERY_RESUME)
        partition->committed = model->token;
    if (action == RECOVERY_LOCATE)
        timer_fire_within(partitions->survey, 0);
    else if (action != RECOVERY_WAIT)
        open_tracker(partitions, partition, model);
}

static void begin(struct partitions *partitions, struct change_partition *partition,
                  const struct kafka_offsets *offsets, bool is_group_new)
{
    const struct log_position oldest = log_position_of_oldest(offsets->oldest), *start = NULL;
    if (first_start_is_settled(partitions->first_start)) {
        start = first_start_find(partitions->first_start, partition->topic, partition->number);
        start = start ? start : &oldest;
    }
    struct offset_tracker model;
    carry_out(partitions, partition, recovery_on_offsets(&partition->recovery, offsets, start, &model),
              &model);
    /* What compaction removed before a first start was never meant to be read. */
    if (partition->tracker && offsets->committed == KAFKA_NO_COMMIT && (is_group_new || start != &oldest))
        holes_excuse(&partition->watched.holes, offsets->end);
}

static void on_offsets(void *context, const struct kafka_offsets *all, size_t count)
{
    struct partitions *partitions = context;
    kafka_lags_update(partitions->lags, all, count);
    bool is_group_new = true;
    for (const struct kafka_offsets *offsets = all; offsets < all + count; offsets++)
        is_group_new &= !offsets->is_answered || !(offsets->questions & KAFKA_ASK_COMMIT) ||
                        offsets->committed == KAFKA_NO_COMMIT;
    for (const struct kafka_offsets *offsets = all; offsets < all + count; offsets++) {
        struct change_partition *partition = offsets->subject;
        if (offsets->is_answered && !partition->tracker && offsets->questions & KAFKA_ASK_OLDEST)
            begin(partitions, partition, offsets, is_group_new);
        if (offsets->is_answered && partition->tracker)
            holes_note_end(&partition->watched.holes, offsets->end, partitions->surveyed_ms);
    }
    bool is_any_stopped = false;
    for (unsigned i = 0; i < partitions->all->len; i++)
        is_any_stopped |= !((struct change_partition *)partitions->all->pdata[i])->tracker;
    if (!partitions->has_started)
        timer_fire_within(partitions->tick, 0);
    timer_fire_within(partitions->survey,
                      is_any_stopped ? SURVEY_RETRY_MS : MIN(SURVEY_INTERVAL_MS, kafka_lags_interval_ms()));
}

/* Finds where new partitions start, and how far the others go. */
static void survey(void *context)
{
    struct partitions *partitions = context;
    if (offset_query_is_busy(partitions->offsets))
        return;
    for (unsigned i = 0; i < partitions->all->len; i++) {
        struct change_partition *partition = partitions->all->pdata[i];
        unsigned start = partition->tracker ? 0
                                            : KAFKA_ASK_COMMIT | KAFKA_ASK_OLDEST |
                                                  (partition->recovery.newest_ms > 0 ? KAFKA_ASK_SINCE : 0);
        offset_query_add(partitions->offsets,
                         (struct kafka_offsets){.subject = partition,
                                                .topic = partition->topic,
                                                .partition = partition->number,
                                                .questions = KAFKA_ASK_END | start,
                                                .since_ms = partition->recovery.newest_ms + 1});
    }
    partitions->surveyed_ms = clock_monotonic_ms();
    offset_query_start(partitions->offsets);
}

static void note_holes(struct partitions *partitions, struct change_partition *partition,
                       const struct log_record *records, size_t count, int64_t next_offset)
{
    struct offset_tracker *tracker = partition->tracker;
    if (!hole_watch_note(partitions->hole_watch, &partition->watched, tracker->position, records, count,
                         next_offset))
        return;
    partition->doubt = offset_tracker_open_range(tracker, tracker->position, 0);
    partition->doubt->is_paced = true;
}

/* A row's last event lacks its earlier values, so it doesn't make up for those that were removed. */
static void on_holes_settled(void *context, void *subject, const struct holes *removed)
{
    struct partitions *partitions = context;
    struct change_partition *partition = subject;
    struct offset_tracker *tracker = partition->tracker;
    if (!removed || g_str_has_prefix(tracker->topic, HEARTBEAT_TOPIC_PREFIX) ||
        dispatcher_is_of_other_table(partitions->engine->dispatcher, tracker->topic, tracker->log.contents)) {
        end_doubt(partitions, partition);
        return;
    }
    gap_report_compacted(tracker->topic, tracker->partition, removed->from, removed->until, removed->size,
                         "which were never read");
    take_gap(partitions, partition, tracker->position);
}

static size_t on_messages(void *context, void *cursor, const struct log_record *records, size_t count)
{
    struct partitions *partitions = context;
    struct change_partition *partition = cursor;
    note_holes(partitions, partition, records, count, records[count - 1].offset + 1);
    size_t taken = dispatcher_take(partitions->engine->dispatcher, partition->tracker, records, count, NULL);
    reach(partition, log_position_after(&records[taken - 1]));
    partition->behind_since_ms = 0;
    return taken;
}

static void on_end(void *context, void *cursor, int64_t next_offset)
{
    struct change_partition *partition = cursor;
    note_holes(context, partition, NULL, 0, next_offset);
    log_position_pass(&partition->checked, next_offset);
    reach(partition, partition->checked);
}

static void on_checked(void *context, void *cursor, struct log_position position)
{
    (void)context;
    struct change_partition *partition = cursor;
    reach(partition, position);
    recovery_on_checked(&partition->recovery);
    holes_forget_ends(&partition->watched.holes);
}

static void on_witnessed(void *context, void *cursor, struct log_position witness)
{
    (void)context;
    struct progress_log *log = &((struct change_partition *)cursor)->tracker->log;
    log->has_news |= *log->witness.proof && log->witness.offset != witness.offset;
    log->witness = kafka_token_of(witness);
}

static void on_stopped(void *context, void *cursor, const struct log_stop *stop)
{
    struct partitions *partitions = context;
    struct change_partition *partition = cursor;
    bool was_reading = partition->recovery.state == RECOVERY_READING;
    struct offset_tracker model;
    enum recovery_action action = recovery_on_stop(&partition->recovery, partition->tracker, stop, &model);
    if (action == RECOVERY_PASS_GAP) {
        gap_report(partition->topic, partition->number, stop->offset, stop->next_offset, stop->reason,
                   "which were never read");
        take_gap(partitions, partition, stop->next_offset);
        read_from(partitions, partition,
                  stop->cause == LOG_STOP_REMOVED ? log_position_of_oldest(stop->next_offset)
                                                  : (struct log_position){.offset = stop->next_offset});
        return;
    }
    if (was_reading) {
        partition->rewound_from = partition->tracker->position;
        log_warning("invalidate: %s partition %d was re-created or cut short before offset %" PRId64
                    "; reading it again from the last place that is unchanged",
                    partition->topic, partition->number, partition->tracker->position);
        series_add(metric_series(&restarts_metric), 1);
    }
    carry_out(partitions, partition, action, &model);
}

static void on_round_done(void *context)
{
    struct partitions *partitions = context;
    dispatcher_flush(partitions->engine->dispatcher);
    timer_fire_within(partitions->tick, TICK_MS);
}

static void *on_assigned(void *context, const char *topic, int32_t number)
{
    struct partitions *partitions = context;
    /* A pattern may cover it, and each letter would then make another. */
    if (strcmp(topic, partitions->source->letters->place) == 0)
        return NULL;
    char label[16];
    g_snprintf(label, sizeof label, "%d", number);
    struct change_partition *partition = g_new(struct change_partition, 1);
    *partition = (struct change_partition){.topic = g_strdup(topic),
                                           .number = number,
                                           .committed.offset = KAFKA_NO_COMMIT,
                                           .extent = kafka_lags_get(partitions->lags, topic, number),
                                           .lag = metric_series(&lag_metric, topic, label)};
    partition->watched =
        (struct watched_partition){.subject = partition, .topic = partition->topic, .number = number};
    series_set(partition->lag, NAN);
    g_ptr_array_add(partitions->all, partition);
    if (partitions->cleanup)
        marker_cleanup_note_topic(partitions->cleanup, topic, false);
    return partition;
}

static void on_revoked(void *context, void *state)
{
    struct partitions *partitions = context;
    struct change_partition *partition = state;
    if (partitions->cleanup &&
        (!partition->tracker || partition->extent->end > partition->tracker->position ||
         clock_monotonic_ms() - partition->extent->known_ms > problem_patience_ms()))
        marker_cleanup_note_topic(partitions->cleanup, partition->topic, true);
    close_tracker(partitions, partition);
    if (partitions->offsets)
        offset_query_forget(partitions->offsets, partition);
    g_ptr_array_remove(partitions->all, partition);
    kafka_lags_remove(partitions->lags, partition->topic, partition->number);
    char label[16];
    g_snprintf(label, sizeof label, "%d", partition->number);
    metric_forget(&lag_metric, partition->topic, label);
    g_free(partition->topic);
    g_free(partition);
}

static void on_rebalanced(void *context)
{
    struct partitions *partitions = context;
    timer_fire_within(partitions->survey, 0);
    dispatcher_distrust_columns(partitions->engine->dispatcher);
    if (partitions->cleanup) {
        name_markers(partitions);
        marker_cleanup_request(partitions->cleanup);
    }
}

/* These figures are NaN where they are unknown. */
static double lag_of(const struct change_partition *partition)
{
    const struct offset_tracker *tracker = partition->tracker;
    return tracker && partition->extent->is_known
               ? (double)(MAX(partition->extent->end, tracker->position) - offset_tracker_done(tracker))
               : NAN;
}

static double oldest_seconds_of(const struct change_partition *partition)
{
    const struct pending_range *oldest =
        partition->tracker ? offset_tracker_oldest_unpaced_range(partition->tracker) : NULL;
    if (!oldest && isnan(lag_of(partition)))
        return NAN;
    int64_t since_ms = oldest ? oldest->timestamp_ms : partition->behind_since_ms;
    if (since_ms <= 0)
        return oldest ? NAN : 0;
    return (double)MAX(clock_wall_ms() - since_ms, 0) / 1000;
}

struct totals {
    double lag, oldest_seconds;
};

static struct totals add_up(const struct partitions *partitions)
{
    struct totals totals =
        kafka_group_is_complete(partitions->group) ? (struct totals){0} : (struct totals){NAN, NAN};
    for (unsigned i = 0; i < partitions->all->len; i++) {
        double seconds = oldest_seconds_of(partitions->all->pdata[i]);
        totals.lag += lag_of(partitions->all->pdata[i]);
        if (isnan(seconds) || seconds > totals.oldest_seconds)
            totals.oldest_seconds = seconds;
    }
    return totals;
}

/* Messages that can't be had are left to lag.h. */
static void watch_overdue(void *context)
{
    struct partitions *partitions = context;
    int64_t now_ms = clock_monotonic_ms(), limit_ms = problem_patience_ms();
    const struct change_partition *first = NULL;
    bool are_all_unread = true;
    unsigned count = 0;
    for (unsigned i = 0; i < partitions->all->len; i++) {
        struct change_partition *partition = partitions->all->pdata[i];
        struct offset_tracker *tracker = partition->tracker;
        if (!partition->extent->is_known)
            partition->unread.count = 0;
        bool is_slow = tracker && offset_tracker_overdue_ms(tracker, now_ms) >= limit_ms;
        bool is_unread = backlog_age_ms(&partition->unread, tracker ? tracker->position : 0,
                                        partition->extent->readable_end, now_ms, limit_ms) >= limit_ms;
        are_all_unread &= !is_slow;
        if ((is_slow || is_unread) && count++ == 0)
            first = partition;
    }
    timer_fire_within(partitions->watch, WATCH_INTERVAL_MS);
    if (!first) {
        problem_clear("deletes_overdue", "invalidate");
        return;
    }
    struct error cause;
    if (first->tracker)
        engine_explain_overdue(partitions->engine, SOURCE_OF_KAFKA, partitions->settings, are_all_unread,
                               &cause);
    else if (!health_find_down("invalidate", "redis", &cause))
        error_write(&cause, "start_from can't be applied yet, and the log says why");
    problem_raise("deletes_overdue", "invalidate",
                  "invalidate: deletes are overdue in %u of its partitions, such as %s partition %d: %s",
                  count, first->topic, first->number, cause.message);
}

static void commit(struct partitions *partitions, struct change_partition *partition)
{
    if (!partition->tracker)
        return;
    struct progress_log *log = &partition->tracker->log;
    const struct resume_token *done = offset_tracker_done_token(partition->tracker);
    const struct pending_range *oldest = offset_tracker_oldest_range(partition->tracker);
    int64_t now_ms = clock_wall_ms();
    progress_log_note(log, done, now_ms);
    progress_log_note_owed_sweep(log, oldest &&
                                          (oldest->is_gap || oldest->first_offset < partition->sweep_offset));
    if (done->offset == partition->committed.offset && strcmp(done->proof, partition->committed.proof) == 0 &&
        !log->has_news)
        return;
    log->has_news = false;
    partition->committed = *done;
    g_autoptr(GString) metadata = g_string_new(NULL);
    progress_log_format(log, done, now_ms, metadata);
    kafka_group_commit(partitions->group, partition->topic, partition->number, done->offset, metadata->str);
}

static void on_rules_redone(void *context, int64_t offsets)
{
    (void)offsets;
    struct change_partition *partition = context;
    partition->rules_redo = NULL;
    progress_log_note_rules_redone(&partition->tracker->log, clock_wall_ms());
}

/* While the members had different rules, some changes met only the old ones. The commits say so until those
 * are redone, so that any later owner does it. */
static void redo_mixed_rules(struct partitions *partitions, struct change_partition *partition,
                             struct mixed_rules mixed)
{
    struct offset_tracker *tracker = partition->tracker;
    if (!tracker)
        return;
    if (mixed.since_ms > 0 && (mixed.since_ms != partition->noted_spell.since_ms ||
                               mixed.until_ms != partition->noted_spell.until_ms)) {
        partition->noted_spell = mixed;
        g_clear_pointer(&partition->rules_redo, redo_cancel);
        progress_log_note_mixed_rules(&tracker->log, mixed.since_ms);
    }
    int64_t from, since_ms = tracker->log.mixed_rules_ms;
    if (since_ms <= 0 || !mixed.are_alike || partition->rules_redo)
        return;
    tracker->log.is_redoing_rules = true;
    bool is_bounded = progress_log_find(&tracker->log, since_ms, &from);
    partition->rules_redo = redo_start(
        partitions->source->redo, &(struct redo_request){.topic = tracker->topic,
                                                         .partition = tracker->partition,
                                                         .from = from,
                                                         .since_ms = is_bounded ? REDO_NO_TIME : since_ms,
                                                         .floor = tracker->origin,
                                                         .until = tracker->position,
                                                         .done = on_rules_redone,
                                                         .context = partition});
}

static void tick(void *context)
{
    struct partitions *partitions = context;
    const struct members *members = kafka_group_members(partitions->group);
    bool are_all_placed =
        kafka_group_is_ready(partitions->group) && first_start_is_settled(partitions->first_start);
    for (unsigned i = 0; i < partitions->all->len; i++) {
        struct change_partition *partition = partitions->all->pdata[i];
        if (members)
            redo_mixed_rules(partitions, partition, members_mixed_rules(members));
        commit(partitions, partition);
        if (!partition->tracker || partition->tracker->position >= partition->extent->end)
            partition->behind_since_ms = 0;
        else if (partition->behind_since_ms == 0)
            partition->behind_since_ms = clock_wall_ms();
        series_set(partition->lag, lag_of(partition));
        are_all_placed &= partition->tracker != NULL;
    }
    if (are_all_placed)
        partitions->has_started = true;
    engine_note_tick(partitions->engine, SOURCE_OF_KAFKA, add_up(partitions).oldest_seconds);
    timer_fire_within(partitions->tick, kafka_group_idle_tick_ms(partitions->all->len));
}

static const char *state_of(const struct change_partition *partition)
{
    if (partition->extent->trouble)
        return "unreadable";
    if (partition->extent->is_blocked)
        return "blocked";
    return partition->recovery.state == RECOVERY_READING ? "reading" : "locating";
}

void partitions_describe(const struct partitions *partitions, cJSON *status)
{
    const struct totals totals = add_up(partitions);
    cJSON_AddNumberToObject(status, "lag", totals.lag);
    cJSON_AddNumberToObject(status, "oldest_pending_seconds", totals.oldest_seconds);
    cJSON *list = cJSON_AddArrayToObject(status, "partitions");
    for (unsigned i = 0; i < partitions->all->len; i++) {
        const struct change_partition *partition = partitions->all->pdata[i];
        cJSON *entry = json_append_object(list);
        cJSON_AddStringToObject(entry, "topic", partition->topic);
        cJSON_AddNumberToObject(entry, "partition", partition->number);
        cJSON_AddStringToObject(entry, "state", state_of(partition));
        cJSON_AddNumberToObject(entry, "lag", lag_of(partition));
        cJSON_AddNumberToObject(entry, "oldest_pending_seconds", oldest_seconds_of(partition));
        if (partition->extent->trouble)
            cJSON_AddStringToObject(entry, "error", partition->extent->trouble);
    }
}

bool partitions_are_ready(const struct partitions *partitions)
{
    return partitions->has_started && kafka_group_is_ready(partitions->group);
}

static uint64_t fingerprint_rules(const struct configuration *configuration)
{
    return setting_section_fingerprint(&rule_settings_section, &invalidate_settings_of(configuration)->rules);
}

void partitions_reload(struct partitions *partitions, const struct configuration *configuration)
{
    struct string_list topics = invalidate_settings_of(configuration)->topics;
    first_start_set_topics(partitions->first_start, topics);
    kafka_group_set_topics(partitions->group, topics);
    if (kafka_group_members(partitions->group))
        members_set_rules(kafka_group_members(partitions->group), fingerprint_rules(configuration));
}

static void hold(void *reader, bool is_held)
{
    kafka_reader_hold(reader, is_held);
}

rd_kafka_t *partitions_client(const struct partitions *partitions)
{
    return kafka_group_client(partitions->group);
}

struct partitions *partitions_new(struct event_base *base, const struct configuration *configuration,
                                  struct engine *engine, struct error *error)
{
    static const struct kafka_group_events group_events = {on_assigned, on_revoked, on_rebalanced};
    static const struct kafka_reader_events reader_events = {on_messages,   on_end,     on_stopped,
                                                             on_round_done, on_checked, on_witnessed};
    const struct invalidate_settings *settings = invalidate_settings_of(configuration);
    struct partitions *partitions = g_new(struct partitions, 1);
    bool dry_run = engine->mode == ENGINE_DRY_RUN;
    *partitions = (struct partitions){
        .group_name = configuration->kafka->group, .engine = engine, .settings = settings};
    const struct kafka_group_options options = {"invalidate",
                                                invalidate_group_id(configuration, &partitions->arena),
                                                settings->topics,
                                                dry_run,
                                                member_store_in_redis(configuration),
                                                fingerprint_rules(configuration)};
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
    rd_kafka_t *client = kafka_group_client(partitions->group);
    partitions->offsets = offset_query_new(base, client, on_offsets, partitions);
    partitions->start_store = (struct start_store){configuration, client, dry_run};
    partitions->first_start = first_start_new(
        &(struct first_start_options){options.part, configuration->kafka, options.id, client, settings->start,
                                      start_store_interface(&partitions->start_store)},
        base, settings->topics);
    partitions->all = g_ptr_array_new();
    partitions->lags = kafka_lags_new(options.part, configuration->kafka, partitions->reader);
    partitions->hole_watch =
        hole_watch_new(configuration->kafka, options.id, base, on_holes_settled, partitions);
    partitions->watch = timer_new(base, watch_overdue, partitions);
    partitions->tick = timer_new(base, tick, partitions);
    partitions->survey = timer_new(base, survey, partitions);
    struct engine_source *source = partitions->source = engine_add_source(
        engine, configuration, SOURCE_OF_KAFKA, kafka_redo_reader_new(base, configuration, client),
        kafka_dead_letters_new(base, configuration));
    source->hold = hold;
    source->context = partitions->reader;
    engine_regulate(engine);
    partitions->cleanup =
        source->markers ? marker_cleanup_new(base, client, source->markers, engine->dispatcher) : NULL;
    timer_fire_within(partitions->tick, 0);
    timer_fire_within(partitions->watch, WATCH_INTERVAL_MS);
    return partitions;
}

void partitions_stop(struct partitions *partitions)
{
    for (unsigned i = 0; i < partitions->all->len; i++) {
        commit(partitions, partitions->all->pdata[i]);
        close_tracker(partitions, partitions->all->pdata[i]);
    }
    g_clear_pointer(&partitions->cleanup, marker_cleanup_free);
}

void partitions_free(struct partitions *partitions, int64_t deadline_ms)
{
    first_start_free(partitions->first_start);
    g_clear_pointer(&partitions->offsets, offset_query_free);
    kafka_group_free(partitions->group, deadline_ms);
    hole_watch_free(partitions->hole_watch);
    kafka_reader_free(partitions->reader);
    timer_free(partitions->tick);
    timer_free(partitions->survey);
    timer_free(partitions->watch);
    kafka_lags_free(partitions->lags);
    g_ptr_array_free(partitions->all, TRUE);
    arena_free(&partitions->arena);
    g_free(partitions);
}
