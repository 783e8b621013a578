#include "tests/library_driver/database.h"

#include <glib.h>
#include <mysql.h>
#include <stdbool.h>
#include <stdio.h>

enum { CONNECTIONS = 40 };

struct connection {
    MYSQL *mysql; /* opened at first use */
};

static struct {
    int port;
    const char *user, *password, *name;
    struct connection connections[CONNECTIONS];
    GAsyncQueue *idle;
} database;

void database_open(int port, const char *user, const char *password, const char *name)
{
    mysql_library_init(0, NULL, NULL);
    database = (__typeof__(database)){port, user, password, name, .idle = g_async_queue_new()};
    for (int i = 0; i < CONNECTIONS; i++)
        g_async_queue_push(database.idle, &database.connections[i]);
}

void database_close(void)
{
    for (int i = 0; i < CONNECTIONS; i++)
        g_clear_pointer(&database.connections[i].mysql, mysql_close);
    g_async_queue_unref(database.idle);
    mysql_library_end();
}

static MYSQL *connect_to_server(void)
{
    MYSQL *mysql = mysql_init(NULL);
#ifndef MARIADB_PACKAGE_VERSION_ID
    mysql_options(mysql, MYSQL_OPT_GET_SERVER_PUBLIC_KEY, &(bool){true});
#endif
    if (!mysql_real_connect(mysql, "127.0.0.1", database.user, database.password, database.name,
                            (unsigned)database.port, NULL, CLIENT_MULTI_STATEMENTS))
        g_error("MySQL: %s", mysql_error(mysql));
    return mysql;
}

static enum cachewarden_status run(MYSQL *mysql, const char *sql, database_reader *read, void *context)
{
    int step = mysql_query(mysql, sql) ? 1 : 0; /* -1 after the last result, above 0 after an error */
    for (; step == 0; step = mysql_next_result(mysql)) {
        MYSQL_RES *result = mysql_store_result(mysql);
        if (!result)
            continue;
        for (MYSQL_ROW row; (row = mysql_fetch_row(result));)
            read(context, row, mysql_fetch_lengths(result));
        mysql_free_result(result);
    }
    if (step < 0)
        return CACHEWARDEN_OK;
    fprintf(stderr, "MySQL: %s\n", mysql_error(mysql));
    return CACHEWARDEN_FAILED;
}

enum cachewarden_status database_run(const char *sql, database_reader *read, void *context)
{
    struct connection *connection = g_async_queue_pop(database.idle);
    if (!connection->mysql)
        connection->mysql = connect_to_server();
    enum cachewarden_status status = run(connection->mysql, sql, read, context);
    g_async_queue_push_front(database.idle, connection);
    return status;
}
