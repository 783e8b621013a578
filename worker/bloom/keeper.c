#include "worker/bloom/keeper.h"

#include <stdatomic.h>

#include "common/background.h"
#include "common/clock.h"
#include "common/loop.h"
#include "common/metrics.h"
#include "common/timer.h"
#include "worker/bloom/build.h"
#include "worker/bloom/events.h"
#include "worker/bloom/ids.h"
#include "worker/bloom/record.h"
#include "worker/bloom/table_watch.h"
#include "worker/sources/binlog/binlog_source.h"
#include "worker/sources/kafka/kafka_source.h"

METRIC(
    trusted_metric, METRIC_GAUGE, "bloom_trusted",
    "1 while this instance keeps the filter and it can answer absent. Take the maximum over the instances.",
    "filter");
METRIC(builds_metric, METRIC_COUNTER, "bloom_builds_total", "Finished builds of the filter.", "filter");
METRIC(resets_metric, METRIC_COUNTER, "bloom_resets_total",
       "Times that the filter was dropped because it may have missed a row. The log says why.", "filter");
METRIC(added_metric, METRIC_COUNTER, "bloom_values_added_total", "Values added from change events.",
       "filter");

enum {
    TICK_MS = 100,
    BEATS_IN_MOST_LAG = 4,
    RETRY_MS = 1000,
    /* Further behind than this, compaction could hide an insert. */
    LONGEST_RESUMED_GAP_MS = 60000,
};

enum phase { PHASE_STANDBY, PHASE_IDLE, PHASE_QUERYING, PHASE_UPLOADING };

/* Owned by the keeper's thread, apart from `phase`, which others may read. */
struct keeper {
    const struct bloom_filter *filter;
    char *name;
    struct session *session;
    struct event_base *base;
    struct timer *timer;
    struct source_follower *follower;
    struct bloom_events *events;
    struct bloom_record record;
    struct series *trusted, *added;
    _Atomic enum phase phase;
    int64_t next_beat_ms, next_build_ms; /* monotonic; the other times are Redis's */

    struct bloom_column *column; /* NULL unless it is following the events */
    int64_t ends_found_ms;       /* 0 unless the follower is on its way to the ends of that time */
    int64_t trusted_until_ms;
    struct bloom_table_watch *table_watch; /* while it is following */
    enum bloom_feed_state feed_state;
    struct new_ids ids;
    bool has_reported_reset, is_build_failing;

    struct bloom_build *build;
    struct background_job *job;
    int64_t capacity, last_rows, next_block, build_started_ms;
};

static void end_build(struct keeper *keeper)
{
    if (keeper->job)
        session_stop(keeper->build->session);
    g_clear_pointer(&keeper->job, background_join);
    g_clear_pointer(&keeper->build, bloom_build_free);
    keeper->phase = PHASE_IDLE;
}

static void stop_following(struct keeper *keeper)
{
    end_build(keeper);
    keeper->follower->stop(keeper->follower);
    g_array_set_size(keeper->events->values, 0);
    g_clear_pointer(&keeper->column, bloom_column_free);
    g_clear_pointer(&keeper->table_watch, bloom_table_watch_free);
    keeper->feed_state = BLOOM_FEED_SOUND;
    keeper->ends_found_ms = keeper->trusted_until_ms = 0;
    keeper->ids = (struct new_ids){0};
    series_set(keeper->trusted, 0);
}

/* The answer to any failure to write. The hash says how far its own copy has come, so a new claim goes on
 * from there, and until then its trust runs out by itself. */
static bool stand_down(struct keeper *keeper, const struct error *error)
{
    session_report(keeper->session, error);
    stop_following(keeper);
    keeper->phase = PHASE_STANDBY;
    return false;
}

static bool drop_bits(struct keeper *keeper, const char *reason)
{
    struct error error;
    if (!keeper->has_reported_reset)
        log_warning("%s answers maybe until it is rebuilt: %s", keeper->name, reason);
    keeper->has_reported_reset = true;
    series_add(metric_series(&resets_metric, keeper->filter->name), 1);
    end_build(keeper);
    keeper->trusted_until_ms = 0;
    keeper->next_build_ms = clock_monotonic_ms() + RETRY_MS;
    return bloom_record_reset(&keeper->record, &error) || stand_down(keeper, &error);
}

static void reset(struct keeper *keeper, const char *reason)
{
    if (drop_bits(keeper, reason))
        stop_following(keeper);
}

/* The events of a silent table may never come, so only a build can make the filter whole. It goes on
 * following, to learn when the feed is back. */
static bool watch_table(struct keeper *keeper)
{
    bool was_silent = keeper->feed_state == BLOOM_FEED_SILENT;
    keeper->feed_state =
        bloom_table_watch_update(keeper->table_watch, keeper->events->arrivals, &keeper->record.feed);
    return was_silent || keeper->feed_state != BLOOM_FEED_SILENT ||
           drop_bits(keeper, "its table has changed without an event");
}

static bool is_silent(struct keeper *keeper)
{
    return keeper->filter->most_silence_ms != SETTING_UNSET &&
           clock_wall_ms() - keeper->events->newest_message_ms > keeper->filter->most_silence_ms;
}

/* Trust runs from when the follower found the ends, which is the time that it has now caught up with. */
static bool save(struct keeper *keeper, bool has_arrived)
{
    struct bloom_record *record = &keeper->record;
    if (!watch_table(keeper))
        return false;
    g_autoptr(GString) positions = g_string_new(NULL);
    keeper->follower->save(keeper->follower, positions);
    struct bloom_progress progress = {.positions = positions->str,
                                      .has_ids = keeper->column->kind == BLOOM_INTEGER};
    if (has_arrived) {
        record->caught_up_at_ms = keeper->ends_found_ms;
        keeper->ends_found_ms = 0;
        new_ids_settle(&keeper->ids, record->caught_up_at_ms, record->now_ms,
                       keeper->filter->longest_write_ms);
        if (record->live.letter && record->caught_up_at_ms >= record->quiet_until_ms && !is_silent(keeper) &&
            keeper->feed_state == BLOOM_FEED_SOUND)
            keeper->trusted_until_ms = progress.trusted_until_ms =
                record->caught_up_at_ms + keeper->filter->most_lag_ms;
    }
    record->new_above = keeper->ids.above;
    progress.new_through = new_ids_through(&keeper->ids, keeper->filter->id_headroom);
    struct error error;
    if (!bloom_record_save(record, &progress, &error))
        return stand_down(keeper, &error);
    series_set(keeper->trusted, keeper->trusted_until_ms > record->now_ms);
    if (has_arrived && !keeper->is_build_failing)
        session_report(keeper->session, NULL);
    return true;
}

static bool add_harvest(struct keeper *keeper, struct error *error)
{
    struct bloom_events *events = keeper->events;
    struct text *values = (struct text *)events->values->data;
    size_t count = events->values->len;
    bool is_added =
        bloom_column_spell(keeper->column, keeper->session, values, &count, &events->arena, error) &&
        bloom_record_add(&keeper->record, values, count, error);
    for (size_t i = 0; is_added && i < count && keeper->column->kind == BLOOM_INTEGER; i++)
        new_ids_see_event(&keeper->ids, bloom_id_of(values[i]));
    series_add(keeper->added, is_added ? (double)count : 0);
    g_array_set_size(events->values, 0);
    arena_reset(&events->arena);
    return is_added;
}

static bool read_record(void *context, const char *topic, const struct log_record *record, struct error *gap)
{
    struct keeper *keeper = context;
    return bloom_events_read(keeper->events, keeper->column, topic, record, gap);
}

static void take_news(void *context)
{
    struct keeper *keeper = context;
    struct error error;
    if (!keeper->column)
        return;
    if (keeper->follower->has_gap)
        reset(keeper, keeper->follower->gap.message);
    else if (!add_harvest(keeper, &error))
        stand_down(keeper, &error);
    else if (keeper->ends_found_ms && keeper->follower->has_reached_ends(keeper->follower))
        save(keeper, true);
}

static bool has_fallen_behind(const struct keeper *keeper)
{
    return keeper->record.now_ms - keeper->record.caught_up_at_ms >
           MAX(LONGEST_RESUMED_GAP_MS, 2 * keeper->filter->most_lag_ms);
}

static void keep_up(struct keeper *keeper)
{
    struct error error;
    if (!save(keeper, false) || keeper->record.now_ms < keeper->ends_found_ms + keeper->filter->most_lag_ms)
        return;
    keeper->ends_found_ms = 0;
    if (!keeper->follower->find_ends(keeper->follower, &error)) {
        session_report(keeper->session, &error);
    } else if (has_fallen_behind(keeper)) {
        reset(keeper, "it has been behind the changes for too long");
    } else {
        keeper->ends_found_ms = keeper->record.now_ms;
        take_news(keeper);
    }
}

static void fail_build(struct keeper *keeper, const struct error *error)
{
    int64_t now_ms = clock_monotonic_ms();
    session_report(keeper->session, error);
    keeper->is_build_failing = true;
    keeper->next_build_ms = now_ms + MAX(RETRY_MS, now_ms - keeper->build_started_ms);
    end_build(keeper);
}

static void finish_upload(struct keeper *keeper)
{
    struct bloom_build *build = keeper->build;
    struct error error;
    if (!bloom_record_install(&keeper->record, &error)) {
        stand_down(keeper, &error);
        return;
    }
    log_info("%s is built: %" G_GINT64_FORMAT " values in %" G_GINT64_FORMAT " KB, after %.1f s",
             keeper->name, build->rows, build->bits->shape.blocks * BLOOM_BLOCK_BYTES / 1024,
             (double)(clock_monotonic_ms() - keeper->build_started_ms) / 1000);
    keeper->last_rows = build->rows;
    keeper->record.room = keeper->capacity - build->rows;
    keeper->ids.above = MAX(keeper->ids.above, build->highest_id);
    keeper->has_reported_reset = keeper->is_build_failing = false;
    keeper->next_beat_ms = 0;
    series_add(metric_series(&builds_metric, keeper->filter->name), 1);
    end_build(keeper);
}

/* A piece at a time, so that events are added in between. */
static void upload(struct keeper *keeper)
{
    struct error error;
    if (!bloom_record_upload(&keeper->record, keeper->build->bits, &keeper->next_block, &error))
        stand_down(keeper, &error);
    else if (keeper->next_block == keeper->build->bits->shape.blocks)
        finish_upload(keeper);
    timer_fire_within(keeper->timer, 0);
}

static void scan(void *context)
{
    bloom_build_scan(((struct keeper *)context)->build);
}

static void on_scanned(void *context)
{
    struct keeper *keeper = context;
    keeper->job = NULL;
    if (keeper->build->has_failed) {
        fail_build(keeper, &keeper->build->error);
        return;
    }
    keeper->phase = PHASE_UPLOADING;
    keeper->next_block = 0;
    timer_fire_within(keeper->timer, 0);
}

static void begin_scan(struct keeper *keeper)
{
    const struct bloom_filter *filter = keeper->filter;
    int64_t rows = MAX(keeper->build->rows, keeper->last_rows);
    keeper->capacity = MAX(filter->capacity, rows + rows / 4 + 1);
    struct bloom_shape shape = bloom_shape_for(keeper->capacity, filter->error_rate);
    struct error error;
    if (shape.blocks > BLOOM_MOST_BLOCKS) {
        error_write(&error, "it would pass the limit of 1 GB; raise error_rate");
        fail_build(keeper, &error);
    } else if (!bloom_record_begin(&keeper->record, shape, bloom_kind_names[keeper->column->kind],
                                   keeper->column->definition, &error)) {
        stand_down(keeper, &error);
    } else {
        keeper->build->bits = bloom_bits_new(shape);
        keeper->job = background_start(keeper->base, scan, on_scanned, keeper);
    }
}

static bool needs_build(const struct keeper *keeper)
{
    const struct bloom_record *record = &keeper->record;
    return !keeper->column || !record->live.letter || record->room < 0 ||
           record->now_ms >= record->built_at_ms + keeper->filter->rebuild_every_ms;
}

/* Goes on from the stored filter if that is sound, and else from nothing. */
static bool start_following(struct keeper *keeper)
{
    struct bloom_record *record = &keeper->record;
    struct bloom_build *build = keeper->build;
    struct error error;
    bool resumes = record->live.letter && strcmp(record->definition, build->column->definition) == 0 &&
                   !has_fallen_behind(keeper);
    if (!resumes && !bloom_record_reset(record, &error))
        return stand_down(keeper, &error);
    if (!keeper->follower->start(keeper->follower, resumes ? record->positions : NULL, &error)) {
        fail_build(keeper, &error);
        return false;
    }
    if (!resumes)
        record->caught_up_at_ms = record->now_ms;
    keeper->column = bloom_column_hold(build->column);
    keeper->table_watch = bloom_table_watch_new(keeper->name, keeper->filter, keeper->session->configuration,
                                                resumes ? record->feed : (struct feed_record){0});
    keeper->ids.above = record->new_above;
    keeper->is_build_failing = false;
    keeper->next_beat_ms = 0;
    return true;
}

static void survey(void *context)
{
    bloom_build_survey(((struct keeper *)context)->build);
}

static void on_surveyed(void *context)
{
    struct keeper *keeper = context;
    struct bloom_build *build = keeper->build;
    keeper->job = NULL;
    if (build->has_failed) {
        fail_build(keeper, &build->error);
    } else if (keeper->column && strcmp(keeper->column->definition, build->column->definition) != 0) {
        reset(keeper, "the column's type or collation has changed");
    } else if (keeper->column || start_following(keeper)) {
        keeper->ids.highest = MAX(keeper->ids.highest, build->highest_id);
        if (needs_build(keeper))
            begin_scan(keeper);
        else
            end_build(keeper);
    }
}

static void begin_survey(struct keeper *keeper)
{
    keeper->build = bloom_build_new(keeper->filter, keeper->session->configuration);
    keeper->build_started_ms = clock_monotonic_ms();
    keeper->phase = PHASE_QUERYING;
    keeper->job = background_start(keeper->base, survey, on_surveyed, keeper);
}

/* Until it follows the events, claiming again is also how it renews its lease. */
static void claim(struct keeper *keeper)
{
    struct error error;
    bool is_ours;
    if (!bloom_record_claim(&keeper->record, &is_ours, &error))
        stand_down(keeper, &error);
    else if (!is_ours)
        stand_down(keeper, NULL);
    else if (keeper->phase == PHASE_STANDBY)
        keeper->phase = PHASE_IDLE;
}

static void tick(void *context)
{
    struct keeper *keeper = context;
    if (!session_sleep(keeper->session, 0)) {
        event_base_loopbreak(keeper->base);
        return;
    }
    int64_t beat_ms = keeper->filter->most_lag_ms / BEATS_IN_MOST_LAG;
    timer_fire_within(keeper->timer, MIN(TICK_MS, beat_ms));
    if (clock_monotonic_ms() >= keeper->next_beat_ms) {
        keeper->next_beat_ms = clock_monotonic_ms() + beat_ms;
        (keeper->column ? keep_up : claim)(keeper);
    }
    if (keeper->build && keeper->phase == PHASE_UPLOADING)
        upload(keeper);
    else if (keeper->phase == PHASE_IDLE && needs_build(keeper) && keeper->feed_state != BLOOM_FEED_SILENT &&
             clock_monotonic_ms() >= keeper->next_build_ms)
        begin_survey(keeper);
}

static void *run(void *context)
{
    struct keeper *keeper = context;
    struct error error;
    timer_fire_within(keeper->timer, 0);
    event_base_dispatch(keeper->base);
    if (keeper->phase != PHASE_STANDBY && !bloom_record_resign(&keeper->record, &error))
        log_debug("%s is left to lapse: %s", keeper->name, error.message);
    stop_following(keeper);
    return NULL;
}

struct keeper *keeper_start(const struct bloom_filter *filter, const struct configuration *configuration,
                            bool dry_run, struct error *error)
{
    struct event_base *base = loop_new(error);
    if (!base)
        return NULL;
    struct keeper *keeper = g_new0(struct keeper, 1);
    keeper->filter = filter;
    keeper->name = g_strconcat("Bloom filter ", filter->name, NULL);
    keeper->session = session_new(keeper->name, configuration);
    keeper->base = base;
    keeper->timer = timer_new(keeper->base, tick, keeper);
    keeper->trusted = metric_series(&trusted_metric, filter->name);
    keeper->added = metric_series(&added_metric, filter->name);
    metric_series(&resets_metric, filter->name);
    bloom_record_init(&keeper->record, filter, keeper->session->redis);
    keeper->events = bloom_events_new(filter, configuration);
    const struct string_list topics = bloom_filter_topics(filter, configuration);
    const struct follower_events events = {read_record, take_news, keeper};
    keeper->follower =
        topics.count > 0 ? kafka_follower_new(configuration, topics, base, &events, error)
                         : binlog_follower_new(configuration, filter->database, filter->table, base, &events);
    if (!keeper->follower)
        g_clear_pointer(&keeper, keeper_free);
    else if (!dry_run)
        session_start(keeper->session, run, keeper);
    return keeper;
}

void keeper_stop(struct keeper *keeper)
{
    session_stop(keeper->session);
}

void keeper_free(struct keeper *keeper)
{
    session_free(keeper->session);
    if (keeper->follower)
        keeper->follower->free(keeper->follower);
    bloom_events_free(keeper->events);
    bloom_record_clear(&keeper->record);
    timer_free(keeper->timer);
    event_base_free(keeper->base);
    g_free(keeper->name);
    g_free(keeper);
}

void keeper_describe(struct keeper *keeper, cJSON *status)
{
    static const char *const states[] = {"standby", "keeping", "building", "building"};
    cJSON_AddStringToObject(status, "name", keeper->filter->name);
    cJSON_AddStringToObject(status, "state", states[atomic_load(&keeper->phase)]);
    cJSON_AddBoolToObject(status, "trusted", series_value(keeper->trusted) != 0);
    session_describe(keeper->session, status);
}
