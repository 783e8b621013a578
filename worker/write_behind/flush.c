#include "worker/write_behind/flush.h"

#include <inttypes.h>
#include <malloc.h>

#include "common/clock.h"
#include "common/metrics.h"
#include "worker/write_behind/plan.h"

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
       "Times that a partition or stream was read again from its checkpoint, because the WAL didn't lead on "
       "from it.");

enum { ALL_BATCHES_SIZE = 16 << 20, BATCH_SIZE_LEAST = 1 << 20 };

static void enter(const struct flush *flush)
{
    monitor_enter(&flush->ledger->monitor);
}

static void leave(const struct flush *flush)
{
    monitor_leave(&flush->ledger->monitor);
}

static struct lane *lane_of(const struct flush *flush)
{
    return &flush->ledger->lanes[flush->lane];
}

static bool is_dry_run(const struct flush *flush)
{
    return flush->ledger->mode == LEDGER_DRY_RUN;
}

void flush_init(struct flush *flush, struct ledger *ledger, size_t lane)
{
    *flush = (struct flush){
        .ledger = ledger,
        .lane = lane,
        .connection = mysql_connection_new(ledger->mysql),
        .applier = applier_new(&ledger->settings->apply, ledger->mysql),
        .configuration = configuration_hold(ledger->latest),
    };
    wal_cursor_init(&flush->cursor, ledger->wal);
    pace_init(&flush->pace, ledger->settings);
    struct metric *metrics[] = {&flushed_metric, &flush_metric, &latency_metric, &falls_metric,
                                &restarts_metric};
    for (size_t i = 0; i < G_N_ELEMENTS(metrics); i++)
        metric_series(metrics[i]);
}

void flush_clear(struct flush *flush)
{
    wal_cursor_rest(&flush->cursor);
    applier_free(flush->applier);
    mysql_connection_free(flush->connection);
    configuration_release(flush->configuration);
}

void flush_rest(struct flush *flush)
{
    wal_cursor_rest(&flush->cursor);
    /* The applier also remembers how long a held write has waited. */
    if (!flush->has_grown || flush->has_parked)
        return;
    flush->has_grown = false;
    applier_free(flush->applier);
    flush->applier =
        applier_new(&write_behind_settings_of(flush->configuration)->apply, flush->ledger->mysql);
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
    int64_t silence = (flush->ledger->settings->takeover_after_ms + 999) / 1000;
    if (mysql_connection_open(connection, error) &&
        mysql_connection_run(connection, error, "SET SESSION wait_timeout = %d, net_write_timeout = %d",
                             silence, silence) &&
        (is_dry_run(flush) || worker_tables_ensure(connection, error)))
        return true;
    mysql_connection_close(connection);
    return false;
}

/* Inside the monitor. Returns whether to go through the WAL again. */
static bool set_checkpoint(struct flush *flush, struct source *source, const struct position *checkpoint)
{
    if (position_compare(checkpoint, &source->checkpoint) < 0) {
        series_add(metric_series(&falls_metric), 1);
        log_warning("the checkpoint of %s fell from %s to %s, as after a MySQL failover; writing the "
                    "difference again",
                    source->name, position_format(source->kind, &source->checkpoint).text,
                    position_format(source->kind, checkpoint).text);
    }
    if (checkpoint->epoch > source->checkpoint.epoch && checkpoint->epoch > source->head.epoch &&
        source->in_wal > 0)
        log_warning("%s was started anew by an operator or another instance. This WAL has %" PRId64
                    " earlier writes, up to %s, and any that MySQL lacked then are left out; "
                    "`cachewarden wal inspect --messages` shows them",
                    source->name, source->in_wal, position_format(source->kind, &source->head).text);
    wal_set_checkpoint(flush->ledger->wal, source->name, checkpoint);
    return source_set_checkpoint(source, checkpoint);
}

/* Inside the monitor. Returns whether it sent the cursor back. */
static bool set_checkpoints(struct flush *flush, const struct plan *plan)
{
    bool goes_back = false;
    for (size_t i = 0; i < plan->sources->len; i++)
        goes_back |= set_checkpoint(flush, plan->sources->pdata[i], &plan_checkpoints(plan)[i].position);
    if (goes_back)
        flush->cursor.address = 0;
    return goes_back;
}

static bool read_checkpoints(struct flush *flush, struct plan *plan, struct error *error)
{
    if (checkpoints_read(flush->connection, plan_checkpoints(plan), plan->sources->len, error))
        return true;
    return is_dry_run(flush) && mysql_connection_failure(flush->connection) == MYSQL_FAILURE_MISSING;
}

bool flush_refresh_checkpoints(struct flush *flush, struct error *error)
{
    struct plan plan;
    plan_init(&plan);
    enter(flush);
    struct lane *lane = lane_of(flush);
    lane->wants_checkpoints = false;
    size_t count = lane->sources->len;
    for (size_t i = 0; i < count; i++) {
        struct source *source = lane->sources->pdata[i];
        if (!is_dry_run(flush) || !source->has_checkpoint)
            plan_add_source(&plan, source);
    }
    leave(flush);

    bool read = read_checkpoints(flush, &plan, error);
    enter(flush);
    if (read)
        set_checkpoints(flush, &plan);
    /* A reader that came meanwhile needs a later reading. */
    for (size_t i = 0; read && !lane->wants_checkpoints && i < count; i++)
        ((struct source *)lane->sources->pdata[i])->is_checkpoint_fresh = true;
    leave(flush);
    plan_clear(&plan);
    return read;
}

/* The lane's next record that the checkpoint isn't known to cover, with its body. */
static const struct wal_record *next_record(struct flush *flush, struct source **found)
{
    for (const struct wal_record *record; (record = wal_cursor_next(&flush->cursor));) {
        enter(flush);
        struct source *source = *found = ledger_source(flush->ledger, record->source);
        bool is_wanted = source->flusher == flush->lane && !source->is_parked;
        if (is_wanted && follow_is_covered(record, &source->checkpoint)) {
            source_pass_record(source, record, FOLLOW_COVERED, flush->cursor.address);
            is_wanted = false;
        }
        leave(flush);
        if (is_wanted && wal_cursor_load_body(&flush->cursor))
            return record;
    }
    return NULL;
}

static int64_t first_timestamp_ms(const struct wal_record *record)
{
    size_t offset = 0;
    struct source_message first;
    if (!wal_format_next_message(record, &offset, &first) || first.timestamp_ms <= 0)
        return record->received_ms;
    return MIN(first.timestamp_ms, record->received_ms);
}

static void settle(struct flush *flush, int64_t oldest_pending_ms)
{
    uint64_t address = flush->cursor.address;
    enter(flush);
    struct lane *lane = lane_of(flush);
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
        has_unwritten |= source->in_wal > 0 && !source->is_parked;
    }
    if (oldest_pending_ms != 0 || !has_unwritten)
        lane->oldest_pending_ms = oldest_pending_ms;
    leave(flush);
    wal_release(flush->ledger->wal, flush->lane, address);
}

bool flush_find_next(struct flush *flush, struct flush_next *next)
{
    struct source *source = NULL;
    const struct wal_record *record = next_record(flush, &source);
    if (!record) {
        settle(flush, 0);
        return false;
    }
    *next = (struct flush_next){flush->cursor.start, record->received_ms};
    while (record && record->message_count == 0)
        record = next_record(flush, &source);
    flush->cursor.address = next->address;
    settle(flush, record ? first_timestamp_ms(record) : 0);
    return true;
}

/* Takes reloaded tables, and returns the bytes that a batch may hold. */
static size_t prepare(struct flush *flush)
{
    struct ledger *ledger = flush->ledger;
    enter(flush);
    const struct configuration *latest = configuration_hold(ledger->latest);
    size_t lanes_in_use = CLAMP(ledger->sources->len, 2, MAX(ledger->lane_count, 2));
    leave(flush);
    if (latest != flush->configuration)
        applier_configure(flush->applier, &write_behind_settings_of(latest)->apply);
    configuration_release(flush->configuration);
    flush->configuration = latest;
    return MAX(ALL_BATCHES_SIZE / lanes_in_use, BATCH_SIZE_LEAST);
}

static void collect(struct flush *flush, struct plan *plan, size_t limit)
{
    size_t size_limit = prepare(flush);
    struct source *source = NULL;
    const struct wal_record *record = NULL;
    /* The first record may be partly flushed already, so it doesn't count. */
    size_t uncounted = 0;
    while (plan->message_count - uncounted < limit && plan->size < size_limit &&
           (record = next_record(flush, &source))) {
        if (plan->entries->len == 0)
            uncounted = record->message_count;
        plan_add(plan, source, record, flush->cursor.start, flush->cursor.address);
    }
}

static void observe_latency(const struct plan *plan)
{
    struct series *latency = metric_series(&latency_metric);
    const struct write_record *writes = plan_writes(plan);
    int64_t now_ms = clock_wall_ms();
    for (size_t first = 0, end = 0; first < plan->writes->len; first = end) {
        int64_t timestamp_ms = writes[first].timestamp_ms;
        while (end < plan->writes->len && writes[end].timestamp_ms == timestamp_ms)
            end++;
        if (timestamp_ms > 0)
            series_observe(latency, (double)MAX(now_ms - timestamp_ms, 0) / 1000, end - first);
    }
}

/* Inside the monitor. */
static void pass_entries(const struct plan *plan)
{
    for (size_t i = 0; i < plan->entries->len && plan_entry_at(plan, i)->first_write != SIZE_MAX; i++) {
        const struct plan_entry *entry = plan_entry_at(plan, i);
        struct source *source = entry->source;
        if (i < plan->finished_count)
            source_pass_record(source, &entry->record, entry->verdict, entry->end);
        if (source->hold_reason && entry->verdict == FOLLOW_NEXT) {
            log_info("%s is being written again", source->name);
            g_clear_pointer(&source->hold_reason, g_free);
        }
    }
}

static void note_commit(struct flush *flush, const struct plan *plan, size_t rows, int64_t started_us)
{
    struct ledger *ledger = flush->ledger;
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
    }
    if (plan->finished_count < plan->entries->len)
        flush->cursor.address = plan_entry_at(plan, plan->finished_count)->start;
    enter(flush);
    ledger->flushed_count += count;
    ledger->rows_paid_until_us = pace_charge(&flush->pace, ledger->rows_paid_until_us, rows, started_us);
    pass_entries(plan);
    set_checkpoints(flush, plan);
    leave(flush);
}

/* The writes before the held one go first, by themselves. Then its source is set aside, so that the others go
 * on. */
static void note_hold(struct flush *flush, const struct plan *plan, size_t applicable, const char *reason)
{
    flush->limit_once = applicable;
    if (applicable > 0)
        return;
    const struct plan_entry *entry = plan_entry_of_write(plan, 0);
    struct source *source = entry->source;
    enter(flush);
    if (!source->hold_reason)
        log_error("%s waits at %.*s: %s", source->name, TEXT_FORMAT(plan_writes(plan)->position), reason);
    g_free(source->hold_reason);
    source->hold_reason = g_strdup(reason);
    source->hold_address = plan_start_of_source(plan, source);
    source->hold_timestamp_ms = first_timestamp_ms(&entry->record);
    source->is_parked = flush->has_parked = true;
    leave(flush);
}

void flush_unpark(struct flush *flush)
{
    enter(flush);
    for (size_t i = 0; i < lane_of(flush)->sources->len; i++) {
        struct source *source = lane_of(flush)->sources->pdata[i];
        if (source->is_parked)
            flush->cursor.address = MIN(flush->cursor.address, source->hold_address);
        source->is_parked = false;
    }
    flush->has_parked = false;
    leave(flush);
}

static struct apply_result apply(struct flush *flush, const struct plan *plan, struct error *error)
{
    size_t count = plan->writes->len;
    if (count == 0)
        return (struct apply_result){.status = APPLY_DONE};
    if (!is_dry_run(flush))
        return applier_apply(flush->applier, flush->connection, plan_writes(plan), count, clock_wall_ms(),
                             error);
    bool counted =
        applier_dry_run(flush->applier, flush->connection, plan_writes(plan), count, clock_wall_ms(), error);
    return (struct apply_result){.status = counted ? APPLY_DONE : APPLY_RETRY};
}

static void roll_back(struct flush *flush)
{
    struct error ignored;
    if (mysql_connection_is_open(flush->connection) &&
        !mysql_connection_run(flush->connection, &ignored, MYSQL_SQL_ROLLBACK))
        mysql_connection_close(flush->connection);
}

static enum flush_outcome fail(struct flush *flush, const struct plan *plan)
{
    bool is_conflict = mysql_connection_is_open(flush->connection) &&
                       mysql_connection_failure(flush->connection) == MYSQL_FAILURE_CONFLICT;
    roll_back(flush);
    if (plan->writes->len > 0)
        pace_note_failure(&flush->pace, plan->writes->len);
    flush->cursor.address = plan_entry_at(plan, 0)->start;
    return is_conflict ? FLUSH_CONFLICT : FLUSH_FAILED;
}

/* A COMMIT of unknown outcome needs no care of its own: the next attempt finds the checkpoint moved or not.
 */
static enum flush_outcome transact(struct flush *flush, struct plan *plan, size_t limit, struct error *error)
{
    int64_t started_us = g_get_monotonic_time();
    struct checkpoint *checkpoints = plan_checkpoints(plan);
    size_t count = plan->sources->len;
    if (!is_dry_run(flush) && !checkpoints_begin(flush->connection, checkpoints, count, error))
        return fail(flush, plan);
    enter(flush);
    bool goes_back = set_checkpoints(flush, plan);
    leave(flush);
    if (goes_back) {
        roll_back(flush);
        return FLUSH_DONE;
    }
    plan_make(plan, limit);
    struct apply_result result = apply(flush, plan, error);
    if (result.status == APPLY_HOLD) {
        roll_back(flush);
        flush->cursor.address = plan_entry_at(plan, 0)->start;
        note_hold(flush, plan, result.applicable, error->message);
        return FLUSH_DONE;
    }
    if (result.status != APPLY_DONE ||
        (!is_dry_run(flush) && !checkpoints_commit(flush->connection, checkpoints, count, error)))
        return fail(flush, plan);
    note_commit(flush, plan, result.rows, started_us);
    return FLUSH_DONE;
}

enum flush_outcome flush_batch(struct flush *flush, struct error *error)
{
    size_t limit = flush->limit_once ? flush->limit_once : pace_limit(&flush->pace);
    flush->limit_once = 0;
    struct plan plan;
    plan_init(&plan);
    collect(flush, &plan, limit);
    flush->has_grown |= plan.size >= BATCH_SIZE_LEAST / 2;
    enum flush_outcome outcome = plan.entries->len > 0 ? transact(flush, &plan, limit, error) : FLUSH_DONE;
    plan_clear(&plan);
    return outcome;
}
