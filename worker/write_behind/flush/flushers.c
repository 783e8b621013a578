#include "worker/write_behind/flush/flushers.h"

#include "common/backoff.h"
#include "common/clock.h"
#include "common/health.h"
#include "common/metrics.h"
#include "common/thread.h"
#include "worker/write_behind/flush/holds.h"

METRIC(retries_metric, METRIC_COUNTER, "flush_retries_total",
       "Attempts to flush or to reach MySQL that will be made again, by whether a deadlock or lock wait "
       "(`conflict`) or something else (`failure`) ended them.",
       "cause");

enum {
    REFRESH_MS = 1000,
    IDLE_AFTER_MS = 2000,
    FAILURES_BEFORE_GIVING_UP_A_DRAIN = 5,
    CONFLICTS_BEFORE_A_WARNING = 10,
    UNPARK_LEAST_MS = 1000,
    UNPARK_MOST_MS = 5000,
    /* Work that can wait is put off by this many times its last duration. */
    COST_FACTOR = 20,
};

/* Belongs to its thread. */
struct flusher {
    struct flush flush;
    struct thread thread;
    struct backoff backoff;
    int64_t retry_ms;
    unsigned failures, conflicts; /* in a row */
    bool is_draining;
    bool is_refreshed;  /* since the start, a failure of MySQL or a hang-up. Nothing is flushed until it is */
    int64_t refresh_ms; /* when the next is due, while it is */
    int64_t count_dead_letters_ms;
    uint64_t due_address;
    int64_t due_ms;
    int64_t idle_ms; /* when to give back memory */
    int64_t unpark_ms, unparked_ms;
    uint64_t unparked_from;
};

struct flushers {
    struct write_state *shared;
    struct flusher *all;
};

/* What the other threads had set when a turn began. */
struct shared_snapshot {
    uint64_t change_count;
    bool needs_mysql, wants_checkpoints, has_arrivals, is_draining, is_stopping;
    bool may_get_sources; /* from a lane that is still at work */
    int64_t rows_paid_until_ms;
};

static struct shared_snapshot look(const struct flusher *flusher)
{
    struct write_state *shared = flusher->flush.shared;
    const struct flusher_share *lane = &shared->lanes[flusher->flush.lane];
    MONITOR_HOLD(&shared->monitor);
    bool may_get_sources = false;
    for (size_t i = 0; flusher->flush.lane == write_state_waiting_lane(shared) && i < flusher->flush.lane;
         i++)
        may_get_sources |= !shared->lanes[i].has_ended;
    const struct shared_snapshot snapshot = {
        .may_get_sources = may_get_sources,
        .has_arrivals = lane->has_arrivals,
        .change_count = shared->change_count,
        .needs_mysql = lane->sources->len > 0 || (flusher->flush.lane == 0 && !shared->is_draining),
        .wants_checkpoints = lane->wants_checkpoints,
        .is_draining = shared->is_draining,
        .is_stopping = shared->is_stopping,
        .rows_paid_until_ms = shared->rows_paid_until_us / 1000,
    };
    return snapshot;
}

static void wait_for_change(const struct flusher *flusher, const struct shared_snapshot *snapshot,
                            int64_t deadline_ms)
{
    struct write_state *shared = flusher->flush.shared;
    MONITOR_HOLD(&shared->monitor);
    if (shared->change_count == snapshot->change_count)
        monitor_wait(&shared->monitor, deadline_ms);
}

/* MySQL counts as up only while no lane is failing, or the lanes would contradict each other in the log. */
static void report_health(const struct flusher *flusher, const struct error *failure)
{
    struct write_state *shared = flusher->flush.shared;
    const char *address = shared->mysql->url.address.name;
    MONITOR_HOLD(&shared->monitor);
    shared->lanes[flusher->flush.lane].is_failing = failure;
    bool is_any_failing = false;
    for (size_t i = 0; i < shared->lane_count; i++)
        is_any_failing |= shared->lanes[i].is_failing;
    if (failure)
        shared->failure = *failure;
    /* Cut off from MySQL, this instance wouldn't see another take its sources. */
    const GPtrArray *sources = shared->lanes[flusher->flush.lane].sources;
    for (size_t i = 0; failure && i < sources->len; i++)
        source_list_again(sources->pdata[i]);
    if (shared->mode != WRITE_MODE_REPLAY && !shared->is_stopping) {
        if (failure)
            health_report_down(WRITE_BEHIND_PART, "mysql", address, failure->message);
        else if (!is_any_failing)
            health_report_up(WRITE_BEHIND_PART, "mysql", address);
    }
}

static void note_success(struct flusher *flusher)
{
    flusher->failures = flusher->conflicts = 0;
    backoff_reset(&flusher->backoff);
    report_health(flusher, NULL);
}

static void note_setback(struct flusher *flusher, enum flush_outcome outcome, const struct error *error)
{
    series_add(metric_series(&retries_metric, outcome == FLUSH_FAILED ? "failure" : "conflict"), 1);
    if (outcome == FLUSH_WAITED)
        return;
    flusher->retry_ms = clock_monotonic_ms() + backoff_next_ms(&flusher->backoff);
    if (outcome == FLUSH_FAILED) {
        flusher->failures++;
        flusher->is_refreshed = false;
        report_health(flusher, error);
    } else if (++flusher->conflicts == CONFLICTS_BEFORE_A_WARNING) {
        log_warning("a flush keeps hitting other transactions' locks, and will keep trying: %s",
                    error->message);
    }
}

static bool count_dead_letters(struct flusher *flusher, struct error *error)
{
    struct write_state *shared = flusher->flush.shared;
    int64_t started_ms = clock_monotonic_ms();
    int64_t count = 0;
    if (started_ms < flusher->count_dead_letters_ms)
        return true;
    bool counted = dead_letters_count(flusher->flush.connection, &count, error);
    flusher->count_dead_letters_ms = started_ms + COST_FACTOR * MIN(clock_monotonic_ms() - started_ms, 3000);
    MONITOR_HOLD(&shared->monitor);
    shared->dead_letter_count = counted ? count : shared->dead_letter_count;
    return counted;
}

/* The time from which a source may have writes that haven't been read, or INT64_MAX. */
static int64_t oldest_unread_ms(struct write_state *shared)
{
    MONITOR_HOLD(&shared->monitor);
    int64_t oldest_ms = shared->are_readers_ready ? INT64_MAX : 0;
    for (size_t i = 0; i < shared->sources->len; i++) {
        const struct source *source = shared->sources->pdata[i];
        if (source->reader != READER_ABSENT &&
            (source->stop_reason || source->unread > 0 || !source->is_unread_known))
            oldest_ms = MIN(oldest_ms, source->head.timestamp_ms);
    }
    return oldest_ms;
}

/* Writes never wait for this, so a failure only counts if it cost the connection. */
static bool keep_up(struct flusher *flusher, struct error *error)
{
    struct flush *flush = &flusher->flush;
    if (flush->lane != 0 || flush->shared->mode == WRITE_MODE_REPLAY)
        return true;
    if (!count_dead_letters(flusher, error) ||
        (flush->shared->mode == WRITE_MODE_LIVE &&
         !applier_prune_ids(flush->applier, flush->connection, clock_wall_ms(),
                            oldest_unread_ms(flush->shared), error)))
        log_debug("write-behind upkeep failed: %s", error->message);
    return mysql_connection_is_open(flush->connection);
}

static int64_t refresh_time_ms(const struct flusher *flusher)
{
    return flusher->is_refreshed ? MAX(flusher->refresh_ms, flusher->retry_ms) : flusher->retry_ms;
}

static bool refresh(struct flusher *flusher)
{
    struct error error;
    flusher->refresh_ms = clock_monotonic_ms() + REFRESH_MS;
    flusher->is_refreshed = flush_connect(&flusher->flush, &error) &&
                            flush_refresh_checkpoints(&flusher->flush, &error) && keep_up(flusher, &error);
    if (flusher->is_refreshed)
        return true;
    mysql_connection_close(flusher->flush.connection);
    note_setback(flusher, FLUSH_FAILED, &error);
    return false;
}

/* A try ends when the cursor is back where it was. In the lane for lock waits, its length delays nobody. */
static void schedule_held_sources(struct flusher *flusher)
{
    const struct flush *flush = &flusher->flush;
    if (!flush->has_parked || flush->cursor.address < flusher->unparked_from || flusher->unpark_ms != 0)
        return;
    int64_t now_ms = clock_monotonic_ms();
    bool has_cost = flusher->unparked_ms != 0 && flush->lane != write_state_waiting_lane(flush->shared);
    int64_t cost_ms = has_cost ? now_ms - flusher->unparked_ms : 0;
    flusher->unpark_ms = now_ms + CLAMP(COST_FACTOR * cost_ms, UNPARK_LEAST_MS, UNPARK_MOST_MS);
}

static void retry_held_sources(struct flusher *flusher, const struct shared_snapshot *snapshot,
                               int64_t now_ms)
{
    if (!snapshot->has_arrivals && (flusher->unpark_ms == 0 || now_ms < flusher->unpark_ms))
        return;
    flusher->unpark_ms = 0;
    flusher->unparked_ms = now_ms;
    flusher->unparked_from = flusher->flush.cursor.address;
    holds_retry(&flusher->flush);
}

/* A lane that has lost its last source gives up its connection, which the server would soon end. */
static void hang_up(struct flusher *flusher)
{
    if (!flusher->is_refreshed && flusher->failures == 0)
        return;
    mysql_connection_close(flusher->flush.connection);
    flusher->is_refreshed = false;
    note_success(flusher);
}

static void rest_when_idle(struct flusher *flusher, int64_t now_ms)
{
    if (!flusher->flush.has_parked)
        flusher->unparked_ms = 0;
    if (now_ms >= flusher->idle_ms)
        flush_release_buffers(&flusher->flush);
}

static int64_t flush_time_ms(struct flusher *flusher, const struct shared_snapshot *snapshot,
                             const struct flush_next *next, int64_t now_ms)
{
    const struct write_state *shared = flusher->flush.shared;
    if (next->address != flusher->due_address) {
        int64_t interval_ms = shared->settings->flush_interval_ms;
        flusher->due_address = next->address;
        flusher->due_ms = now_ms + CLAMP(next->received_ms + interval_ms - clock_wall_ms(), 0, interval_ms);
    }
    bool may_wait = flusher->due_ms > now_ms && !snapshot->is_draining && !wal_is_full(shared->wal);
    return MAX(MAX(may_wait ? flusher->due_ms : 0, snapshot->rows_paid_until_ms), flusher->retry_ms);
}

static void flush_now(struct flusher *flusher)
{
    struct error error;
    enum flush_outcome outcome = flush_batch(&flusher->flush, &error);
    flusher->idle_ms = clock_monotonic_ms() + IDLE_AFTER_MS;
    if (outcome == FLUSH_DONE)
        note_success(flusher);
    else
        note_setback(flusher, outcome, &error);
}

static bool is_drained(const struct flusher *flusher)
{
    struct wal_status wal = wal_status(flusher->flush.shared->wal);
    return flusher->flush.cursor.address >= (wal.is_failing ? wal.written : wal.appended);
}

/* Does what is due, or waits. Returns false when the flusher is to end. */
static bool take_turn(struct flusher *flusher)
{
    const struct shared_snapshot snapshot = look(flusher);
    if (snapshot.is_draining && !flusher->is_draining) { /* MySQL gets a fresh chance, whatever went before */
        flusher->is_draining = true;
        flusher->failures = 0;
        flusher->retry_ms = 0;
        backoff_reset(&flusher->backoff);
    }
    if (snapshot.is_stopping ||
        (snapshot.is_draining && flusher->failures >= FAILURES_BEFORE_GIVING_UP_A_DRAIN))
        return false;
    int64_t now_ms = clock_monotonic_ms();
    bool refreshed = snapshot.needs_mysql && now_ms >= flusher->retry_ms &&
                     (snapshot.wants_checkpoints || now_ms >= refresh_time_ms(flusher)) && refresh(flusher);
    now_ms = clock_monotonic_ms();
    int64_t wake_ms = snapshot.needs_mysql ? refresh_time_ms(flusher) : now_ms + REFRESH_MS;
    if (snapshot.wants_checkpoints && !refreshed)
        wake_ms = flusher->retry_ms;
    retry_held_sources(flusher, &snapshot, now_ms);

    struct flush_next next;
    bool has_next = flush_find_next(&flusher->flush, &next);
    schedule_held_sources(flusher);
    if (flusher->unpark_ms != 0)
        wake_ms = MIN(wake_ms, flusher->unpark_ms);
    if (has_next) {
        int64_t flush_ms = flush_time_ms(flusher, &snapshot, &next, now_ms);
        if (flush_ms <= now_ms && flusher->is_refreshed) {
            flush_now(flusher);
            return true;
        }
        if (refreshed && flusher->conflicts == 0)
            note_success(flusher);
        wake_ms = MIN(wake_ms, flush_ms);
    } else {
        if (refreshed)
            note_success(flusher);
        if (snapshot.is_draining && !snapshot.may_get_sources && is_drained(flusher) &&
            !holds_will_pass(&flusher->flush))
            return false;
        if (!snapshot.needs_mysql)
            hang_up(flusher);
        rest_when_idle(flusher, now_ms);
    }
    wait_for_change(flusher, &snapshot, wake_ms);
    return true;
}

static void *run(void *object)
{
    struct flusher *flusher = object;
    struct write_state *shared = flusher->flush.shared;
    while (take_turn(flusher))
        continue;
    mysql_connection_close(flusher->flush.connection);
    MONITOR_HOLD(&shared->monitor);
    shared->lanes[flusher->flush.lane].has_ended = true;
    write_state_notify(shared);
    return NULL;
}

struct flushers *flushers_start(struct write_state *shared)
{
    struct flushers *flushers = g_new(struct flushers, 1);
    *flushers = (struct flushers){shared, g_new0(struct flusher, shared->lane_count)};
    metric_series(&retries_metric, "conflict");
    metric_series(&retries_metric, "failure");
    for (size_t i = 0; i < shared->lane_count; i++) {
        struct flusher *flusher = &flushers->all[i];
        flusher->due_address = UINT64_MAX;
        flush_init(&flusher->flush, shared, i);
        thread_start(&flusher->thread, "flusher", run, flusher);
    }
    return flushers;
}

bool flushers_drain(struct flushers *flushers, int64_t deadline_ms)
{
    struct write_state *shared = flushers->shared;
    size_t ended = 0;
    monitor_enter(&shared->monitor);
    shared->is_draining = true;
    write_state_notify(shared);
    while (ended < shared->lane_count && clock_monotonic_ms() < deadline_ms) {
        if (shared->lanes[ended].has_ended)
            ended++;
        else
            monitor_wait(&shared->monitor, deadline_ms);
    }
    monitor_leave(&shared->monitor);
    return ended == shared->lane_count;
}

void flushers_stop(struct flushers *flushers)
{
    struct write_state *shared = flushers->shared;
    monitor_enter(&shared->monitor);
    shared->is_stopping = true;
    write_state_notify(shared);
    monitor_leave(&shared->monitor);
    for (size_t i = 0; i < shared->lane_count; i++)
        mysql_connection_interrupt(flushers->all[i].flush.connection);
    for (size_t i = 0; i < shared->lane_count; i++) {
        thread_join(&flushers->all[i].thread);
        flush_clear(&flushers->all[i].flush);
    }
    g_free(flushers->all);
    g_free(flushers);
}
