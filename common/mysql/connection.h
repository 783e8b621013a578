#pragma once

#include "common/mysql/failure.h"
#include "common/mysql/request.h"
#include "common/mysql/result.h"
#include "common/mysql/server.h"
#include "common/mysql/settings.h"
#include "common/mysql/sql.h"

/* A blocking connection, for one thread at a time. It never reconnects by itself, because a new session has
 * lost the old one's transaction. Each session is utf8mb4, strict, READ COMMITTED, in UTC and autocommitting,
 * and takes several statements in one request. Transactions are written as request.h says. */
struct mysql_connection;

/* Which server a connection is for. All but the first leave a server that becomes read-only, or whose address
 * now leads to another primary: the request fails as MYSQL_FAILURE_READ_ONLY. The check follows each request
 * outside a transaction, so what such a request read or wrote was the primary's. */
enum mysql_role {
    MYSQL_ROLE_ANY,               /* the default */
    MYSQL_ROLE_PRIMARY_PREFERRED, /* opens on a read-only server too */
    MYSQL_ROLE_PRIMARY,
    /* Notices a moved address sooner. A write to a replaced primary is made again, but an old row that is
     * cached after its key's second delete stays. */
    MYSQL_ROLE_PRIMARY_FOR_CACHE,
};

/* Starts closed. The settings must outlive it. */
struct mysql_connection *mysql_connection_new(const struct mysql_settings *settings);
void mysql_connection_free(struct mysql_connection *connection);

/* May be called while it is open. */
void mysql_connection_set_role(struct mysql_connection *connection, enum mysql_role role);

/* Has the next request see where the address leads, unless that was done since this monotonic time. */
void mysql_connection_confirm_address(struct mysql_connection *connection, int64_t since_ms);

/* Does nothing if it is open already. */
MUST_CHECK bool mysql_connection_open(struct mysql_connection *connection, struct error *error);
/* The same, with a read-only session in which the server ends a statement before the connection would give up
 * on it. Otherwise the copies of a slow statement that is tried again would pile up. */
MUST_CHECK bool mysql_connection_open_for_reading(struct mysql_connection *connection,
                                                  int64_t lock_wait_seconds, struct error *error);
/* The server rolls back any open transaction. */
void mysql_connection_close(struct mysql_connection *connection);
bool mysql_connection_is_open(const struct mysql_connection *connection);

/* Makes and opens one, for commands. Freed with the arena; NULL on failure. */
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

/* Makes it fail on any packet that is larger. Call it while it is closed. */
void mysql_connection_limit_packets(struct mysql_connection *connection, size_t most_bytes);
