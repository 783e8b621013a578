#include "worker/write_behind/apply/sql_batch.h"

enum {
    LARGEST_BUDGET = 256 * 1024,
    LONG_SQL_BATCH_BYTES = 1024 * 1024,
    /* The server allocates for all the rest of a request at each statement in it. */
    SHARED_REQUEST_BYTES = 64 * 1024,
};

void sql_batch_open(struct sql_batch *sql_batch, struct mysql_connection *connection)
{
    *sql_batch = (struct sql_batch){.connection = connection,
                                    .sql = g_string_new(NULL),
                                    .ends = g_array_new(false, false, sizeof(size_t)),
                                    .results = g_array_new(false, false, sizeof(struct mysql_result))};
}

void sql_batch_close(struct sql_batch *sql_batch)
{
    g_string_free(sql_batch->sql, true);
    g_array_unref(sql_batch->ends);
    g_array_unref(sql_batch->results);
}

void sql_batch_clear(struct sql_batch *sql_batch)
{
    g_string_truncate(sql_batch->sql, 0);
    g_array_set_size(sql_batch->ends, 0);
    g_array_set_size(sql_batch->results, 0);
}

size_t sql_batch_end_statement(struct sql_batch *sql_batch)
{
    g_string_append_c(sql_batch->sql, ';');
    g_array_append_val(sql_batch->ends, sql_batch->sql->len);
    return sql_batch_count(sql_batch) - 1;
}

static size_t start_of(const struct sql_batch *sql_batch, size_t statement)
{
    return statement > 0 ? g_array_index(sql_batch->ends, size_t, statement - 1) : 0;
}

size_t sql_batch_statement_budget(const struct sql_batch *sql_batch)
{
    return MIN(mysql_connection_server(sql_batch->connection)->largest_request / 4, LARGEST_BUDGET);
}

bool sql_batch_statement_is_full(const struct sql_batch *sql_batch)
{
    return sql_batch->sql->len - start_of(sql_batch, sql_batch_count(sql_batch)) >=
           sql_batch_statement_budget(sql_batch);
}

static bool send_next_request(struct sql_batch *sql_batch, struct arena *arena, struct error *error)
{
    size_t largest = mysql_connection_server(sql_batch->connection)->largest_request;
    size_t first = sql_batch->results->len, start = start_of(sql_batch, first), end = first + 1;
    while (end < sql_batch_count(sql_batch) && (start_of(sql_batch, end) - start < SHARED_REQUEST_BYTES &&
                                                start_of(sql_batch, end + 1) - start <= largest))
        end++;
    struct text request = {sql_batch->sql->str + start, start_of(sql_batch, end) - start - 1};
    if (request.size > largest) {
        sql_batch->failure = MYSQL_FAILURE_ROW;
        sql_batch->error_code = 0;
        return error_set(error, "its statement of %zu bytes is larger than the server's max_allowed_packet",
                         request.size);
    }
    bool succeeded = mysql_connection_send(sql_batch->connection, request, sql_batch->results, arena, error);
    sql_batch->statements_sent += sql_batch->results->len - first + !succeeded;
    sql_batch->failure = mysql_connection_failure(sql_batch->connection);
    sql_batch->error_code = mysql_connection_error_code(sql_batch->connection);
    return succeeded;
}

bool sql_batch_run(struct sql_batch *sql_batch, struct arena *arena, struct error *error)
{
    while (sql_batch->results->len < sql_batch_count(sql_batch)) {
        if (!send_next_request(sql_batch, arena, error))
            return false;
    }
    return true;
}

bool sql_batch_run_if_long(struct sql_batch *sql_batch, struct arena *arena, struct error *error)
{
    if (sql_batch->sql->len < LONG_SQL_BATCH_BYTES)
        return true;
    if (!sql_batch_run(sql_batch, arena, error))
        return false;
    sql_batch_clear(sql_batch);
    return true;
}
