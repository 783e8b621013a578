#include "worker/write_behind/apply/write_batch.h"

static void append_valid_text(GString *sql, const char *data, size_t size)
{
    g_autofree char *valid = g_utf8_make_valid(size > 0 ? data : "", (gssize)size);
    sql_append(sql, "%t,", valid);
}

/* The message is cut if it can't fit in `room` bytes of SQL; message_size then tells. Text takes half the
 * room of hexadecimal, unless it is mostly quotes. */
static void append_message(GString *sql, struct text message, size_t room)
{
    size_t start = sql->len;
    if (message.size > 0 && g_utf8_validate_len(message.data, message.size, NULL)) {
        sql_append_text(sql, message);
        if (sql->len - start <= room)
            return;
        g_string_truncate(sql, start);
    }
    sql_append_bytes(sql, (struct text){message.data, MIN(message.size, room / 2)});
}

static void append_row(struct sql_batch *sql_batch, const struct write_record *record,
                       const struct write *first)
{
    GString *sql = g_string_append_c(sql_batch->sql, '(');
    struct error reason;
    const struct write *write = write_group_explain(first, &reason);
    const char *table = write->table_name ? write->table_name : "";
    append_valid_text(sql, record->source, strlen(record->source));
    append_valid_text(sql, record->position.data, record->position.size);
    append_valid_text(sql, table, strlen(table));
    append_valid_text(sql, reason.message, strlen(reason.message));
    sql_append(sql, "UTC_TIMESTAMP(3),%d,%d,", MAX(record->timestamp_ms, 0), (int64_t)record->message.size);
    size_t largest = mysql_connection_server(sql_batch->connection)->largest_request;
    append_message(sql, record->message,
                   largest - MIN(largest / 2, 2 * sql_batch_statement_budget(sql_batch)));
    g_string_append_c(sql, ')');
}

static bool store_from(struct write_batch *batch, size_t first)
{
    struct sql_batch *sql_batch = &batch->sql_batch;
    bool is_open = false;
    sql_batch_clear(sql_batch);
    for (size_t i = first; i < batch->count; i += batch->writes[i].writes_after + 1U) {
        if (batch->writes[i].outcome != OUTCOME_REFUSED)
            continue;
        g_string_append(sql_batch->sql,
                        is_open
                            ? ","
                            : "INSERT INTO cachewarden_dead_letters (source, position, table_name, reason, "
                              "failed_at, message_time_ms, message_size, message) VALUES ");
        append_row(sql_batch, &batch->records[batch->writes[i].record], &batch->writes[i]);
        is_open = !sql_batch_statement_is_full(sql_batch);
        if (is_open)
            continue;
        sql_batch_end_statement(sql_batch);
        if (!sql_batch_run_if_long(sql_batch, batch->arena, batch->error))
            return false;
    }
    if (is_open)
        sql_batch_end_statement(sql_batch);
    return sql_batch_run(sql_batch, batch->arena, batch->error);
}

/* A failure holds up the first refused write, and not the good ones before it. */
bool dead_letters_store(struct write_batch *batch)
{
    size_t first = 0;
    while (first < batch->count && batch->writes[first].outcome != OUTCOME_REFUSED)
        first++;
    return store_from(batch, first) || error_prefix(batch->error, "cannot store dead letters") ||
           write_batch_fail(batch, batch->sql_batch.failure, batch->writes[first].record);
}

bool dead_letters_count(struct mysql_connection *connection, int64_t *count, struct error *error)
{
    AUTO_ARENA(arena);
    struct mysql_result result;
    bool counted = mysql_connection_query(connection, &result, &arena, error,
                                          "SELECT COUNT(*) FROM cachewarden_dead_letters");
    *count = counted ? mysql_result_integer(&result, 0, 0) : 0;
    return counted || mysql_connection_failure(connection) == MYSQL_FAILURE_MISSING;
}
