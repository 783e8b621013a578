#include "worker/write_behind/apply/script.h"

enum {
    LARGEST_BUDGET = 256 * 1024,
    LONG_SCRIPT_BYTES = 1024 * 1024,
    /* The server allocates for all the rest of a request at each statement in it. */
    SHARED_REQUEST_BYTES = 64 * 1024,
};

void script_open(struct script *script, struct mysql_connection *connection)
{
    *script = (struct script){.connection = connection,
                              .sql = g_string_new(NULL),
                              .ends = g_array_new(false, false, sizeof(size_t)),
                              .results = g_array_new(false, false, sizeof(struct mysql_result))};
}

void script_close(struct script *script)
{
    g_string_free(script->sql, true);
    g_array_unref(script->ends);
    g_array_unref(script->results);
}

void script_clear(struct script *script)
{
    g_string_truncate(script->sql, 0);
    g_array_set_size(script->ends, 0);
    g_array_set_size(script->results, 0);
}

void script_end_statement(struct script *script)
{
    g_string_append_c(script->sql, ';');
    g_array_append_val(script->ends, script->sql->len);
}

static size_t start_of(const struct script *script, size_t statement)
{
    return statement > 0 ? g_array_index(script->ends, size_t, statement - 1) : 0;
}

size_t script_statement_budget(const struct script *script)
{
    return MIN(mysql_connection_server(script->connection)->largest_request / 4, LARGEST_BUDGET);
}

bool script_statement_is_full(const struct script *script)
{
    return script->sql->len - start_of(script, script_count(script)) >= script_statement_budget(script);
}

static bool send_next_request(struct script *script, struct arena *arena, struct error *error)
{
    size_t largest = mysql_connection_server(script->connection)->largest_request;
    size_t first = script->results->len, start = start_of(script, first), end = first + 1;
    while (end < script_count(script) && (start_of(script, end) - start < SHARED_REQUEST_BYTES &&
                                          start_of(script, end + 1) - start <= largest))
        end++;
    struct text request = {script->sql->str + start, start_of(script, end) - start - 1};
    if (request.size > largest) {
        script->failure = MYSQL_FAILURE_ROW;
        script->error_code = 0;
        return error_set(error, "its statement of %zu bytes is larger than the server's max_allowed_packet",
                         request.size);
    }
    bool succeeded = mysql_connection_send(script->connection, request, script->results, arena, error);
    script->statements_sent += script->results->len - first + !succeeded;
    script->failure = mysql_connection_failure(script->connection);
    script->error_code = mysql_connection_error_code(script->connection);
    return succeeded;
}

bool script_run(struct script *script, struct arena *arena, struct error *error)
{
    while (script->results->len < script_count(script)) {
        if (!send_next_request(script, arena, error))
            return false;
    }
    return true;
}

bool script_run_if_long(struct script *script, struct arena *arena, struct error *error)
{
    if (script->sql->len < LONG_SCRIPT_BYTES)
        return true;
    if (!script_run(script, arena, error))
        return false;
    script_clear(script);
    return true;
}
