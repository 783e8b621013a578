#pragma once

#include "common/mysql/connection.h"

/* Statements that are sent many to a request, and run in order until one fails. */
struct sql_batch {
    struct mysql_connection *connection;
    GString *sql;    /* append a statement here, then call sql_batch_end_statement */
    GArray *ends;    /* of size_t */
    GArray *results; /* of struct mysql_result: one for each statement that has succeeded */
    size_t statements_sent;

    enum mysql_failure failure; /* after a failure */
    unsigned error_code;
};

void sql_batch_open(struct sql_batch *sql_batch, struct mysql_connection *connection);
void sql_batch_close(struct sql_batch *sql_batch);
/* Forgets the statements and their results. */
void sql_batch_clear(struct sql_batch *sql_batch);

/* Returns its number. */
size_t sql_batch_end_statement(struct sql_batch *sql_batch);

static inline size_t sql_batch_count(const struct sql_batch *sql_batch)
{
    return sql_batch->ends->len;
}

static inline const struct mysql_result *sql_batch_result(const struct sql_batch *sql_batch, size_t statement)
{
    return &g_array_index(sql_batch->results, struct mysql_result, statement);
}

/* The size at which a statement for many rows should end. */
size_t sql_batch_statement_budget(const struct sql_batch *sql_batch);
bool sql_batch_statement_is_full(const struct sql_batch *sql_batch);

/* Between statements whose results aren't needed: runs and forgets them once they take much memory. */
MUST_CHECK bool sql_batch_run_if_long(struct sql_batch *sql_batch, struct arena *arena, struct error *error);

/* Runs the statements that haven't run yet. One that is too large for the server fails unsent, as bad data.
 */
MUST_CHECK bool sql_batch_run(struct sql_batch *sql_batch, struct arena *arena, struct error *error);
