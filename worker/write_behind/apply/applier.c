#include "worker/write_behind/apply/applier.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/metrics.h"
#include "worker/write_behind/apply/decode.h"
#include "worker/write_behind/apply/deletions.h"
#include "worker/write_behind/apply/ids.h"

METRIC(writes_metric, METRIC_COUNTER, "writes_total",
       "Write messages committed to MySQL, by outcome: `applied`, `stale` (its version was not above the "
       "row's), `duplicate` (its id had been seen) or `dead_letter`. A dry run counts valid messages as "
       "applied. A group counts once.",
       "outcome");
METRIC(rows_metric, METRIC_COUNTER, "write_rows_total", "Rows written to MySQL, after merging.");
METRIC(statements_metric, METRIC_COUNTER, "write_statements_total",
       "SQL statements sent for write messages, including those rolled back to find a bad row.");

enum {
    DEAD_LETTER_LOG_INTERVAL_MS = 10 * 1000,
    MOST_DECODED_BYTES = 16 * 1024 * 1024,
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
    struct write_decoder decoder;
    struct id_pruner pruner;
    size_t window;
    unsigned id_look_ups_left;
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
    applier->decoder.parser = json_parser_new();
    for (enum outcome outcome = OUTCOME_APPLIED; outcome < OUTCOME_COUNT; outcome++)
        applier->outcome_series[outcome] = metric_series(&writes_metric, labels[outcome]);
    applier_configure(applier, settings);
    return applier;
}

void applier_free(struct applier *applier)
{
    if (!applier)
        return;
    json_parser_free(applier->decoder.parser);
    tables_free(applier->decoder.tables);
    arena_free(&applier->arena);
    g_free(applier);
}

void applier_configure(struct applier *applier, const struct apply_settings *settings)
{
    g_clear_pointer(&applier->decoder.tables, tables_free);
    applier->settings = settings;
    applier->decoder.tables = tables_new(settings, applier->mysql->url.path);
}

static struct write_batch start_batch(struct applier *applier, struct mysql_connection *connection,
                                      const struct write_record *records, size_t count, int64_t now_ms,
                                      struct error *error)
{
    arena_reset(&applier->arena);
    tables_start_transaction(applier->decoder.tables);
    applier->tally = (struct write_counts){0};
    struct write_batch batch = {.records = records,
                                .record_count = count,
                                .zones = time_zones_at(applier->settings->time_zone, now_ms),
                                .ids = digest_set_new(&applier->arena),
                                .deletions = digest_set_new(&applier->arena),
                                .now_ms = now_ms,
                                .id_window_ms = applier->settings->id_window_ms,
                                .arena = &applier->arena,
                                .error = error};
    sql_batch_open(&batch.sql_batch, connection);
    return batch;
}

static void count_outcomes(struct write_counts *tally, const struct write_batch *batch)
{
    tally->rows = batch->rows;
    tally->statements = batch->sql_batch.statements_sent;
    tally->time_ms = clock_monotonic_ms();
    for (const struct write *first = batch->writes; first < batch->writes + batch->count;
         first += first->writes_after + 1) {
        enum outcome outcome = write_group_outcome(first);
        if (tally->outcomes[outcome]++ > 0 || outcome != OUTCOME_REFUSED)
            continue;
        const struct write_record *record = &batch->records[first->record];
        write_group_explain(first, &tally->first_dead_letter);
        error_prefix(&tally->first_dead_letter, "%s at %.*s", record->source, TEXT_FORMAT(record->position));
    }
}

static struct apply_result finish_batch(struct applier *applier, struct write_batch *batch, bool succeeded)
{
    if (succeeded) {
        count_outcomes(&applier->tally, batch);
        batch->result = (struct apply_result){.status = APPLY_DONE, .rows = batch->rows};
    }
    sql_batch_close(&batch->sql_batch);
    return batch->result;
}

static bool write_rows(struct applier *applier, struct write_batch *batch)
{
    struct mysql_connection *connection = batch->sql_batch.connection;
    if (!mysql_connection_set_time_zone(connection, batch->zones.session_offset, batch->error))
        return write_batch_fail(batch, mysql_connection_failure(connection), 0);
    return references_read(batch) && ids_read(batch, &applier->id_look_ups_left) && deletions_read(batch) &&
           execute_writes(batch, &applier->window) && deletions_store(batch) && ids_store(batch);
}

struct apply_result applier_apply(struct applier *applier, struct mysql_connection *connection,
                                  const struct write_record *records, size_t count, int64_t now_ms,
                                  struct error *error)
{
    struct write_batch batch = start_batch(applier, connection, records, count, now_ms, error);
    struct decode_options options = {.schema_wait_ms = applier->settings->schema_wait_ms,
                                     .most_bytes = MOST_DECODED_BYTES};
    bool succeeded = write_decode(&applier->decoder, &batch, options);
    if (succeeded && batch.record_count < count)
        succeeded = error_set(error, "the batch takes too much memory") ||
                    write_batch_fail(&batch, MYSQL_FAILURE_OTHER, batch.record_count);
    struct apply_result result =
        finish_batch(applier, &batch, succeeded && write_rows(applier, &batch) && dead_letters_store(&batch));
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
        struct write_batch batch =
            start_batch(applier, connection, records + done, count - done, now_ms, error);
        decoded = write_decode(&applier->decoder, &batch,
                               (struct decode_options){.most_bytes = MOST_DECODED_BYTES});
        for (size_t i = 0; decoded && i < batch.count; i++) {
            if (!write_settle_early(&batch.writes[i]))
                batch.writes[i].outcome = OUTCOME_APPLIED;
        }
        done += batch.record_count;
        finish_batch(applier, &batch, decoded);
        arena_reset(&applier->arena);
        applier_committed(applier);
    }
    return decoded;
}

struct apply_result applier_retry(struct applier *applier, struct mysql_connection *connection,
                                  const struct write_record *records, size_t count, int64_t now_ms,
                                  bool force, struct retry_result *results, struct error *error)
{
    struct write_batch batch = start_batch(applier, connection, records, count, now_ms, error);
    /* The operator chose the size. */
    struct decode_options options = {.most_bytes = SIZE_MAX, .spares_newer = !force};
    bool succeeded = write_decode(&applier->decoder, &batch, options) && write_rows(applier, &batch);
    for (const struct write *first = batch.writes; succeeded && first < batch.writes + batch.count;
         first += first->writes_after + 1) {
        struct retry_result *result = &results[first->record];
        *result = (struct retry_result){.outcome = first->table ? RETRY_LANDED : RETRY_NEEDS_FORCE};
        if (first->outcome != OUTCOME_REFUSED)
            continue;
        struct error reason;
        const char *table = write_group_explain(first, &reason)->table_name;
        *result = (struct retry_result){
            RETRY_REFUSED, arena_copy(batch.arena, text_from(reason.message)).data, table ? table : ""};
    }
    return finish_batch(applier, &batch, succeeded);
}

bool applier_prune_ids(struct applier *applier, struct mysql_connection *connection, int64_t now_ms,
                       int64_t unread_ms, struct error *error)
{
    return ids_prune(&applier->pruner, connection, applier->settings->id_window_ms, now_ms, unread_ms, error);
}
