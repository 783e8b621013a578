#include "worker/write_behind/flush/flush.h"

#include <inttypes.h>
#include <malloc.h>

#include "common/clock.h"
#include "common/metrics.h"
#include "worker/database/worker_tables.h"
#include "worker/write_behind/flush/holds.h"

METRIC(
    flushed_metric, METRIC_COUNTER, "writes_flushed_total",
    "Write messages whose transaction is known to have committed, dead letters and skipped ones included.");
METRIC(flush_metric, METRIC_HISTOGRAM, "flush_seconds",
       "Duration of each write-behind transaction that committed.");
METRIC(latency_metric, METRIC_HISTOGRAM, "write_latency_seconds",
       "Time from a write's timestamp in Kafka or its stream to its commit in MySQL.");
METRIC(falls_metric, METRIC_COUNTER, "checkpoint_falls_total",
       "Times that a checkpoint was found to have gone back, as when a MySQL failover forgets commits.");
METRIC(restarts_metric, METRIC_COUNTER, "write_source_restarts_total",
       "Times that a partition or stream was read again from its checkpoint, because the WAL lacked the next "
       "writes.");
METRIC(
    aside_metric, METRIC_COUNTER, "writes_out_of_order_total",
    "Writes in the WAL that the checkpoint had skipped, and that were applied late or became dead letters.");

enum { LOCK_WAIT_SECONDS = 1, LONG_LOCK_WAIT_SECONDS = 5, ERROR_LOCK_WAIT_TIMEOUT = 1205 };
enum { ALL_BATCHES_SIZE = 16 << 20, BATCH_SIZE_LEAST = 1 << 20 };

static struct flusher_share *lane_of(const struct flush *flush)
{
    return &flush->shared->lanes[flush->lane];
}

static bool is_dry_run(const struct flush *flush)
{
    return flush->shared->mode == WRITE_MODE_DRY_RUN;
}

void flush_init(struct flush *flush, struct write_state *shared, size_t lane)
{
    *flush = (struct flush){
        .shared = shared,
        .lane = lane,
        .connection = mysql_connection_new(shared->mysql),
        .applier = applier_new(&shared->settings->apply, shared->mysql),
        .configuration = configuration_hold(shared->latest),
    };
    mysql_connection_set_role(flush->connection, is_dry_run(flush) ? MYSQL_ROLE_ANY : MYSQL_ROLE_PRIMARY);
    wal_cursor_init(&flush->cursor, shared->wal);
    pace_init(&flush->pace, shared->settings);
    struct metric *metrics[] = {&flushed_metric, &flush_metric, &latency_metric, &falls_metric,
                                &restarts_metric};
    for (size_t i = 0; i < G_N_ELEMENTS(metrics); i++)
        metric_series(metrics[i]);
}

void flush_clear(struct flush *flush)
{
    wal_cursor_release(&flush->cursor);
    applier_free(flush->applier);
    mysql_connection_free(flush->connection);
    configuration_release(flush->configuration);
}

void flush_release_buffers(struct flush *flush)
{
    wal_cursor_release(&flush->cursor);
    /* The applier also remembers how long a held write has waited. */
    if (!flush->has_grown || flush->has_parked)
        return;
    flush->has_grown = false;
    applier_free(flush->applier);
    flush->applier =
        applier_new(&write_behind_settings_of(flush->configuration)->apply, flush->shared->mysql);
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

bool flush_connect(struct flush *flush, struct error *error)
{
    struct mysql_connection *connection = flush->connection;
    if (mysql_connection_is_open(connection))
        return true;
    /* The server ends a session that falls silent, which frees the locks of a frozen instance. */
    int64_t silence = (flush->shared->settings->takeover_after_ms + 999) / 1000;
    int64_t lock_wait = flush->lane == write_state_waiting_lane(flush->shared)
                            ? CLAMP(flush->shared->mysql->timeout_ms / 2000, 1, LONG_LOCK_WAIT_SECONDS)
                            : LOCK_WAIT_SECONDS;
    if (mysql_connection_open(connection, error) &&
        mysql_connection_run(connection, error,
                             "SET SESSION wait_timeout = %d, net_write_timeout = %d, "
                             "innodb_lock_wait_timeout = %d, lock_wait_timeout = %d",
                             silence, silence, lock_wait, lock_wait) &&
        (is_dry_run(flush) || worker_tables_ensure(connection, error)))
        return true;
    mysql_connection_close(connection);
    return false;
}

/* Inside the monitor. */
static void tell_wal(struct flush *flush, struct source *source)
{
    uint64_t address = source_settled_address(source);
    if (address != source->kept_address)
        wal_settle(flush->shared->wal, source->name, address);
    source->kept_address = address;
}

/* Inside the monitor. Returns whether it sent the cursor back, to go through the WAL again. */
static bool set_checkpoints(struct flush *flush, const struct flush_plan *plan)
{
    bool goes_back = false;
    for (size_t i = 0; i < plan->sources->len; i++) {
        struct source *source = plan->sources->pdata[i];
        const struct position *checkpoint = &flush_plan_checkpoints(plan)[i].position;
        if (position_compare(checkpoint, &source->checkpoint) < 0) {
            series_add(metric_series(&falls_metric), 1);
            log_warning("the checkpoint of %s fell from %s to %s, as after a MySQL failover; writing the "
                        "difference again",
                        source->name, position_format(source->kind, &source->checkpoint).text,
                        position_format(source->kind, checkpoint).text);
        }
        goes_back |= source_set_checkpoint(source, checkpoint);
        tell_wal(flush, source);
    }
    if (goes_back)
        flush->cursor.address = 0;
    return goes_back;
}

static bool read_checkpoints(struct flush *flush, struct flush_plan *plan, struct error *error)
{
    for (size_t i = 0; is_dry_run(flush) && i < plan->sources->len; i++)
        flush_plan_checkpoints(plan)[i].history = NULL;
    if (checkpoints_read(flush->connection, flush_plan_checkpoints(plan), plan->sources->len, error))
        return true;
    return is_dry_run(flush) && mysql_connection_failure(flush->connection) == MYSQL_FAILURE_MISSING;
}

static bool learn_first_start(struct flush *flush, struct error *error)
{
    struct write_state *shared = flush->shared;
    monitor_enter(&flush->shared->monitor);
    bool is_needed = !shared->knows_first_start && shared->mode == WRITE_MODE_LIVE &&
                     shared->settings->start == KAFKA_START_LATEST && shared->settings->streams.count > 0;
    monitor_leave(&flush->shared->monitor);
    int64_t age_ms = 0;
    if (!is_needed || !checkpoints_age_of_streams(flush->connection, &age_ms, error))
        return !is_needed;
    monitor_enter(&flush->shared->monitor);
    shared->first_start_ms = clock_monotonic_ms() - age_ms;
    shared->knows_first_start = true;
    monitor_leave(&flush->shared->monitor);
    return true;
}

bool flush_refresh_checkpoints(struct flush *flush, struct error *error)
{
    if (!learn_first_start(flush, error))
        return false;
    struct flush_plan plan;
    flush_plan_init(&plan);
    monitor_enter(&flush->shared->monitor);
    struct flusher_share *lane = lane_of(flush);
    lane->wants_checkpoints = false;
    write_state_forget_finished_sources(flush->shared, flush->lane);
    size_t count = lane->sources->len;
    for (size_t i = 0; i < count; i++) {
        struct source *source = lane->sources->pdata[i];
        if (!is_dry_run(flush) || !source->has_checkpoint)
            flush_plan_add_source(&plan, source);
    }
    monitor_leave(&flush->shared->monitor);

    bool read = read_checkpoints(flush, &plan, error);
    monitor_enter(&flush->shared->monitor);
    if (read)
        set_checkpoints(flush, &plan);
    /* A reader that came meanwhile needs a later reading. */
    for (size_t i = 0; read && !lane->wants_checkpoints && i < count; i++)
        ((struct source *)lane->sources->pdata[i])->is_checkpoint_fresh = true;
    monitor_leave(&flush->shared->monitor);
    flush_plan_clear(&plan);
    return read;
}

/* A search through the WAL for the lane's records. */
struct record_search {
    bool may_pass;              /* no earlier record is waiting, so those that have landed can be passed */
    const struct source *first; /* of the batch being collected, if any */

    const struct wal_record *record;
    struct source *source;
    bool is_listed;
    bool has_left_out; /* records that can't share a flush with the first */
};

/* Inside the monitor. */
static bool is_wanted(const struct flush *flush, struct record_search *search)
{
    const struct source *first = search->first;
    struct source *source = g_hash_table_lookup(flush->shared->sources_by_name, search->record->source);
    uint64_t end = flush->cursor.address;
    if (!source || source->flusher != flush->lane || source->is_parked || end <= source->passed_address)
        return false;
    if (first && first != source && (first->goes_alone || source->goes_alone)) {
        search->has_left_out = true;
        return false;
    }
    search->source = source;
    search->is_listed = source_lists(source, flush->cursor.start);
    return !search->may_pass || !source_pass_if_landed(source, search->record, end);
}

/* Finds the next record that isn't known to have landed, with its body. */
static bool next_record(struct flush *flush, struct record_search *search)
{
    while ((search->record = wal_cursor_next(&flush->cursor))) {
        monitor_enter(&flush->shared->monitor);
        bool wanted = is_wanted(flush, search);
        monitor_leave(&flush->shared->monitor);
        if (wanted && wal_cursor_load_body(&flush->cursor))
            return true;
    }
    return false;
}

static void settle(struct flush *flush, int64_t oldest_pending_ms)
{
    uint64_t address = flush->cursor.address;
    monitor_enter(&flush->shared->monitor);
    struct flusher_share *lane = lane_of(flush);
    bool has_unwritten = false;
    lane->address = address;
    for (size_t i = 0; i < lane->sources->len; i++) {
        struct source *source = lane->sources->pdata[i];
        if (source_settle(source, address)) {
            series_add(metric_series(&restarts_metric), 1);
            log_info("%s is read from its checkpoint, %s, in place of %s", source->name,
                     position_format(source->kind, &source->checkpoint).text,
                     position_format(source->kind, &source->head).text);
        }
        tell_wal(flush, source);
        has_unwritten |= source->in_wal > 0 && !source->is_parked;
    }
    if (oldest_pending_ms != 0 || !has_unwritten)
        lane->oldest_pending_ms = oldest_pending_ms;
    monitor_leave(&flush->shared->monitor);
    if (flush->lane != write_state_waiting_lane(flush->shared))
        wal_release(flush->shared->wal, flush->lane, address);
}

bool flush_find_next(struct flush *flush, struct flush_next *next)
{
    struct record_search found = {.may_pass = true};
    if (!next_record(flush, &found)) {
        settle(flush, 0);
        return false;
    }
    *next = (struct flush_next){flush->cursor.start, found.record->received_ms};
    found.may_pass = false;
    while (found.record->message_count == 0 && next_record(flush, &found))
        continue;
    flush->cursor.address = next->address;
    settle(flush, found.record ? wal_format_first_timestamp_ms(found.record) : 0);
    return true;
}

/* Takes reloaded tables, and returns the bytes that a batch may hold. */
static size_t prepare(struct flush *flush)
{
    struct write_state *shared = flush->shared;
    monitor_enter(&flush->shared->monitor);
    const struct configuration *latest = configuration_hold(shared->latest);
    size_t lanes_in_use = CLAMP(shared->sources->len, 2, MAX((size_t)shared->settings->flushers, 2));
    monitor_leave(&flush->shared->monitor);
    if (latest != flush->configuration)
        applier_configure(flush->applier, &write_behind_settings_of(latest)->apply);
    configuration_release(flush->configuration);
    flush->configuration = latest;
    return MAX(ALL_BATCHES_SIZE / lanes_in_use, BATCH_SIZE_LEAST);
}

/* Returns whether it left out records that come before the cursor. */
static bool collect(struct flush *flush, struct flush_plan *plan, size_t limit)
{
    size_t size_limit = prepare(flush);
    struct record_search found = {0};
    /* The first record may be partly flushed already, so it doesn't count. */
    size_t uncounted = 0;
    while (plan->message_count - uncounted < limit && plan->size < size_limit && next_record(flush, &found)) {
        flush_plan_add(plan, found.source, found.record, flush->cursor.start, flush->cursor.address,
                       found.is_listed);
        found.first = plan->sources->pdata[0];
        if (plan->entries->len == 1)
            uncounted = plan->message_count;
    }
    return found.has_left_out;
}

static void observe_latency(const struct flush_plan *plan)
{
    struct series *latency = metric_series(&latency_metric);
    const struct write_record *writes = flush_plan_writes(plan);
    int64_t now_ms = clock_wall_ms();
    for (size_t first = 0, end = 0; first < plan->writes->len; first = end) {
        int64_t timestamp_ms = writes[first].timestamp_ms;
        while (end < plan->writes->len && writes[end].timestamp_ms == timestamp_ms)
            end++;
        if (timestamp_ms > 0)
            series_observe(latency, (double)MAX(now_ms - timestamp_ms, 0) / 1000, end - first);
    }
}

static void report_asides(const struct flush_plan *plan)
{
    series_add(metric_series(&aside_metric), (double)plan->aside_count);
    for (size_t i = 0; plan->aside_count > 0 && i < plan->sources->len; i++) {
        const char *name = ((const struct source *)plan->sources->pdata[i])->name;
        const struct write_record *first = NULL, *last = NULL;
        size_t count = 0;
        for (const struct write_record *write = flush_plan_writes(plan);
             write < flush_plan_writes(plan) + plan->writes->len; write++) {
            if (write->source != name || (!write->is_late && !write->refusal))
                continue;
            last = write;
            first = count++ == 0 ? write : first;
        }
        if (count > 0)
            log_warning(
                "%s: the checkpoint had passed by %zu writes in this WAL, from %.*s to %.*s. They have now "
                "been applied out of order, or are dead letters",
                name, count, TEXT_FORMAT(first->position), TEXT_FORMAT(last->position));
    }
}

static void note_commit(struct flush *flush, struct flush_plan *plan, size_t rows, int64_t started_us)
{
    struct write_state *shared = flush->shared;
    size_t count = plan->writes->len;
    int64_t duration_us = g_get_monotonic_time() - started_us;
    pace_note_flush(&flush->pace, count, rows, duration_us / 1000);
    if (count > 0 && !is_dry_run(flush)) {
        log_debug("flusher %zu wrote %zu messages as %zu rows in %" PRId64 " ms", flush->lane, count, rows,
                  duration_us / 1000);
        applier_committed(flush->applier);
        series_add(metric_series(&flushed_metric), (double)count);
        series_observe(metric_series(&flush_metric), (double)duration_us / 1e6, 1);
        observe_latency(plan);
        report_asides(plan);
    }
    if (plan->finished_count < plan->entries->len)
        flush->cursor.address = flush_plan_entry_at(plan, plan->finished_count)->start;
    flush_plan_end(plan, true);
    for (size_t i = 0; is_dry_run(flush) && i < plan->sources->len; i++) { /* it keeps no history */
        history_clear(flush_plan_checkpoints(plan)[i].history);
        history_init(flush_plan_checkpoints(plan)[i].history);
    }
    MONITOR_HOLD(&flush->shared->monitor);
    shared->aside_count += plan->aside_count;
    shared->flushed_count += count;
    shared->rows_paid_until_us = pace_charge(&flush->pace, shared->rows_paid_until_us, rows, started_us);
    for (size_t i = 0; i < plan->finished_count; i++) {
        const struct plan_entry *entry = flush_plan_entry_at(plan, i);
        source_pass_record(entry->source, &entry->record, entry->verdict, &entry->branch, entry->end);
    }
    set_checkpoints(flush, plan);
    holds_note_commit(flush, plan);
}

static struct apply_result apply(struct flush *flush, const struct flush_plan *plan, struct error *error)
{
    size_t count = plan->writes->len;
    if (count == 0)
        return (struct apply_result){.status = APPLY_DONE};
    if (!is_dry_run(flush))
        return applier_apply(flush->applier, flush->connection, flush_plan_writes(plan), count,
                             clock_wall_ms(), error);
    bool counted = applier_dry_run(flush->applier, flush->connection, flush_plan_writes(plan), count,
                                   clock_wall_ms(), error);
    return (struct apply_result){.status = counted ? APPLY_DONE : APPLY_RETRY};
}

/* The same records come next again. */
static void roll_back(struct flush *flush, struct flush_plan *plan)
{
    struct error ignored;
    if (mysql_connection_is_open(flush->connection) &&
        !mysql_connection_run(flush->connection, &ignored, MYSQL_SQL_ROLLBACK))
        mysql_connection_close(flush->connection);
    flush_plan_end(plan, false);
    flush->cursor.address = MIN(flush->cursor.address, flush_plan_entry_at(plan, 0)->start);
}

static enum flush_outcome fail(struct flush *flush, struct flush_plan *plan, const struct error *error)
{
    bool is_conflict = mysql_connection_is_open(flush->connection) &&
                       mysql_connection_failure(flush->connection) == MYSQL_FAILURE_CONFLICT;
    bool has_waited =
        is_conflict && mysql_connection_error_code(flush->connection) == ERROR_LOCK_WAIT_TIMEOUT;
    roll_back(flush, plan);
    if (has_waited) {
        holds_note_lock_wait(flush, plan, error->message);
        return FLUSH_WAITED;
    }
    if (plan->writes->len > 0)
        pace_note_failure(&flush->pace, plan->writes->len);
    return is_conflict ? FLUSH_CONFLICT : FLUSH_FAILED;
}

/* A COMMIT of unknown outcome needs no care of its own: the next attempt finds the checkpoint moved or not.
 */
static enum flush_outcome transact(struct flush *flush, struct flush_plan *plan, size_t limit,
                                   struct error *error)
{
    int64_t started_us = g_get_monotonic_time();
    struct checkpoint *checkpoints = flush_plan_checkpoints(plan);
    size_t count = plan->sources->len;
    if (!is_dry_run(flush) && !checkpoints_begin(flush->connection, checkpoints, count, error))
        return fail(flush, plan, error);
    monitor_enter(&flush->shared->monitor);
    bool goes_back = set_checkpoints(flush, plan);
    monitor_leave(&flush->shared->monitor);
    if (goes_back) {
        roll_back(flush, plan);
        return FLUSH_DONE;
    }
    if (!evidence_make_plan(plan, limit, flush->shared, flush->connection, error))
        return fail(flush, plan, error);
    struct apply_result result =
        plan->undecided ? (struct apply_result){.status = APPLY_HOLD} : apply(flush, plan, error);
    if (result.status == APPLY_HOLD) {
        roll_back(flush, plan);
        flush->limit_once = result.applicable; /* the writes before the held one go first, by themselves */
        if (result.applicable == 0)
            holds_park(flush, plan, result.waits_for_schema ? HOLD_SCHEMA : HOLD_OPERATOR, error->message);
        return FLUSH_DONE;
    }
    if (result.status == APPLY_RACED) {
        roll_back(flush, plan);
        return FLUSH_CONFLICT;
    }
    if (result.status != APPLY_DONE ||
        (!is_dry_run(flush) && !checkpoints_commit(flush->connection, checkpoints, count, error)))
        return fail(flush, plan, error);
    note_commit(flush, plan, result.rows, started_us);
    return FLUSH_DONE;
}

enum flush_outcome flush_batch(struct flush *flush, struct error *error)
{
    size_t limit = flush->limit_once ? flush->limit_once : pace_limit(&flush->pace);
    flush->limit_once = 0;
    struct flush_plan plan;
    flush_plan_init(&plan);
    uint64_t start = flush->cursor.address;
    bool has_left_out = collect(flush, &plan, limit);
    flush->has_grown |= plan.size >= BATCH_SIZE_LEAST / 2;
    enum flush_outcome outcome = plan.entries->len > 0 ? transact(flush, &plan, limit, error) : FLUSH_DONE;
    if (has_left_out)
        flush->cursor.address = MIN(flush->cursor.address, start);
    flush_plan_clear(&plan);
    return outcome;
}
