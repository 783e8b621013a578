#include "worker/archive/table.h"

#include "worker/database/worker_tables.h"

bool archive_table_open(struct session *session, bool may_create, struct error *error)
{
    struct mysql_connection *mysql = session->mysql;
    if (!session_open_mysql(session, error) ||
        (may_create && !worker_table_ensure(mysql, &archive_table, error)))
        return false;
    /* Two at once could each take the other's delete for a change, and drop the only copy. */
    AUTO_ARENA(arena);
    struct mysql_result result;
    return mysql_connection_query(mysql, &result, &arena, error, "SELECT GET_LOCK(%t, 0)",
                                  arena_format(&arena, "cachewarden_archive:%.44s",
                                               mysql_connection_settings(mysql)->url.path)) &&
           (mysql_result_integer(&result, 0, 0) == 1 ||
            error_set(error, "another archive or restore is running"));
}

bool archive_table_delete(struct session *session, const GArray *keys, struct error *error)
{
    g_autoptr(GString) list = g_string_new(NULL);
    for (size_t i = 0; i < keys->len; i++)
        sql_append(list, i ? ",%b" : "%b", g_array_index(keys, struct text, i));
    return keys->len == 0 ||
           mysql_connection_run(
               session->mysql, error,
               "DELETE FROM cachewarden_archive WHERE redis_database = %d AND redis_key IN (%s)",
               (int64_t)session->configuration->redis->database, list->str);
}
