#include "worker/write_behind/apply/applier.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/metrics.h"
#include "common/thread.h"
#include "worker/write_behind/apply/ids.h"
#include "worker/write_behind/apply/schema_wait.h"
#include "worker/write_behind/apply/tables.h"

METRIC(writes_metric, METRIC_COUNTER, "writes_total",
       "Write messages committed to MySQL, by outcome: `applied`, `stale` (its version was not above the "
       "row's), `duplicate` (its id had been seen) or `dead_letter`. A dry run counts valid messages as "
       "applied.",
       "outcome");
METRIC(rows_metric, METRIC_COUNTER, "write_rows_total", "Rows written for those messages, after merging.");
METRIC(statements_metric, METRIC_COUNTER, "write_statements_total",
       "SQL statements sent for those messages, including the ones that were rolled back to find a bad row.");

enum {
    DEAD_LETTER_LOG_INTERVAL_MS = 10 * 1000,
    MOST_DECODED_BYTES = 16 * 1024 * 1024,
    LARGE_MESSAGE_BYTES = 256 * 1024,
};

/* What the last batch did, until it is known to be committed. */
struct write_counts {
    size_t outcomes[OUTCOME_COUNT];
    size_t rows, statements;
    int64_t time_ms;
    struct error first_dead_letter;
};

struct applier {
    const struct apply_settings *settings;
    const struct mysql_settings *mysql;
    struct json_parser *parser;
    struct tables *tables;
    struct schema_waits waits;
    struct id_pruner pruner;
    size_t window;
    struct arena arena; /* the last batch's */
    struct write_counts tally;
    struct series *outcome_series[OUTCOME_COUNT];
    int64_t dead_letter_logged_ms;
};

struct applier *applier_new(const struct apply_settings *settings, const struct mysql_settings *mysql)
{
    static const char *const labels[] = {[OUTCOME_APPLIED] = "applied",
                                         [OUTCOME_STALE] = "stale",
                                         [OUTCOME_DUPLICATE] = "duplicate",
                                         [OUTCOME_REFUSED] = "dead_letter"};
    struct applier *applier = g_new0(struct applier, 1);
    applier->mysql = mysql;
    applier->dead_letter_logged_ms = -DEAD_LETTER_LOG_INTERVAL_MS;
    applier->parser = json_parser_new();
    for (enum outcome outcome = OUTCOME_APPLIED; outcome < OUTCOME_COUNT; outcome++)
        applier->outcome_series[outcome] = metric_series(&writes_metric, labels[outcome]);
    applier_configure(applier, settings);
    return applier;
}

void applier_free(struct applier *applier)
{
    if (!applier)
        return;
    json_parser_free(applier->parser);
    tables_free(applier->tables);
    arena_free(&applier->arena);
    g_free(applier);
}

void applier_configure(struct applier *applier, const struct apply_settings *settings)
{
    g_clear_pointer(&applier->tables, tables_free);
    applier->settings = settings;
    applier->tables = tables_new(settings, applier->mysql->url.path);
}

struct write_decoding {
    struct applier *applier;
    struct write_batch *batch;
    struct time_zones zones;
    GHashTable *ids;
    int64_t schema_wait_ms;
    size_t largest_shared; /* a larger message gets its own statement */
    size_t first_waiting;  /* the batch's count if none waits for an ALTER */
    size_t most_bytes;     /* of memory; once its tables and writes take more, the batch is cut short */
};

static void refuse(struct write_batch *batch, size_t index, const char *reason)
{
    write_refuse(&batch->writes[index], arena_copy(batch->arena, text_from(reason)).data);
}

/* Decoding goes on past a waiting record, so that all the names that the batch misses wait side by side. */
static void wait_or_refuse(struct write_decoding *decoding, size_t index, const char *problem)
{
    struct write_batch *batch = decoding->batch;
    refuse(batch, index, problem);
    if (schema_wait_left_ms(&decoding->applier->waits, problem, decoding->schema_wait_ms,
                            clock_monotonic_ms()) > 0)
        decoding->first_waiting = MIN(decoding->first_waiting, index);
}

/* Steps commute, an insert fails rather than replace a row, and a version protects itself. */
static bool may_replace_newer(const struct write *write)
{
    if (!write->table || write->op == WRITE_INSERT || write->version)
        return false;
    for (size_t i = write->table->key_count; i < write->cell_count; i++) {
        if (!write->cells[i].is_added)
            return true;
    }
    return write->op == WRITE_DELETE;
}

static void bind_record(struct write_decoding *decoding, size_t index, const struct write_message *message,
                        const struct table_lookup *lookup)
{
    struct write_batch *batch = decoding->batch;
    const struct write_record *record = &batch->records[index];
    struct write *write = &batch->writes[index];
    struct error error;
    enum write_binding binding =
        write_bind(write, message, lookup->table, &decoding->zones, batch->arena, &error);
    write->table_name = lookup->name;
    if (binding == WRITE_UNKNOWN_COLUMN) {
        wait_or_refuse(decoding, index, error.message);
    } else if (binding == WRITE_INVALID) {
        refuse(batch, index, error.message);
    } else if (record->is_late && may_replace_newer(write)) {
        write_refuse(write, "it never landed, because its source lost it and later writes went first; "
                            "applying it now could replace a newer value");
        write->table = NULL; /* or a run that is undone would reopen it */
    } else {
        write->goes_alone |= record->message.size > decoding->largest_shared;
        if (message->id.size > 0)
            ids_attach(decoding->ids, write, message, batch->arena);
    }
}

/* Returns false if that has made it a dead letter. */
static bool parse_record(struct write_decoding *decoding, size_t index, struct json_parser *parser,
                         struct write_message *message)
{
    struct write_batch *batch = decoding->batch;
    const struct write_record *record = &batch->records[index];
    struct error error;
    if (write_message_parse(parser, record->message, message, &error) && !record->refusal)
        return true;
    batch->writes[index].table_name = arena_copy(batch->arena, message->table).data;
    refuse(batch, index, record->refusal ? record->refusal : error.message);
    return false;
}

/* A parse can take twenty times the message's size, so only one large message in the process is parsed at a
 * time. Looking up its table may wait for MySQL, and is done between two parses: the first has no `lookup`.
 */
static bool parse_large_record(struct write_decoding *decoding, size_t index,
                               const struct table_lookup *lookup, struct text *table)
{
    static GMutex turn;
    MUTEX_HOLD(&turn);
    struct json_parser *parser = json_parser_new();
    struct write_message message;
    bool is_parsed = parse_record(decoding, index, parser, &message);
    if (is_parsed && lookup)
        bind_record(decoding, index, &message, lookup);
    *table = arena_copy(decoding->batch->arena, message.table);
    json_parser_free(parser);
    return is_parsed;
}

static bool decode_record(struct write_decoding *decoding, size_t index)
{
    struct write_batch *batch = decoding->batch;
    struct write *write = &batch->writes[index];
    struct write_message message;
    bool is_large = batch->records[index].message.size > LARGE_MESSAGE_BYTES;
    if (is_large ? !parse_large_record(decoding, index, NULL, &message.table)
                 : !parse_record(decoding, index, decoding->applier->parser, &message))
        return true;
    const struct table_lookup *lookup =
        tables_find(decoding->applier->tables, batch->sql_batch.connection, message.table);
    write->table_name = lookup->name;
    if (lookup->state == TABLE_READY && is_large)
        parse_large_record(decoding, index, lookup, &message.table);
    else if (lookup->state == TABLE_READY)
        bind_record(decoding, index, &message, lookup);
    else if (lookup->state == TABLE_REFUSED)
        write_refuse(write, lookup->problem);
    else if (lookup->state == TABLE_ABSENT)
        wait_or_refuse(decoding, index, lookup->problem);
    else
        return error_set(batch->error, "%s", lookup->problem) ||
               write_batch_fail(batch, lookup->failure, MIN(index, decoding->first_waiting));
    return true;
}

/* Lowers the batch's count if its records would take too much memory. */
static bool decode_records(struct write_decoding *decoding)
{
    struct write_batch *batch = decoding->batch;
    size_t start_bytes = batch->arena->reserved, decoded = 0;
    ids_note_backlog(batch);
    while (decoded < batch->count &&
           batch->arena->reserved - start_bytes + tables_transaction_bytes(decoding->applier->tables) <
               decoding->most_bytes) {
        if (!decode_record(decoding, decoded++))
            return false;
    }
    if (decoding->first_waiting == batch->count) {
        batch->count = decoded;
        return true;
    }
    error_write(batch->error, "%s; waiting up to %g s (schema_wait) for that to change",
                batch->writes[decoding->first_waiting].reason, (double)decoding->schema_wait_ms / 1000);
    write_batch_fail(batch, MYSQL_FAILURE_MISSING, decoding->first_waiting);
    batch->result.waits_for_schema = true;
    return false;
}

static struct write_decoding start_batch(struct applier *applier, struct write_batch *batch,
                                         struct mysql_connection *connection, int64_t schema_wait_ms)
{
    arena_reset(&applier->arena);
    tables_start_transaction(applier->tables);
    applier->tally = (struct write_counts){0};
    batch->arena = &applier->arena;
    batch->writes = ARENA_NEW(batch->arena, struct write, batch->count);
    batch->id_window_ms = applier->settings->id_window_ms;
    sql_batch_open(&batch->sql_batch, connection);
    return (struct write_decoding){applier,
                                   batch,
                                   time_zones_at(applier->settings->time_zone, batch->now_ms),
                                   ids_new_set(),
                                   schema_wait_ms,
                                   sql_batch_statement_budget(&batch->sql_batch) / 2,
                                   batch->count,
                                   MOST_DECODED_BYTES};
}

static void count_outcomes(struct write_counts *tally, const struct write_batch *batch)
{
    tally->rows = batch->rows;
    tally->statements = batch->sql_batch.statements_sent;
    tally->time_ms = clock_monotonic_ms();
    for (size_t i = 0; i < batch->count; i++) {
        const struct write *write = &batch->writes[i];
        if (tally->outcomes[write->outcome]++ == 0 && write->outcome == OUTCOME_REFUSED)
            error_write(&tally->first_dead_letter, "%s at %.*s: %s", batch->records[i].source,
                        TEXT_FORMAT(batch->records[i].position), write->reason);
    }
}

static struct apply_result finish_batch(struct write_decoding *decoding, bool succeeded)
{
    struct write_batch *batch = decoding->batch;
    if (succeeded) {
        count_outcomes(&decoding->applier->tally, batch);
        batch->result = (struct apply_result){.status = APPLY_DONE, .rows = batch->rows};
    }
    g_hash_table_unref(decoding->ids);
    sql_batch_close(&batch->sql_batch);
    return batch->result;
}

static bool write_rows(struct write_decoding *decoding)
{
    struct write_batch *batch = decoding->batch;
    struct mysql_connection *connection = batch->sql_batch.connection;
    if (!mysql_connection_set_time_zone(connection, decoding->zones.session_offset, batch->error))
        return write_batch_fail(batch, mysql_connection_failure(connection), 0);
    return references_read(batch) && ids_read(batch, decoding->ids) &&
           execute_writes(batch, &decoding->applier->window) && ids_store(batch, decoding->ids);
}

struct apply_result applier_apply(struct applier *applier, struct mysql_connection *connection,
                                  const struct write_record *records, size_t count, int64_t now_ms,
                                  struct error *error)
{
    struct write_batch batch = {.records = records, .count = count, .now_ms = now_ms, .error = error};
    struct write_decoding decoding =
        start_batch(applier, &batch, connection, applier->settings->schema_wait_ms);
    bool succeeded = decode_records(&decoding);
    if (succeeded && batch.count < count)
        succeeded = error_set(error, "the batch takes too much memory") ||
                    write_batch_fail(&batch, MYSQL_FAILURE_OTHER, batch.count);
    struct apply_result result =
        finish_batch(&decoding, succeeded && write_rows(&decoding) && dead_letters_store(&batch));
    arena_reset(&applier->arena);
    return result;
}

void applier_committed(struct applier *applier)
{
    struct write_counts *tally = &applier->tally;
    for (enum outcome outcome = OUTCOME_APPLIED; outcome < OUTCOME_COUNT; outcome++)
        series_add(applier->outcome_series[outcome], (double)tally->outcomes[outcome]);
    series_add(metric_series(&rows_metric), (double)tally->rows);
    series_add(metric_series(&statements_metric), (double)tally->statements);
    if (tally->outcomes[OUTCOME_REFUSED] > 0 &&
        tally->time_ms - applier->dead_letter_logged_ms >= DEAD_LETTER_LOG_INTERVAL_MS) {
        applier->dead_letter_logged_ms = tally->time_ms;
        log_warning("%zu write(s) refused, see `cachewarden dead-letters list`; the first, from %s",
                    tally->outcomes[OUTCOME_REFUSED], tally->first_dead_letter.message);
    }
    *tally = (struct write_counts){0};
}

bool applier_dry_run(struct applier *applier, struct mysql_connection *connection,
                     const struct write_record *records, size_t count, int64_t now_ms, struct error *error)
{
    bool decoded = true;
    for (size_t done = 0; decoded && done < count;) {
        struct write_batch batch = {
            .records = records + done, .count = count - done, .now_ms = now_ms, .error = error};
        struct write_decoding decoding = start_batch(applier, &batch, connection, 0);
        decoded = decode_records(&decoding);
        for (size_t i = 0; decoded && i < batch.count; i++) {
            if (!write_settle_early(&batch.writes[i]))
                batch.writes[i].outcome = OUTCOME_APPLIED;
        }
        done += batch.count;
        finish_batch(&decoding, decoded);
        arena_reset(&applier->arena);
        applier_committed(applier);
    }
    return decoded;
}

struct apply_result applier_retry(struct applier *applier, struct mysql_connection *connection,
                                  const struct write_record *records, size_t count, int64_t now_ms,
                                  bool force, struct retry_result *results, struct error *error)
{
    struct write_batch batch = {.records = records, .count = count, .now_ms = now_ms, .error = error};
    struct write_decoding decoding = start_batch(applier, &batch, connection, 0);
    decoding.most_bytes = SIZE_MAX; /* the operator chose the size */
    bool succeeded = decode_records(&decoding);
    for (size_t i = 0; succeeded && i < count; i++) {
        results[i] = (struct retry_result){RETRY_LANDED, NULL};
        if (!force && may_replace_newer(&batch.writes[i])) {
            batch.writes[i] = (struct write){.outcome = OUTCOME_STALE};
            results[i].outcome = RETRY_NEEDS_FORCE;
        }
    }
    succeeded = succeeded && write_rows(&decoding);
    for (size_t i = 0; succeeded && i < count; i++) {
        if (batch.writes[i].outcome == OUTCOME_REFUSED)
            results[i] = (struct retry_result){RETRY_REFUSED, batch.writes[i].reason};
    }
    return finish_batch(&decoding, succeeded);
}

bool applier_prune_ids(struct applier *applier, struct mysql_connection *connection, int64_t now_ms,
                       int64_t unread_ms, struct error *error)
{
    return ids_prune(&applier->pruner, connection, applier->settings->id_window_ms, now_ms, unread_ms, error);
}
