#pragma once

#include "common/mysql/server.h"

/* Fails on a read-only server, where an account with SUPER could still write. Outside a stored program, MySQL
 * has no plainer way to fail on a condition than to give a variable a value that it can't take. */
#define MYSQL_SQL_CHECK_WRITABLE \
    "SET sql_notes = " \
    "IF(CAST(@@read_only AS CHAR) IN ('0', 'OFF') AND NOT @@innodb_read_only, @@sql_notes, 2)"

/* Every transaction starts with a request that starts with MYSQL_SQL_BEGIN, and ends with one that ends with
 * MYSQL_SQL_COMMIT or MYSQL_SQL_ROLLBACK. After a failure, roll back or close.
 *
 * Galera can roll a transaction back between two statements of a request, with no error. So the connection
 * turns autocommit off, which keeps the later statements from landing, and the savepoint proves that the
 * transaction to be committed is the one that was begun. If not, the failure is MYSQL_FAILURE_CONFLICT. */
#define MYSQL_SQL_BEGIN "START TRANSACTION; " MYSQL_SQL_CHECK_WRITABLE "; SAVEPOINT cachewarden_transaction"
#define MYSQL_SQL_COMMIT MYSQL_SQL_CHECK_WRITABLE "; RELEASE SAVEPOINT cachewarden_transaction; COMMIT"
#define MYSQL_SQL_ROLLBACK "ROLLBACK"

/* ProxySQL's rules choose a replica or a cached result by how a request starts. They pass over this. */
#define MYSQL_SQL_UNROUTED "DO 0; "

/* How a caller's statements are sent. */
struct mysql_request {
    struct text sql;
    bool has_prefix, has_suffix; /* a statement was added, whose result is not the caller's */
    bool begins, commits, rolls_back;
    bool commits_apart; /* `sql` lacks its COMMIT, which must follow as a request of its own */
    bool checks_writable;
};

/* The result borrows from `sql` or from `buffer`, which must be empty. */
struct mysql_request mysql_request_plan(struct text sql, const struct mysql_server *server,
                                        bool is_in_transaction, bool needs_primary, GString *buffer);
