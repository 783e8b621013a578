#include "worker/write_behind/apply/ids.h"

#include "common/clock.h"
#include "common/hash_table.h"
#include "common/log.h"
#include "common/thread.h"

enum {
    FEWEST_CLAIMED = 32, /* for fewer, a savepoint costs more than it saves */
    LOOK_UPS_AFTER_RESEND = 16,
    PRUNED_PER_STATEMENT = 2000,
    LONGEST_PRUNING_MS = 250,
    LONGEST_PASS_INTERVAL_MS = 60 * 1000,
    LONGEST_BACKLOG_MS = 7 * 24 * 3600 * 1000, /* an older timestamp is more likely wrong than late */
    LARGEST_QUIET_SKEW_MS = 10 * 60 * 1000,
    SHORTEST_BACKLOG_PERIOD_MS = 6000, /* a held source is offered again within this */
};

#define DATABASE_TIME_SQL "SELECT ROUND(UNIX_TIMESTAMP(NOW(3)) * 1000)"

/* What all the flushers have seen. It outlives their appliers. */
static struct {
    GMutex lock;
    struct id_clock clock;
    struct recent_least backlog; /* when the oldest write was produced, of those lately offered */
    bool has_warned;
} shared;

static struct id_time read_clock(int64_t now_ms, const struct mysql_result *database_time, int64_t window_ms)
{
    struct clock_readings readings = {now_ms, mysql_result_integer(database_time, 0, 0),
                                      clock_monotonic_ms()};
    MUTEX_HOLD(&shared.lock);
    struct id_time time = id_clock_read(&shared.clock, readings, window_ms);
    bool is_far_apart = ABS(readings.worker - readings.database) > LARGEST_QUIET_SKEW_MS;
    if (is_far_apart && !shared.has_warned)
        log_warning("this machine's clock and MySQL's are %" G_GINT64_FORMAT
                    " s apart, so ids are kept that much longer",
                    ABS(readings.worker - readings.database) / 1000);
    shared.has_warned = is_far_apart;
    return time;
}

/* The digest is stored, so this must never change: that of the table, the id and the key's values, summed
 * over the writes of a group. */
struct write_id *ids_find(struct write_batch *batch, const struct write *first,
                          const struct write_message *message)
{
    struct digest sum = {0};
    for (size_t i = 0; i < message->count; i++) {
        struct text parts[2 + WRITE_MESSAGE_MOST_KEY_COLUMNS] = {text_from(first[i].table_name), message->id};
        struct digest term =
            digest_of(parts, 2 + write_item_key_texts(&message->items[i], parts + 2), batch->arena);
        digest_add(&sum, &term);
    }
    return digest_set_get(batch->ids, sum, sizeof(struct write_id), batch->arena);
}

struct receipt {
    struct digest digest;
    size_t first_write;
};

void ids_add_receipt(struct write_batch *batch, struct text digits)
{
    struct receipt *receipt = ARENA_NEW(batch->arena, struct receipt, 1);
    receipt->first_write = batch->count;
    for (size_t i = 0; i < sizeof receipt->digest.bytes; i++)
        receipt->digest.bytes[i] = (unsigned char)(g_ascii_xdigit_value(digits.data[2 * i]) * 16 +
                                                   g_ascii_xdigit_value(digits.data[2 * i + 1]));
    if (!batch->receipts)
        batch->receipts = ARENA_ADOPT(batch->arena, g_ptr_array_new(), g_ptr_array_unref);
    g_ptr_array_add(batch->receipts, receipt);
}

static void append_batch_time(GString *sql, const void *receipt G_GNUC_UNUSED, const void *batch)
{
    units_append(sql, ((const struct write_batch *)batch)->id_time.latest, 0);
}

/* A message that is sent or applied again brings the same receipt. */
static void store_receipts(struct write_batch *batch)
{
    g_autoptr(GPtrArray) landed = g_ptr_array_new();
    for (unsigned i = 0; batch->receipts && i < batch->receipts->len; i++) {
        struct receipt *receipt = batch->receipts->pdata[i];
        if (write_group_outcome(&batch->writes[receipt->first_write]) != OUTCOME_REFUSED)
            g_ptr_array_add(landed, receipt);
    }
    digests_add_statements(
        &batch->sql_batch, landed,
        (struct digest_statement){.head = "INSERT IGNORE INTO cachewarden_ids (digest, seen_at_ms) VALUES ",
                                  .append_values = append_batch_time,
                                  .context = batch});
}

static void append_seen_time(GString *sql, const void *id, const void *context G_GNUC_UNUSED)
{
    units_append(sql, ((const struct write_id *)id)->seen_ms, 0);
}

/* Trouble with the table of ids holds up only the sources that use them. */
static bool run_for_ids(struct write_batch *batch)
{
    if (sql_batch_run(&batch->sql_batch, batch->arena, batch->error))
        return true;
    size_t first = 0, last = batch->receipts ? ((struct receipt *)batch->receipts->pdata[0])->first_write
                                             : batch->count - 1;
    while (!batch->writes[first].id && first < last)
        first++;
    return batch->sql_batch.error_code == MYSQL_ERROR_DUPLICATE_ENTRY
               ? write_batch_lose_race(batch)
               : write_batch_fail(batch, batch->sql_batch.failure, batch->writes[first].record);
}

static bool run_statement(struct write_batch *batch, const char *sql)
{
    sql_batch_clear(&batch->sql_batch);
    g_string_append(batch->sql_batch.sql, sql);
    sql_batch_end_statement(&batch->sql_batch);
    return run_for_ids(batch);
}

/* A producer's timestamp can only make an id last longer. One whose clock is ahead dates its resends ahead
 * too. */
static void date_writes(struct write_batch *batch)
{
    const struct id_time *now = &batch->id_time;
    for (size_t i = 0; i < batch->count; i++) {
        struct write *write = &batch->writes[i];
        int64_t stamp_ms = batch->records[write->record].timestamp_ms;
        if (!write->id)
            continue;
        write->produced_ms = stamp_ms > 0 ? MIN(stamp_ms, now->earliest) : now->earliest;
        write->id->seen_ms =
            MAX(write->id->seen_ms, CLAMP(stamp_ms, now->latest, now->latest + LONGEST_BACKLOG_MS));
    }
}

static void add_inserts(struct sql_batch *sql_batch, GPtrArray *ids)
{
    digests_add_statements(
        sql_batch, ids,
        (struct digest_statement){.head = "INSERT INTO cachewarden_ids (digest, seen_at_ms) VALUES ",
                                  .append_values = append_seen_time});
}

/* Where resends are rare, storing all the ids at once shows that they are new, and saves reading them. */
static bool try_to_claim(struct write_batch *batch, GPtrArray *ids)
{
    if (!run_statement(batch, "SAVEPOINT cachewarden_ids"))
        return false;
    add_inserts(&batch->sql_batch, ids);
    batch->has_claimed_ids = run_for_ids(batch);
    return batch->has_claimed_ids || (batch->result.status == APPLY_RACED &&
                                      run_statement(batch, "ROLLBACK TO SAVEPOINT cachewarden_ids"));
}

/* Takes no locks: if another flusher stores one of them meanwhile, storing it here fails. */
static bool look_up(struct write_batch *batch, GPtrArray *ids, unsigned *look_ups_left)
{
    struct sql_batch *sql_batch = &batch->sql_batch;
    sql_batch_clear(sql_batch);
    digests_add_statements(
        sql_batch, ids,
        (struct digest_statement){.head = "SELECT digest, seen_at_ms FROM cachewarden_ids WHERE digest IN (",
                                  .tail = ")"});
    if (!run_for_ids(batch))
        return false;
    *look_ups_left -= *look_ups_left > 0;
    for (size_t i = 0; i < sql_batch_count(sql_batch); i++) {
        const struct mysql_result *result = sql_batch_result(sql_batch, i);
        for (size_t row = 0; row < result->row_count; row++) {
            struct write_id *id = digest_set_find(batch->ids, mysql_result_text(result, row, 0));
            id->is_stored = true;
            id->expires_ms = mysql_result_integer(result, row, 1) + batch->id_window_ms;
            *look_ups_left = LOOK_UPS_AFTER_RESEND;
        }
    }
    return true;
}

bool ids_read(struct write_batch *batch, unsigned *look_ups_left)
{
    if (g_hash_table_size(batch->ids) == 0 && !batch->receipts && !batch->has_versioned_deletes)
        return true;
    if (!run_statement(batch, DATABASE_TIME_SQL))
        return false;
    batch->id_time = read_clock(clock_wall_ms(), sql_batch_result(&batch->sql_batch, 0), batch->id_window_ms);
    date_writes(batch);
    g_autoptr(GPtrArray) ids = g_ptr_array_new();
    FOR_EACH_KEY (struct write_id, id, batch->ids)
        g_ptr_array_add(ids, id);
    if (ids->len >= FEWEST_CLAIMED && *look_ups_left == 0 && !try_to_claim(batch, ids))
        return false;
    return batch->has_claimed_ids || look_up(batch, ids, look_ups_left);
}

bool ids_store(struct write_batch *batch)
{
    g_autoptr(GPtrArray) added = g_ptr_array_new();
    g_autoptr(GPtrArray) removed = g_ptr_array_new(); /* claimed in vain, or expired */
    FOR_EACH_KEY (struct write_id, id, batch->ids) {
        bool has_landed = write_has_landed(id->holder);
        if (has_landed && !batch->has_claimed_ids)
            g_ptr_array_add(added, id);
        if (has_landed ? id->is_stored : batch->has_claimed_ids)
            g_ptr_array_add(removed, id);
    }
    struct sql_batch *sql_batch = &batch->sql_batch;
    sql_batch_clear(sql_batch);
    int64_t latest_removed_ms =
        batch->has_claimed_ids ? INT64_MAX : batch->id_time.earliest - batch->id_window_ms;
    digests_add_statements(
        sql_batch, removed,
        (struct digest_statement){
            .head = "DELETE FROM cachewarden_ids WHERE digest IN (",
            .tail = arena_format(batch->arena, ") AND seen_at_ms <= %" G_GINT64_FORMAT, latest_removed_ms)});
    add_inserts(sql_batch, added);
    store_receipts(batch);
    return run_for_ids(batch);
}

static int64_t pass_interval_ms(int64_t window_ms)
{
    return MIN(window_ms, LONGEST_PASS_INTERVAL_MS);
}

static int64_t backlog_period_ms(int64_t window_ms)
{
    return MAX(pass_interval_ms(window_ms), SHORTEST_BACKLOG_PERIOD_MS);
}

/* Returns the earliest time that any thread has lately noted. */
static int64_t oldest_backlog_ms(int64_t produced_ms, int64_t window_ms)
{
    MUTEX_HOLD(&shared.lock);
    return recent_least_note(&shared.backlog, produced_ms, backlog_period_ms(window_ms),
                             clock_monotonic_ms());
}

/* A resend may wait behind any write, with an id or without. Pruning is a pass behind in any case. */
void ids_note_backlog(const struct write_batch *batch)
{
    int64_t oldest_ms = G_MAXINT64;
    for (size_t i = 0; i < batch->record_count; i++) {
        if (batch->records[i].timestamp_ms > 0)
            oldest_ms = MIN(oldest_ms, batch->records[i].timestamp_ms);
    }
    if (oldest_ms < batch->now_ms - pass_interval_ms(batch->id_window_ms))
        oldest_backlog_ms(oldest_ms, batch->id_window_ms);
}

/* An instance with a backlog tells the others in a row of the table, which expires like an id. Its digest is
 * eight zero bytes and then the backlog's time, big-endian. Lowers `backlog_ms` to the oldest such time. */
static bool share_backlog(struct mysql_connection *connection, struct id_time now, int64_t window_ms,
                          int64_t *backlog_ms, struct arena *arena, struct error *error)
{
    int64_t period_ms = backlog_period_ms(window_ms);
    const guint64 notice[2] = {0, GUINT64_TO_BE((guint64)*backlog_ms)};
    struct text digest = {(const char *)notice, sizeof notice};
    if (*backlog_ms < now.earliest - pass_interval_ms(window_ms) &&
        !mysql_connection_run(connection, error,
                              "REPLACE INTO cachewarden_ids (digest, seen_at_ms) VALUES (%b, %d)", digest,
                              now.latest + 3 * period_ms))
        return false;
    struct mysql_result oldest;
    if (!mysql_connection_query(
            connection, &oldest, arena, error,
            "SELECT CONV(HEX(SUBSTRING(digest, 9)), 16, 10) FROM cachewarden_ids FORCE INDEX (PRIMARY) "
            "WHERE digest < %b AND seen_at_ms > %d ORDER BY digest LIMIT 1",
            digest, now.earliest))
        return false;
    if (oldest.row_count > 0)
        *backlog_ms = mysql_result_integer(&oldest, 0, 0);
    return true;
}

/* A resend that waits in a backlog was produced within the window of its original, however late we get to it.
 * So ids expire by the time of the oldest backlog, and the first pass removes none, to give one the chance to
 * show itself. */
static bool start_pass(struct id_pruner *pruner, struct mysql_connection *connection, int64_t window_ms,
                       int64_t now_ms, struct arena *arena, struct error *error)
{
    struct mysql_result database_time;
    if (!mysql_connection_query(connection, &database_time, arena, error, DATABASE_TIME_SQL))
        return false;
    struct id_time now = read_clock(now_ms, &database_time, window_ms);
    int64_t backlog_ms = MAX(oldest_backlog_ms(G_MAXINT64, window_ms), now.earliest - LONGEST_BACKLOG_MS);
    backlog_ms = MIN(backlog_ms, now.earliest);
    if (!share_backlog(connection, now, window_ms, &backlog_ms, arena, error))
        return false;
    pruner->before_ms = MAX(MIN(pruner->last_pass_ms, backlog_ms) - window_ms, 0);
    pruner->last_pass_ms = now.earliest;
    return true;
}

static bool remove_some(struct mysql_connection *connection, const char *table, int64_t before_ms,
                        bool *has_more, struct error *error)
{
    struct mysql_result result;
    bool is_removed = mysql_connection_query(
        connection, &result, NULL, error, "DELETE FROM %n WHERE seen_at_ms < %d ORDER BY seen_at_ms LIMIT %d",
        table, before_ms, (int64_t)PRUNED_PER_STATEMENT);
    *has_more |= is_removed && result.affected >= PRUNED_PER_STATEMENT;
    return is_removed;
}

static bool remove_expired(struct id_pruner *pruner, struct mysql_connection *connection, struct error *error)
{
    int64_t deadline_ms = clock_monotonic_ms() + LONGEST_PRUNING_MS;
    while (pruner->before_ms > 0 && clock_monotonic_ms() < deadline_ms) {
        bool has_more = false;
        if (!remove_some(connection, "cachewarden_ids", pruner->before_ms, &has_more, error))
            return false;
        /* An account that can't use this table has stored nothing there. */
        if (!remove_some(connection, "cachewarden_deletions", pruner->before_ms, &has_more, error) &&
            mysql_failure_is_passing(mysql_connection_failure(connection)))
            return false;
        if (!has_more)
            pruner->before_ms = 0;
    }
    return true;
}

bool ids_prune(struct id_pruner *pruner, struct mysql_connection *connection, int64_t window_ms,
               int64_t now_ms, int64_t unread_ms, struct error *error)
{
    oldest_backlog_ms(unread_ms, window_ms);
    AUTO_ARENA(arena);
    bool is_due = clock_monotonic_ms() >= pruner->next_pass_ms;
    if (is_due)
        pruner->next_pass_ms = clock_monotonic_ms() + pass_interval_ms(window_ms);
    bool succeeded = (!is_due || start_pass(pruner, connection, window_ms, now_ms, &arena, error)) &&
                     remove_expired(pruner, connection, error);
    return succeeded || mysql_connection_failure(connection) == MYSQL_FAILURE_CONFLICT ||
           error_prefix(error, "cannot remove expired ids");
}
