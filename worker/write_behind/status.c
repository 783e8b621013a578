#include "worker/write_behind/status.h"

#include <inttypes.h>
#include <math.h>

#include "common/clock.h"
#include "common/metrics.h"
#include "common/problems.h"

METRIC(lag_metric, METRIC_GAUGE, "write_lag_messages",
       "Messages of a partition or stream that MySQL lacks, whether unread or in the WAL. NaN if that can't "
       "be measured.",
       "source");
METRIC(oldest_metric, METRIC_GAUGE, "write_oldest_pending_seconds",
       "The age of the oldest write in the WAL that MySQL lacks, or 0. NaN while a source can't be read.");
METRIC(stopped_metric, METRIC_GAUGE, "write_sources_stopped",
       "Partitions and streams that have stopped, as at a gap, or whose next write waits for an operator, "
       "an ALTER or a lock.");
METRIC(wal_full_metric, METRIC_GAUGE, "wal_full",
       "1 while the WAL is at its size limit and nothing more is read.");

static const char *state_of(const struct source *source)
{
    if (source->stop_reason)
        return "stopped";
    if (source->hold_reason)
        return "held";
    if (source->reader == READER_ABSENT)
        return "flushing";
    if (source->read_trouble)
        return source->is_unread_known ? "blocked" : "unreadable";
    return source->reader == READER_STARTING ? "starting" : "reading";
}

/* A source that has moved to another instance is of interest until its records here are flushed. */
static bool is_in_hand(const struct source *source)
{
    return source->reader != READER_ABSENT || source->in_wal > 0;
}

/* NaN if unknown. */
static double lag_of(const struct source *source)
{
    return source->is_unread_known || source->reader == READER_ABSENT
               ? (double)(source->in_wal + source->unread)
               : NAN;
}

static const char *trouble_of(const struct source *source)
{
    return source->stop_reason   ? source->stop_reason
           : source->hold_reason ? source->hold_reason
                                 : source->read_trouble;
}

static double oldest_pending_seconds(const struct write_state *shared, bool is_complete)
{
    int64_t now_ms = clock_wall_ms();
    int64_t oldest_ms = now_ms;
    for (size_t i = 0; i < shared->lane_count; i++) {
        if (shared->lanes[i].oldest_pending_ms > 0)
            oldest_ms = MIN(oldest_ms, shared->lanes[i].oldest_pending_ms);
    }
    for (size_t i = 0; i < shared->sources->len; i++) {
        const struct source *source = shared->sources->pdata[i];
        is_complete &= !source->read_trouble;
        if (source->hold_reason)
            oldest_ms = MIN(oldest_ms, source->hold_timestamp_ms);
    }
    return is_complete ? (double)(now_ms - oldest_ms) / 1000 : NAN;
}

static cJSON *describe_source(const struct source *source)
{
    cJSON *object = cJSON_CreateObject();
    cJSON_AddStringToObject(object, "source", source->name);
    cJSON_AddStringToObject(object, "state", state_of(source));
    cJSON_AddNumberToObject(object, "lag", lag_of(source));
    cJSON_AddNumberToObject(object, "in_wal", (double)source->in_wal);
    cJSON_AddStringToObject(object, "read_to", position_format(source->kind, &source->head).text);
    cJSON_AddStringToObject(object, "checkpoint",
                            source->has_checkpoint ? position_format(source->kind, &source->checkpoint).text
                                                   : "unknown");
    if (trouble_of(source))
        cJSON_AddStringToObject(object, "error", trouble_of(source));
    return object;
}

static void describe_wal(struct write_state *shared, cJSON *object)
{
    const struct wal_status wal = wal_status(shared->wal);
    cJSON_AddStringToObject(object, "directory", shared->wal_path);
    cJSON_AddStringToObject(object, "state", wal.is_failing ? "failing" : wal.is_full ? "full" : "ok");
    cJSON_AddNumberToObject(object, "size_bytes", (double)wal.size);
    cJSON_AddNumberToObject(object, "max_size_bytes", (double)shared->settings->wal_max_size);
    cJSON_AddNumberToObject(object, "segments", (double)wal.segment_count);
    cJSON_AddNumberToObject(object, "damaged_places", (double)wal.damage_count);
    if (wal.is_failing)
        cJSON_AddStringToObject(object, "error", wal.failure.message);
}

void status_describe(struct write_state *shared, bool is_complete, cJSON *status)
{
    cJSON *sources = cJSON_CreateArray();
    double lag = is_complete ? 0 : NAN;
    monitor_enter(&shared->monitor);
    for (size_t i = 0; i < shared->sources->len; i++) {
        const struct source *source = shared->sources->pdata[i];
        lag += lag_of(source);
        if (is_in_hand(source))
            cJSON_AddItemToArray(sources, describe_source(source));
    }
    cJSON_AddNumberToObject(status, "lag", lag);
    cJSON_AddNumberToObject(status, "oldest_pending_seconds", oldest_pending_seconds(shared, is_complete));
    cJSON_AddNumberToObject(status, "dead_letters", (double)shared->dead_letter_count);
    monitor_leave(&shared->monitor);
    describe_wal(shared, cJSON_AddObjectToObject(status, "wal"));
    cJSON_AddItemToObject(status, "sources", sources);
}

static const char *explain_overdue(struct write_state *shared, const struct source *source,
                                   const struct wal_status *wal)
{
    if (shared->lanes[source->flusher].is_failing)
        return shared->failure.message;
    if (trouble_of(source))
        return trouble_of(source);
    if (wal->is_failing)
        return wal->failure.message;
    if (source->in_wal == 0)
        return wal->is_full ? "the WAL is full" : "the worker is reading that source slowly, or not at all";
    return "writes arrive faster than MySQL applies them; check for locks, and check max_rows_per_second";
}

static void watch_overdue(struct write_state *shared)
{
    int64_t now_ms = clock_monotonic_ms(),
            limit_ms = problem_patience_ms() + shared->settings->flush_interval_ms;
    const struct source *first = NULL;
    unsigned count = 0;
    for (size_t i = 0; i < shared->sources->len; i++) {
        struct source *source = shared->sources->pdata[i];
        if (backlog_age_ms(&source->backlog, source->read_count - source->in_wal,
                           source->read_count + source->unread, now_ms, limit_ms) >= limit_ms &&
            count++ == 0)
            first = source;
    }
    if (!first) {
        problem_clear("writes_overdue", WRITE_BEHIND_PART);
        return;
    }
    const struct wal_status wal = wal_status(shared->wal);
    problem_raise("writes_overdue", WRITE_BEHIND_PART,
                  WRITE_BEHIND_PART ": writes for MySQL are overdue in %u of its sources, such as %s: %s",
                  count, first->name, explain_overdue(shared, first, &wal));
}

static void show_lag(struct source *source)
{
    if (!source->lag_series)
        source->lag_series = metric_series(&lag_metric, source->name);
    series_set(source->lag_series, lag_of(source));
}

void status_update_gauges(struct write_state *shared, bool is_complete)
{
    int stopped = 0;
    monitor_enter(&shared->monitor);
    for (size_t i = 0; i < shared->sources->len; i++) {
        struct source *source = shared->sources->pdata[i];
        if (is_in_hand(source))
            show_lag(source);
        else
            status_forget_source(source);
        stopped += source->stop_reason || source->hold_reason;
    }
    series_set(metric_series(&oldest_metric), oldest_pending_seconds(shared, is_complete));
    watch_overdue(shared);
    monitor_leave(&shared->monitor);
    series_set(metric_series(&stopped_metric), stopped);
    series_set(metric_series(&wal_full_metric), wal_is_full(shared->wal));
}

void status_forget_source(struct source *source)
{
    source->lag_series = NULL;
    metric_forget(&lag_metric, source->name);
}

void status_report_unflushed(struct write_state *shared)
{
    int64_t count = 0;
    monitor_enter(&shared->monitor);
    for (size_t i = 0; i < shared->sources->len; i++)
        count += ((const struct source *)shared->sources->pdata[i])->in_wal;
    monitor_leave(&shared->monitor);
    if (count > 0 && shared->mode == WRITE_MODE_LIVE)
        log_warning("up to %" PRId64
                    " writes in the WAL are not in MySQL yet; the next start, or `cachewarden wal "
                    "replay`, flushes them",
                    count);
}
