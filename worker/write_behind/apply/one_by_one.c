#include "worker/write_behind/apply/render.h"
#include "worker/write_behind/apply/write_batch.h"

enum {
    MOST_ATTEMPTS = 32, /* what follows a refused write is sent again, so a request stays short */
};

/* A write's statements, by their numbers in the SQL batch. Those that it lacks are -1. */
struct write_attempt {
    size_t index;
    ssize_t version_query; /* locks the row, and tells whether the write is stale */
    ssize_t change;
    ssize_t insert; /* an upsert's, which does nothing if `change` found the row */
};

static void render_is_stale(GString *sql, const struct write *write)
{
    sql_append(sql, "%s>=", write->table->version->quoted);
    cell_append_sql(sql, write->table, write->version);
}

static void render_change(GString *sql, const struct write *write)
{
    if (write->op == WRITE_INSERT) {
        if (write_is_superseded(write))
            g_string_append(sql, "DO 0");
        else
            render_insert(sql, write->table, write->cells, write->cell_count);
        return;
    }
    if (write->op == WRITE_DELETE)
        render_from_row(g_string_append(sql, "DELETE"), write->table, write->cells);
    else
        render_update(sql, write->table, write->cells, write->cell_count);
    if (write->version) {
        render_is_stale(g_string_append(sql, " AND ("), write);
        g_string_append(sql, ") IS NOT TRUE");
    }
}

static void render_insert_if_missing(GString *sql, const struct write *write)
{
    render_insert_head(sql, write->table, write->cells, write->cell_count);
    render_values(g_string_append(sql, "SELECT "), write->table, write->cells, write->cell_count);
    g_string_append(sql, " FROM DUAL WHERE ROW_COUNT()=0");
    if (write->version) {
        render_from_row(g_string_append(sql, " AND NOT EXISTS (SELECT 1"), write->table, write->cells);
        render_is_stale(g_string_append(sql, " AND "), write);
        g_string_append_c(sql, ')');
    }
}

static struct write_attempt add_change(struct sql_batch *sql_batch, const struct write *write, size_t index)
{
    struct write_attempt attempt = {index, -1, -1, -1};
    if (write->version && write->op != WRITE_INSERT) {
        render_is_stale(g_string_append(sql_batch->sql, "SELECT "), write);
        render_from_row(sql_batch->sql, write->table, write->cells);
        g_string_append(sql_batch->sql, " FOR UPDATE");
        attempt.version_query = (ssize_t)sql_batch_end_statement(sql_batch);
    }
    render_change(sql_batch->sql, write);
    attempt.change = (ssize_t)sql_batch_end_statement(sql_batch);
    return attempt;
}

static struct write_attempt add_attempt(struct sql_batch *sql_batch, const struct write *write, size_t index)
{
    if (write->writes_before == 0 && write->writes_after > 0) {
        g_string_append(sql_batch->sql, "SAVEPOINT cachewarden_group");
        sql_batch_end_statement(sql_batch);
    }
    struct write_attempt attempt = add_change(sql_batch, write, index);
    if (write->op == WRITE_UPSERT && write->is_complete && !write_is_superseded(write)) {
        render_insert_if_missing(sql_batch->sql, write);
        attempt.insert = (ssize_t)sql_batch_end_statement(sql_batch);
    }
    return attempt;
}

/* NULL unless that statement has succeeded. */
static const struct mysql_result *result_of(const struct sql_batch *sql_batch, ssize_t statement)
{
    return statement >= 0 && statement < sql_batch->results->len
               ? sql_batch_result(sql_batch, (size_t)statement)
               : NULL;
}

static bool is_stale(const struct sql_batch *sql_batch, const struct write_attempt *attempt)
{
    const struct mysql_result *version = result_of(sql_batch, attempt->version_query);
    return version && version->row_count > 0 && mysql_result_integer(version, 0, 0);
}

/* Returns false if one of its statements didn't succeed. */
static bool settle(struct write_batch *batch, const struct write_attempt *attempt)
{
    struct write *write = &batch->writes[attempt->index];
    const struct mysql_result *change = result_of(&batch->sql_batch, attempt->change);
    const struct mysql_result *insert = result_of(&batch->sql_batch, attempt->insert);
    if (!change || (attempt->insert >= 0 && !insert))
        return false;
    /* An insert that does nothing has found a newer version, which someone else has just inserted. */
    if (is_stale(&batch->sql_batch, attempt) || (insert && change->affected + insert->affected == 0) ||
        (write_is_superseded(write) && change->affected == 0)) {
        write->outcome = OUTCOME_STALE;
    } else if (change->affected > 0 || insert || write->op == WRITE_INSERT || write->op == WRITE_DELETE) {
        write->outcome = OUTCOME_APPLIED;
        if (write->op == WRITE_INSERT || (insert && insert->affected > 0))
            write_note_missing_row(write);
    } else {
        write_refuse(write, write->op == WRITE_UPDATE ? REASON_NO_ROW
                                                      : write_explain_incomplete(write, batch->arena));
    }
    return true;
}

/* A trigger may supply the column that an upsert lacks, but MariaDB refuses an INSERT ... SELECT without it,
 * even of no rows. So this upsert ends its request, and its INSERT follows only if it is needed. */
static bool inserts_later(const struct write *write)
{
    return write->op == WRITE_UPSERT && !write->is_complete && write->table->has_triggers &&
           !write_is_superseded(write);
}

static bool is_in_flight(const struct write *earlier, const struct write *write,
                         const struct write *first_of_request)
{
    return earlier && earlier >= first_of_request && earlier < write && earlier->outcome == OUTCOME_PENDING;
}

/* Whether it can be settled only when the request's earlier writes are. */
static bool starts_request(const struct write *write, const struct write *first_of_request)
{
    return is_in_flight(write->id ? write->id->holder : NULL, write, first_of_request) ||
           is_in_flight(write->versioned ? write->versioned->row->last_delete : NULL, write,
                        first_of_request) ||
           (write->misfit && write->writes_before > 0);
}

/* Nothing may run after a group's write that can be refused without an error, since it would be rolled back
 * too. And the outcomes that an earlier request gave a group hold only once it has ended. */
static bool ends_request(const struct write *write, const struct write *first_of_request)
{
    bool may_find_no_row = write->op == WRITE_UPDATE || (write->op == WRITE_UPSERT && !write->is_complete);
    return inserts_later(write) || (may_find_no_row && write->writes_before + write->writes_after > 0) ||
           (write->writes_after == 0 && write - write->writes_before < first_of_request);
}

/* Returns the index of the first write that it left out. */
static size_t add_request(struct write_batch *batch, size_t start, size_t end, struct write_attempt *attempts,
                          size_t *count)
{
    struct sql_batch *sql_batch = &batch->sql_batch;
    sql_batch_clear(sql_batch);
    for (size_t index = start; index < end; index++) {
        struct write *write = &batch->writes[index];
        if (*count == MOST_ATTEMPTS || sql_batch->sql->len > sql_batch_statement_budget(sql_batch) ||
            (index > start && starts_request(write, &batch->writes[start])))
            return index;
        bool is_pending = write->outcome == OUTCOME_PENDING;
        if (!write_settle_early(write))
            attempts[(*count)++] = add_attempt(sql_batch, write, index);
        if (is_pending && (write->outcome == OUTCOME_PENDING ? ends_request(write, &batch->writes[start])
                                                             : write->writes_before > 0))
            return index + 1;
    }
    return end;
}

static bool run_request(struct write_batch *batch, struct write_attempt *last)
{
    struct sql_batch *sql_batch = &batch->sql_batch;
    const struct write *write = &batch->writes[last->index];
    if (!sql_batch_run(sql_batch, batch->arena, batch->error))
        return false;
    if (!inserts_later(write) || result_of(sql_batch, last->change)->affected > 0 ||
        is_stale(sql_batch, last))
        return true;
    render_insert(sql_batch->sql, write->table, write->cells, write->cell_count);
    last->insert = (ssize_t)sql_batch_end_statement(sql_batch);
    return sql_batch_run(sql_batch, batch->arena, batch->error);
}

static const char *keep_reason(struct write_batch *batch)
{
    return arena_copy(batch->arena, text_from(batch->error->message)).data;
}

/* MySQL gives out the greatest value again and again, and says only that it is a duplicate. */
static bool has_run_out_of_ids(const struct write_batch *batch, const struct write *write)
{
    if (!write->takes_id || batch->sql_batch.error_code != MYSQL_ERROR_DUPLICATE_ENTRY)
        return false;
    g_autoptr(GString) greatest = g_string_new("'");
    units_append(greatest, write->table->auto_increment->most, 0);
    if (!strstr(batch->error->message, g_string_append_c(greatest, '\'')->str))
        return false;
    /* The duplicate may also be that number in another column. */
    struct mysql_result last;
    struct error unused;
    return !mysql_connection_query(batch->sql_batch.connection, &last, batch->arena, &unused,
                                   "SELECT 1 FROM %s WHERE %s=%s", write->table->quoted,
                                   write->table->auto_increment->quoted, greatest->str) ||
           last.row_count > 0;
}

/* After a write's statement has failed: makes it a dead letter if the fault is its own, or ends the batch. */
static bool refuse_or_fail(struct write_batch *batch, size_t index, bool was_insert)
{
    struct write *write = &batch->writes[index];
    enum mysql_failure failure = batch->sql_batch.failure;
    if (has_run_out_of_ids(batch, write)) {
        failure = MYSQL_FAILURE_OTHER;
        error_prefix(batch->error, "%s has no AUTO_INCREMENT values left", write->table->name);
    } else if (failure == MYSQL_FAILURE_OTHER) {
        failure = blame_find(batch, index, was_insert);
    } else if (failure == MYSQL_FAILURE_CONFLICT) {
        error_prefix(batch->error, "writing %s", write->table->name);
    }
    if (failure != MYSQL_FAILURE_ROW)
        return write_batch_fail(batch, failure, write->record);
    write_refuse(write, keep_reason(batch));
    return true;
}

/* Someone else may have inserted the row between an upsert's two statements. Only the UPDATE is repeated,
 * since an INSERT has effects even when it fails. */
static bool update_again(struct write_batch *batch, size_t index, const char *reason)
{
    struct sql_batch *sql_batch = &batch->sql_batch;
    struct write *write = &batch->writes[index];
    sql_batch_clear(sql_batch);
    struct write_attempt attempt = add_change(sql_batch, write, index);
    if (!sql_batch_run(sql_batch, batch->arena, batch->error))
        return refuse_or_fail(batch, index, false);
    if (is_stale(sql_batch, &attempt) || result_of(sql_batch, attempt.change)->affected > 0)
        settle(batch, &attempt);
    else
        write_refuse(write, reason);
    return true;
}

/* Moves `next` past the writes that got their outcome. */
static bool apply_request(struct write_batch *batch, size_t *next, size_t end)
{
    const struct sql_batch *sql_batch = &batch->sql_batch;
    struct write_attempt attempts[MOST_ATTEMPTS];
    size_t count = 0, settled = 0;
    *next = add_request(batch, *next, end, attempts, &count);
    bool succeeded = count == 0 || run_request(batch, &attempts[count - 1]);
    while (settled < count && settle(batch, &attempts[settled]))
        settled++;
    if (succeeded)
        return true;

    g_assert(settled < count);
    const struct write_attempt *failed = &attempts[settled];
    const struct write *write = &batch->writes[failed->index];
    const struct mysql_result *change = result_of(sql_batch, failed->change);
    *next = failed->index + 1;
    if (change && sql_batch->error_code == MYSQL_ERROR_DUPLICATE_ENTRY && !has_run_out_of_ids(batch, write))
        return update_again(batch, failed->index, keep_reason(batch));
    /* An INSERT that had nothing to do can still fail, as by its size. */
    if (change && sql_batch->failure == MYSQL_FAILURE_ROW &&
        (change->affected > 0 || is_stale(sql_batch, failed)))
        return settle(batch,
                      &(struct write_attempt){failed->index, failed->version_query, failed->change, -1});
    return refuse_or_fail(batch, failed->index,
                          write->op == WRITE_INSERT || (change && change->affected == 0));
}

/* If a group's earlier writes have run, the one for which it is refused ends its request. */
static bool undo_group_if_refused(struct write_batch *batch, const struct write *last)
{
    if (last->outcome != OUTCOME_REFUSED || !last->reason || last->writes_before == 0)
        return true;
    return mysql_connection_run(batch->sql_batch.connection, batch->error,
                                "ROLLBACK TO SAVEPOINT cachewarden_group") ||
           write_batch_fail(batch, MYSQL_FAILURE_CONFLICT, 0);
}

bool one_by_one_apply(struct write_batch *batch, size_t start, size_t end)
{
    for (size_t next = start; next < end;) {
        if (!apply_request(batch, &next, end) || !undo_group_if_refused(batch, &batch->writes[next - 1]))
            return false;
    }
    for (size_t i = start; i < end; i++)
        batch->rows += batch->writes[i].outcome == OUTCOME_APPLIED;
    return true;
}
