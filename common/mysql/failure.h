#pragma once

#include <stdbool.h>

/* What the caller can do about an error of the server or the client library. */
enum mysql_failure {
    MYSQL_FAILURE_CONNECTION, /* lost or refused; the connection is closed, and a COMMIT may have happened */
    MYSQL_FAILURE_READ_ONLY,  /* as after a failover; closed too, so that the host is looked up again */
    MYSQL_FAILURE_CONFLICT,   /* a deadlock or a long lock wait: roll back, then try again */
    MYSQL_FAILURE_ROW,        /* the data was refused; only that statement was undone */
    MYSQL_FAILURE_ACCESS,     /* a wrong password or a missing grant */
    MYSQL_FAILURE_MISSING,    /* no such database, table or column */
    MYSQL_FAILURE_OTHER,      /* needs an operator, unless it is shown to follow the data */
};

enum { MYSQL_ERROR_DUPLICATE_ENTRY = 1062 };

enum mysql_failure mysql_failure_classify(unsigned code, const char *sqlstate);

/* Whether the error is known to lie with the server or a table, even if only some statements meet it. */
bool mysql_failure_is_of_server(unsigned code);

/* Whether a function or an index refused a value. That may be a row's, or a constant of the table's own. */
bool mysql_failure_is_of_argument(unsigned code, bool is_mariadb);

/* Whether a column can't be compared with a literal, such as an emoji for latin1, or the 99th of a month. */
bool mysql_failure_is_of_literal(unsigned code);

/* Whether trying again can help, with nothing changed by anyone. */
static inline bool mysql_failure_is_passing(enum mysql_failure failure)
{
    return failure == MYSQL_FAILURE_CONNECTION || failure == MYSQL_FAILURE_READ_ONLY ||
           failure == MYSQL_FAILURE_CONFLICT;
}
