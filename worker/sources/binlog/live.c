#include "worker/sources/binlog/live.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>

#include "common/backlog.h"
#include "common/clock.h"
#include "common/health.h"
#include "common/metrics.h"
#include "common/problems.h"
#include "common/secret.h"
#include "worker/changes/binlog_record.h"
#include "worker/engine/gap.h"
#include "worker/rules/topics.h"
#include "worker/sources/binlog/election.h"
#include "worker/sources/binlog/stream.h"

METRIC(reading_metric, METRIC_GAUGE, "invalidate_binlog_reading",
       "1 while this instance reads the binlog, and 0 while it stands by or can't read.");
METRIC(unread_metric, METRIC_GAUGE, "invalidate_binlog_lag_bytes",
       "How much of the binlog has yet to be read. NaN if that can't be measured, and absent while standing "
       "by.");

#define PART_NAME "invalidate.binlog"

enum {
    TICK_MS = 100,
    /* Another server may have logged the same transactions a little earlier, by its own clock. */
    FAILOVER_MARGIN_MS = 60000,
    YIELD_AFTER_MS = 2000,
    SILENCE_MS = 10000, /* after this long without progress, the lag is unknown */
};

struct binlog_live {
    struct event_base *base;
    struct engine *engine;
    struct engine_source *source;
    struct redo_reader *redo_reader;
    const struct invalidate_settings *settings; /* as at the start */
    const struct configuration *latest;
    char *address;
    struct election *election;
    struct binlog_assignment assignment;
    struct timer *tick;
    atomic_bool is_ready;
    _Atomic int64_t reading_since_ms;
    atomic_bool misses_changes;

    struct binlog_stream *stream;   /* NULL while it stands by */
    struct offset_tracker *tracker; /* NULL until the stream has started */
    struct binlog_checkpoint saved; /* the last that was offered, or the one to start from */
    bool has_origin;                /* the stream starts afresh, and not where another has left off */
    int64_t gap_offset;             /* of the sweep that the checkpoint owes; or -1 */
    struct binlog_progress progress;
    int64_t progress_ms, behind_since_ms; /* monotonic */
    struct backlog unread;
    int64_t failing_since_ms; /* monotonic; 0 if all is well */
    bool is_stream_failing;
    int64_t next_yield_ms; /* monotonic */
    bool has_old_rules;    /* a reload has changed them, and the new ones have no assignment yet */
    struct error failure;
};

static void save(struct binlog_live *live)
{
    struct offset_tracker *tracker = live->tracker;
    if (!tracker || live->has_old_rules) /* the new rules go on from the last checkpoint */
        return;
    const struct resume_token *done = offset_tracker_done_token(tracker);
    const struct pending_range *oldest = offset_tracker_oldest_range(tracker);
    progress_log_note(&tracker->log, done, clock_wall_ms());
    /* In a backlog, a change that seems to be missing may be yet to come. */
    bool is_missing =
        live->misses_changes && (tracker->log.owes_sweep || live->progress.read_offset >= live->progress.end);
    progress_log_note_owed_sweep(
        &tracker->log, is_missing || (oldest && oldest->is_gap && oldest->start.offset <= live->gap_offset));
    if (done->offset == live->saved.done.offset && strcmp(done->proof, live->saved.done.proof) == 0 &&
        !tracker->log.has_news)
        return;
    live->saved.done = *done;
    live->saved.log = tracker->log;
    if (!oldest || !oldest->is_gap)
        live->saved.done_time_ms =
            oldest ? MIN(oldest->timestamp_ms, live->progress.time_ms) : live->progress.time_ms;
    tracker->log.has_news = false;
    election_save(live->election, live->assignment.number, &live->saved);
}

static void stop_reading(struct binlog_live *live, void (*end_stream)(struct binlog_stream *))
{
    save(live);
    end_stream(g_steal_pointer(&live->stream));
    if (live->tracker && live->source->markers)
        marker_keeper_forget(live->source->markers, live->tracker);
    g_clear_pointer(&live->tracker, offset_tracker_abandon);
    live->unread.count = 0;
    live->reading_since_ms = 0;
}

static void note_progress(struct binlog_live *live, const struct binlog_progress *progress)
{
    if (live->is_stream_failing || live->progress_ms == 0)
        health_report_up(PART_NAME, "mysql", live->address);
    live->is_stream_failing = false;
    live->next_yield_ms = 0;
    live->progress = *progress;
    live->progress_ms = clock_monotonic_ms();
    offset_tracker_reach(live->tracker, binlog_token_of(&progress->place));
}

static void on_started(void *context, const struct binlog_progress *start)
{
    struct binlog_live *live = context;
    int64_t offset = start->place.offset;
    g_autofree char *topic = g_strconcat(BINLOG_TOPIC, live->assignment.reader.id, NULL);
    struct offset_tracker *tracker = live->tracker = offset_tracker_new(topic, 0, offset);
    tracker->origin = live->has_origin ? offset : 0;
    tracker->log = live->saved.log;
    tracker->log.contents = TOPIC_HOLDS_MORE;
    tracker->log.has_news = true;
    live->progress_ms = 0;
    note_progress(live, start);
    progress_log_note(&tracker->log, &tracker->token, clock_wall_ms());
    log_info("invalidate: reading the binlog from position %" PRIu32 " of file %" PRId64,
             binlog_position_of(offset), binlog_file_of(offset));
    if (live->source->markers)
        marker_keeper_track(live->source->markers, tracker);
    live->gap_offset = tracker->log.owes_sweep ? offset : -1;
    if (tracker->log.owes_sweep)
        dispatcher_take_gap(live->engine->dispatcher, tracker, offset);
    dispatcher_distrust_columns(live->engine->dispatcher);
    save(live);
    live->reading_since_ms = clock_monotonic_ms();
    live->is_ready = true;
}

static size_t on_records(void *context, const struct log_record *records, size_t count)
{
    struct binlog_live *live = context;
    size_t taken = dispatcher_take(live->engine->dispatcher, live->tracker, records, count, NULL);
    struct binlog_gap gap;
    for (const struct log_record *record = records; record < records + taken; record++) {
        if (binlog_record_read_gap(record->key, record->value, &gap) && gap.cause.size > 0) {
            g_autofree char *cause = g_strndup(gap.cause.data, gap.cause.size);
            gap_report_in_binlog(gap.database, gap.table, cause);
        }
    }
    live->progress_ms = clock_monotonic_ms();
    return taken;
}

static void on_round_done(void *context, const struct binlog_progress *progress)
{
    struct binlog_live *live = context;
    if (progress)
        note_progress(live, progress);
    dispatcher_flush(live->engine->dispatcher);
}

static void on_failed(void *context, const struct error *error)
{
    struct binlog_live *live = context;
    live->is_stream_failing = true;
    live->failure = *error;
    health_report_down(PART_NAME, "mysql", live->address, error->message);
}

static void on_stopped(void *context, const struct binlog_stop *stop);

static void start_reading(struct binlog_live *live, struct binlog_reading reading)
{
    reading.configuration = live->latest;
    reading.until = REDO_NO_OFFSET;
    reading.watch = live->assignment.watch;
    reading.server = live->assignment.reader.server;
    live->has_origin = reading.start != BINLOG_START_AT_TOKEN || !*reading.from.proof;
    live->stream = binlog_stream_new(
        live->base, &reading,
        &(struct binlog_stream_events){on_started, on_records, on_round_done, on_failed, on_stopped, live});
    engine_regulate(live->engine);
}

/* The sweep is what makes the cache right. Reading the last of the new log as well deletes those keys sooner.
 * Until the new place is stored with its debt, a restart meets the same gap again. */
static void on_stopped(void *context, const struct binlog_stop *stop)
{
    struct binlog_live *live = context;
    const struct binlog_reading after_damage = {.start = BINLOG_START_AT_TOKEN,
                                                .from.offset = stop->next_offset};
    bool is_damaged = stop->cause == BINLOG_IS_DAMAGED;
    gap_report_in_binlog(TEXT(""), TEXT(""), stop->reason.message);
    stop_reading(live, binlog_stream_drop);
    live->saved.log.count = 0;
    live->saved.log.owes_sweep = true;
    start_reading(live, is_damaged ? after_damage
                                   : (struct binlog_reading){
                                         .start = MAX(live->saved.done_time_ms - FAILOVER_MARGIN_MS, 0),
                                         .is_server_time = true});
}

static void compare_rules(struct binlog_live *live)
{
    const struct reader_identity *assigned = &live->assignment.reader;
    live->has_old_rules =
        strcmp(reader_identity_of(assigned->server, rule_settings_of(live->latest)).id, assigned->id) != 0;
}

/* A first start looks the same as one that has lost its position, so by default both are swept. Where gaps
 * aren't swept, reading all that is left comes nearest. */
static void start_assignment(struct binlog_live *live)
{
    const struct binlog_assignment *assignment = &live->assignment;
    const char *start_from = live->settings->start_from;
    bool may_be_lost = assignment->is_guess && !start_from;
    int64_t first_start = start_from ? live->settings->start : KAFKA_START_LATEST;
    if (assignment->gap) {
        gap_report_in_binlog(TEXT(""), TEXT(""), assignment->gap);
        live->saved.log.owes_sweep = true;
    } else if (may_be_lost && rule_settings_of(live->latest)->on_gap == ON_GAP_REPORT) {
        log_warning(
            "invalidate: no position in the binlog is stored for these rules, and `on_gap` is `report`, "
            "so it is read from its oldest file; keys of older changes may be stale");
        live->saved = (struct binlog_checkpoint){0};
        first_start = KAFKA_START_EARLIEST;
    } else if (may_be_lost) {
        log_info("invalidate: no position in the binlog is stored for these rules, so their keys are swept");
        live->saved.log.owes_sweep = true;
    } else if (live->saved.saved_ms == 0) {
        log_info("invalidate: no position in the binlog is stored, so start_from applies: %s", start_from);
    }
    bool is_first = live->saved.saved_ms == 0;
    start_reading(live, (struct binlog_reading){.start = is_first ? first_start : BINLOG_START_AT_TOKEN,
                                                .is_first_start = is_first,
                                                .from = live->saved.done});
}

static void on_assigned(void *context)
{
    struct binlog_live *live = context;
    uint64_t number = live->assignment.number;
    bool was_standing_by = number > 0 && !live->assignment.reads;
    struct binlog_assignment assignment;
    election_read(live->election, &assignment);
    if (assignment.number == number)
        return;
    stop_reading(live, binlog_stream_drop);
    live->is_stream_failing = false;
    live->assignment = assignment;
    compare_rules(live);
    live->saved = assignment.start;
    if (assignment.reads) {
        start_assignment(live);
        return;
    }
    if (!was_standing_by)
        log_info("invalidate: standing by, since another instance reads the binlog");
    health_forget(PART_NAME, "mysql", live->address);
    live->is_ready = true;
}

static bool is_standing_by(const struct binlog_live *live)
{
    return live->assignment.number > 0 && !live->assignment.reads;
}

/* These figures are NaN where they are unknown. */
static double unread_bytes_of(const struct binlog_live *live)
{
    bool is_known =
        live->tracker && !live->is_stream_failing && clock_monotonic_ms() - live->progress_ms < SILENCE_MS;
    return is_known ? (double)live->progress.unread_bytes : NAN;
}

static double oldest_seconds_of(const struct binlog_live *live)
{
    const struct pending_range *oldest =
        live->tracker ? offset_tracker_oldest_unpaced_range(live->tracker) : NULL;
    if (oldest)
        return (double)MAX(clock_wall_ms() - oldest->timestamp_ms, 0) / 1000;
    if (is_standing_by(live))
        return 0;
    return isnan(unread_bytes_of(live)) ? NAN
           : live->behind_since_ms      ? (double)(clock_monotonic_ms() - live->behind_since_ms) / 1000
                                        : 0;
}

static bool find_failure(const struct binlog_live *live, struct error *cause)
{
    if (live->is_stream_failing)
        *cause = live->failure;
    return live->is_stream_failing || election_is_failing(live->election, cause) ||
           binlog_redo_reader_is_failing(live->redo_reader, cause);
}

static void watch_failures(struct binlog_live *live, int64_t now_ms)
{
    struct error cause;
    bool is_failing = find_failure(live, &cause);
    if (is_failing && live->failing_since_ms == 0 && !live->is_stream_failing)
        log_warning("invalidate: reading the binlog failed, and the worker will keep trying: %s",
                    cause.message);
    if (!is_failing && live->failing_since_ms > 0)
        problem_clear("binlog_unreadable", "binlog");
    live->failing_since_ms = !is_failing ? 0 : live->failing_since_ms ? live->failing_since_ms : now_ms;
    /* Seldom, or instances that all fail would take turns, and none would fail for long enough to say so.
     */
    if (live->is_stream_failing && now_ms >= live->next_yield_ms &&
        now_ms - live->failing_since_ms >= YIELD_AFTER_MS) {
        live->next_yield_ms = now_ms + 4 * problem_patience_ms() + 4 * YIELD_AFTER_MS;
        election_yield(live->election);
    }
    if (is_failing && now_ms - live->failing_since_ms >= problem_patience_ms())
        problem_raise("binlog_unreadable", "binlog",
                      "invalidate: the binlog can't be followed, so keys may be going stale: %s",
                      cause.message);
}

static void watch_overdue(struct binlog_live *live, int64_t now_ms)
{
    int64_t limit_ms = problem_patience_ms();
    bool is_slow = live->tracker && offset_tracker_overdue_ms(live->tracker, now_ms) >= limit_ms;
    bool is_unread = live->tracker && !live->is_stream_failing &&
                     backlog_age_ms(&live->unread, live->progress.read_offset, live->progress.end, now_ms,
                                    limit_ms) >= limit_ms;
    if (!is_slow && !is_unread) {
        problem_clear("deletes_overdue", "binlog");
        return;
    }
    struct error cause;
    engine_explain_overdue(live->engine, SOURCE_OF_BINLOG, live->settings, !is_slow, &cause);
    problem_raise("deletes_overdue", "binlog", "invalidate: the deletes for the binlog are overdue: %s",
                  cause.message);
}

static void tick(void *context)
{
    struct binlog_live *live = context;
    int64_t now_ms = clock_monotonic_ms();
    save(live);
    live->behind_since_ms = !(unread_bytes_of(live) > 0) ? 0
                            : live->behind_since_ms      ? live->behind_since_ms
                                                         : now_ms;
    watch_failures(live, now_ms);
    watch_overdue(live, now_ms);
    if (live->engine->mode != ENGINE_DRY_RUN) /* it would hide that no other instance reads */
        series_set(metric_series(&reading_metric), live->tracker && !live->is_stream_failing);
    if (is_standing_by(live))
        metric_forget(&unread_metric);
    else
        series_set(metric_series(&unread_metric), unread_bytes_of(live));
    engine_note_tick(live->engine, SOURCE_OF_BINLOG, oldest_seconds_of(live));
    timer_fire_within(live->tick, TICK_MS);
}

static void hold(void *context, bool is_held)
{
    binlog_stream_hold(((struct binlog_live *)context)->stream, is_held);
}

struct binlog_live *binlog_live_new(struct event_base *base, const struct configuration *configuration,
                                    struct engine *engine, struct error *error)
{
    struct binlog_live *live = g_new(struct binlog_live, 1);
    *live = (struct binlog_live){base, engine, .settings = invalidate_settings_of(configuration)};
    live->election =
        election_start(base, configuration, engine->mode == ENGINE_DRY_RUN, on_assigned, live, error);
    if (!live->election) {
        g_free(live);
        return NULL;
    }
    live->latest = configuration_hold(configuration);
    live->address = g_strdup(invalidate_binlog_server(configuration).url.address.name);
    live->redo_reader = binlog_redo_reader_new(base, configuration);
    live->source = engine_add_source(engine, configuration, SOURCE_OF_BINLOG, live->redo_reader,
                                     binlog_dead_letters_new(base, configuration));
    live->source->hold = hold;
    live->source->context = live;
    live->source->oldest_seconds = NAN;
    if (live->source->markers)
        marker_keeper_name(live->source->markers, "(binlog)", NULL);
    live->tick = timer_new(base, tick, live);
    timer_fire_within(live->tick, 0);
    return live;
}

void binlog_live_free(struct binlog_live *live)
{
    stop_reading(live, binlog_stream_join);
    live->source->hold = NULL;
    election_free(live->election);
    timer_free(live->tick);
    configuration_release(live->latest);
    g_free(live->address);
    g_free(live);
}

void binlog_live_reload(struct binlog_live *live, const struct configuration *configuration)
{
    configuration_release(live->latest);
    live->latest = configuration_hold(configuration);
    compare_rules(live);
    binlog_redo_reader_reload(live->redo_reader, configuration);
    binlog_dead_letters_reload(live->source->letters, configuration);
    election_reload(live->election, configuration);
}

bool binlog_live_is_ready(const struct binlog_live *live)
{
    return live->is_ready;
}

int64_t binlog_live_reading_since_ms(const struct binlog_live *live)
{
    return live->reading_since_ms;
}

void binlog_live_note_missing_changes(struct binlog_live *live, bool misses_changes)
{
    live->misses_changes = misses_changes;
}

void binlog_live_describe(const struct binlog_live *live, cJSON *status)
{
    cJSON *binlog = cJSON_AddObjectToObject(status, "binlog");
    cJSON_AddStringToObject(binlog, "state",
                            is_standing_by(live)      ? "standby"
                            : live->is_stream_failing ? "unreadable"
                            : live->tracker           ? "reading"
                                                      : "locating");
    if (live->tracker) {
        int64_t done = offset_tracker_done_token(live->tracker)->offset;
        cJSON_AddNumberToObject(binlog, "file", (double)binlog_file_of(done));
        cJSON_AddNumberToObject(binlog, "position", binlog_position_of(done));
    }
    if (!is_standing_by(live))
        cJSON_AddNumberToObject(binlog, "lag_bytes", unread_bytes_of(live));
    cJSON_AddNumberToObject(binlog, "gaps", gap_total_in_binlog());
    struct error cause;
    if (find_failure(live, &cause)) {
        g_autofree char *message = secret_redact(cause.message);
        cJSON_AddStringToObject(binlog, "error", message);
    }
}
