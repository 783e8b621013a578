#pragma once

#include "common/mysql/connection.h"

/* Statements that are sent many to a request, and run in order until one fails. */
struct script {
    struct mysql_connection *connection;
    GString *sql;    /* append a statement here, then call script_end_statement */
    GArray *ends;    /* of size_t */
    GArray *results; /* of struct mysql_result: one for each statement that has succeeded */
    size_t statements_sent;

    enum mysql_failure failure; /* after a failure */
    unsigned error_code;
};

void script_open(struct script *script, struct mysql_connection *connection);
void script_close(struct script *script);
/* Forgets the statements and their results. */
void script_clear(struct script *script);

void script_end_statement(struct script *script);

static inline size_t script_count(const struct script *script)
{
    return script->ends->len;
}

static inline const struct mysql_result *script_result(const struct script *script, size_t statement)
{
    return &g_array_index(script->results, struct mysql_result, statement);
}

/* The size at which a statement for many rows should end. */
size_t script_statement_budget(const struct script *script);
bool script_statement_is_full(const struct script *script);

/* Between statements whose results aren't needed: runs and forgets them once they take much memory. */
MUST_CHECK bool script_run_if_long(struct script *script, struct arena *arena, struct error *error);

/* Runs the statements that haven't run yet. One that is too large for the server fails unsent, as bad data.
 */
MUST_CHECK bool script_run(struct script *script, struct arena *arena, struct error *error);
