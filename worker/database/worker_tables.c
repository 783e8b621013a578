#include "worker/database/worker_tables.h"

#include "common/embed.h"

EMBED_TEXT(schema_version_sql, "schemas/schema_version.sql");
EMBED_TEXT(checkpoints_sql, "schemas/checkpoints.sql");
EMBED_TEXT(dead_letters_sql, "schemas/dead_letters.sql");
EMBED_TEXT(ids_sql, "schemas/ids.sql");
EMBED_TEXT(deletions_sql, "schemas/deletions.sql");
EMBED_TEXT(archive_table_sql, "schemas/archive.sql");

const struct worker_table archive_table = {"cachewarden_archive", archive_table_sql,
                                           "SELECT, INSERT, UPDATE, DELETE", false};

const struct worker_table worker_tables[] = {
    {"cachewarden_schema_version", schema_version_sql, "SELECT", false},
    {"cachewarden_checkpoints", checkpoints_sql, "SELECT, INSERT, UPDATE", false},
    {"cachewarden_dead_letters", dead_letters_sql, "SELECT, INSERT, UPDATE, DELETE", false},
    {"cachewarden_ids", ids_sql, "SELECT, INSERT, DELETE", false},
    {"cachewarden_deletions", deletions_sql, "SELECT, INSERT, UPDATE, DELETE", true},
    {0},
};

bool worker_tables_require_database(const struct mysql_settings *settings, struct error *error)
{
    return *settings->url.path ||
           error_set(error,
                     "the mysql URL must end with a database, such as /shop, to hold the worker's tables");
}

bool worker_tables_check_version(struct mysql_connection *connection, struct error *error)
{
    AUTO_ARENA(arena);
    struct mysql_result result;
    bool is_read = mysql_connection_query(connection, &result, &arena, error,
                                          "SELECT MAX(version) FROM cachewarden_schema_version");
    int64_t version = is_read ? mysql_result_integer(&result, 0, 0) : 0;
    return is_read && (version <= WORKER_TABLES_VERSION ||
                       error_set(error,
                                 "the worker's tables have version %" G_GINT64_FORMAT
                                 ", and this release knows only up to %d; upgrade cachewarden",
                                 version, WORKER_TABLES_VERSION));
}

/* CREATE TABLE IF NOT EXISTS needs the right even when the table exists, so it is only sent when needed. */
bool worker_table_ensure(struct mysql_connection *connection, const struct worker_table *table,
                         struct error *error)
{
    if (mysql_connection_run(connection, error, "SELECT 1 FROM %n LIMIT 0", table->name))
        return true;
    if (mysql_connection_failure(connection) == MYSQL_FAILURE_MISSING &&
        mysql_connection_run(connection, error, "%s", table->sql))
        return true;
    if (mysql_connection_failure(connection) != MYSQL_FAILURE_ACCESS)
        return false;
    return error_prefix(
        error, "cannot use or create %s; have an administrator run the output of `cachewarden setup-sql`",
        table->name);
}

bool worker_tables_ensure(struct mysql_connection *connection, struct error *error)
{
    if (!worker_tables_require_database(mysql_connection_settings(connection), error))
        return false;
    for (const struct worker_table *table = worker_tables; table->name; table++) {
        /* An account from before that table existed goes on working, until a write needs it. */
        bool is_in_order =
            worker_table_ensure(connection, table, error) ||
            (table->is_for_versions && mysql_connection_failure(connection) == MYSQL_FAILURE_ACCESS);
        if (!is_in_order || (table == worker_tables && !worker_tables_check_version(connection, error)))
            return false;
    }
    return true;
}
