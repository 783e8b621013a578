#pragma once

#include "common/mysql/failure.h"
#include "common/mysql/settings.h"
#include "common/mysql/sql.h"

/* A blocking connection, for one thread at a time. It never reconnects by itself, because a new session has
 * lost the old one's transaction. Each session is utf8mb4, strict, READ COMMITTED, in UTC and autocommitting,
 * and takes several statements in one request. */
struct mysql_connection;

/* The statements that open and end every transaction. */
#define MYSQL_SQL_BEGIN "START TRANSACTION"
#define MYSQL_SQL_COMMIT "COMMIT"
#define MYSQL_SQL_ROLLBACK "ROLLBACK"

struct mysql_server {
    bool is_mariadb;
    unsigned long version;  /* 8.4.2 is 80402 */
    bool folds_table_names; /* lower_case_table_names: they match in any letter case */
    size_t largest_request; /* bytes of SQL that fit max_allowed_packet */
};

enum mysql_value_kind {
    MYSQL_VALUE_NUMBER,
    MYSQL_VALUE_TIME,
    MYSQL_VALUE_TEXT,
    MYSQL_VALUE_BYTES,
    MYSQL_VALUE_LABEL, /* ENUM or SET */
};

/* What one statement gave. */
struct mysql_result {
    size_t row_count, column_count;
    enum mysql_value_kind *kinds; /* of each column */

    struct text *cells; /* row after row; each ends with a NUL, and `data` is NULL for NULL */
    uint64_t affected;  /* for an UPDATE, the rows that matched, changed or not */
};

static inline struct text mysql_result_text(const struct mysql_result *result, size_t row, size_t column)
{
    return result->cells[row * result->column_count + column];
}

/* "" and 0 for NULL. */
const char *mysql_result_string(const struct mysql_result *result, size_t row, size_t column);
int64_t mysql_result_integer(const struct mysql_result *result, size_t row, size_t column);

/* Starts closed. The settings must outlive it. */
struct mysql_connection *mysql_connection_new(const struct mysql_settings *settings);
void mysql_connection_free(struct mysql_connection *connection);

/* Does nothing if it is open already. */
MUST_CHECK bool mysql_connection_open(struct mysql_connection *connection, struct error *error);
/* The server rolls back any open transaction. */
void mysql_connection_close(struct mysql_connection *connection);
bool mysql_connection_is_open(const struct mysql_connection *connection);

/* mysql_connection_new and mysql_connection_open in one, for commands. Freed with the arena; NULL on failure.
 */
struct mysql_connection *mysql_connection_start(const struct mysql_settings *settings, struct arena *arena,
                                                struct error *error);

/* From any thread: fails the statement in progress and every later call. An attempt to connect that has begun
 * ends within connect_timeout. */
void mysql_connection_interrupt(struct mysql_connection *connection);

const struct mysql_settings *mysql_connection_settings(const struct mysql_connection *connection);
/* As of the last time that it opened. */
const struct mysql_server *mysql_connection_server(const struct mysql_connection *connection);
/* The kind and the number of the last error. */
enum mysql_failure mysql_connection_failure(const struct mysql_connection *connection);
unsigned mysql_connection_error_code(const struct mysql_connection *connection);

/* Gives the session a fixed offset, in seconds east of UTC. It asks the server only if that is a change. */
MUST_CHECK bool mysql_connection_set_time_zone(struct mysql_connection *connection, int offset,
                                               struct error *error);

/* Runs statements, given in the format of sql_append, and discards their results. */
MUST_CHECK bool mysql_connection_run(struct mysql_connection *connection, struct error *error,
                                     const char *format, ...);

/* The same, but keeps the last statement's result in the arena. */
MUST_CHECK bool mysql_connection_query(struct mysql_connection *connection, struct mysql_result *result,
                                       struct arena *arena, struct error *error, const char *format, ...);

/* Sends statements separated by semicolons in one request. The server stops at the first that fails. Appends
 * a struct mysql_result to `results` for each that succeeded, with its rows in the arena; both may be NULL.
 */
MUST_CHECK bool mysql_connection_send(struct mysql_connection *connection, struct text sql, GArray *results,
                                      struct arena *arena, struct error *error);
