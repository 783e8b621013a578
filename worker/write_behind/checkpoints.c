#include "worker/write_behind/checkpoints.h"

#include <inttypes.h>

#define TABLE "cachewarden_checkpoints"
#define COLUMNS "source, format_version, position, epoch, fingerprint, message_time_ms, trailing_offsets"

enum { SOURCE, VERSION, POSITION, EPOCH, FINGERPRINT, MESSAGE_TIME, TRAILING, UPDATED_AT };
enum { FORMAT_VERSION = 1 };

static bool parse_row(const struct mysql_result *rows, size_t row, struct position *position,
                      struct error *error)
{
    const char *source = mysql_result_string(rows, row, SOURCE);
    const char *text = mysql_result_text(rows, row, POSITION).data;
    *position = (struct position){0};
    if (mysql_result_integer(rows, row, VERSION) > FORMAT_VERSION)
        return error_set(error, "the checkpoint of %s was written by a later release of cachewarden", source);
    if (!text)
        return true;
    if (!position_parse(source_name_kind(source), text, position))
        return error_set(error, "the checkpoint of %s in " TABLE " is \"%s\", which is not a position",
                         source, text);
    position->epoch = (uint32_t)mysql_result_integer(rows, row, EPOCH);
    position->fingerprint = g_ascii_strtoull(mysql_result_string(rows, row, FINGERPRINT), NULL, 10);
    position->timestamp_ms = mysql_result_integer(rows, row, MESSAGE_TIME);
    position->trailing = (uint32_t)mysql_result_integer(rows, row, TRAILING);
    return true;
}

static bool parse_rows(const struct mysql_result *rows, struct checkpoint *checkpoints, size_t count,
                       struct error *error)
{
    g_autoptr(GHashTable) by_source = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < count; i++) {
        checkpoints[i].position = (struct position){0};
        g_hash_table_insert(by_source, (void *)checkpoints[i].source, &checkpoints[i].position);
    }
    for (size_t row = 0; row < rows->row_count; row++) {
        struct position *position = g_hash_table_lookup(by_source, mysql_result_string(rows, row, SOURCE));
        if (position && !parse_row(rows, row, position, error))
            return false;
    }
    return true;
}

static char *list_sources(const struct checkpoint *checkpoints, size_t count, const char *item_format)
{
    GString *list = g_string_new(NULL);
    for (size_t i = 0; i < count; i++) {
        g_string_append(list, i ? "," : "");
        sql_append(list, item_format, text_from(checkpoints[i].source));
    }
    return g_string_free(list, false);
}

/* The index is forced so that a small table isn't scanned, which would wait for other flushers' rows. */
static bool select_rows(struct mysql_connection *connection, const char *before, const char *lock,
                        struct checkpoint *checkpoints, size_t count, size_t *found, struct error *error)
{
    g_autofree char *sources = list_sources(checkpoints, count, "%b");
    struct arena arena = {0};
    struct mysql_result rows;
    bool read = mysql_connection_query(connection, &rows, &arena, error,
                                       "%sSELECT " COLUMNS " FROM " TABLE
                                       " FORCE INDEX (PRIMARY) WHERE source IN (%s)%s",
                                       before, sources, lock) &&
                parse_rows(&rows, checkpoints, count, error);
    *found = rows.row_count;
    arena_free(&arena);
    return read;
}

bool checkpoints_read(struct mysql_connection *connection, struct checkpoint *checkpoints, size_t count,
                      struct error *error)
{
    size_t found = 0;
    return count == 0 ? mysql_connection_run(connection, error, "DO 0")
                      : select_rows(connection, "", "", checkpoints, count, &found, error);
}

bool checkpoints_begin(struct mysql_connection *connection, struct checkpoint *checkpoints, size_t count,
                       struct error *error)
{
    size_t found = 0;
    if (!select_rows(connection, MYSQL_SQL_BEGIN "; ", " FOR UPDATE", checkpoints, count, &found, error))
        return false;
    if (found == count)
        return true;
    /* Only a row can be locked, and two instances may be about to flush a new source at once. */
    g_autofree char *rows = list_sources(checkpoints, count, "(%b)");
    g_autofree char *insert = g_strdup_printf(
        "INSERT INTO " TABLE " (source) VALUES %s ON DUPLICATE KEY UPDATE source = source; ", rows);
    return select_rows(connection, insert, " FOR UPDATE", checkpoints, count, &found, error);
}

static void append_row(GString *sql, const struct checkpoint *checkpoint)
{
    const struct position *position = &checkpoint->position;
    sql_append(sql, "(%b,", text_from(checkpoint->source));
    g_string_append_printf(sql, "%d,'%s',%" PRIu32 ",%" PRIu64 ",%" PRId64 ",%" PRIu32 ")", FORMAT_VERSION,
                           position_format(source_name_kind(checkpoint->source), position).text,
                           position->epoch, position->fingerprint, position->timestamp_ms,
                           position->trailing);
}

bool checkpoints_commit(struct mysql_connection *connection, const struct checkpoint *checkpoints,
                        size_t count, struct error *error)
{
    g_autoptr(GString) sql = g_string_new(NULL);
    for (size_t i = 0; i < count; i++) {
        if (!checkpoints[i].position.known)
            continue;
        g_string_append(sql, sql->len ? "," : "INSERT INTO " TABLE " (" COLUMNS ") VALUES ");
        append_row(sql, &checkpoints[i]);
    }
    if (sql->len)
        g_string_append(sql, " ON DUPLICATE KEY UPDATE position = VALUES(position), epoch = VALUES(epoch), "
                             "fingerprint = VALUES(fingerprint), message_time_ms = VALUES(message_time_ms), "
                             "trailing_offsets = VALUES(trailing_offsets); ");
    g_string_append(sql, MYSQL_SQL_COMMIT);
    return mysql_connection_send(connection, sql_text(sql), NULL, NULL, error);
}

bool checkpoints_list(struct mysql_connection *connection, struct checkpoint_row **rows, size_t *count,
                      struct arena *arena, struct error *error)
{
    struct mysql_result result;
    if (!mysql_connection_query(connection, &result, arena, error,
                                "SELECT " COLUMNS ", updated_at FROM " TABLE
                                " WHERE position IS NOT NULL ORDER BY source"))
        return false;
    *count = result.row_count;
    *rows = ARENA_NEW(arena, struct checkpoint_row, result.row_count);
    for (size_t i = 0; i < result.row_count; i++) {
        (*rows)[i].checkpoint.source = mysql_result_string(&result, i, SOURCE);
        (*rows)[i].updated_at = mysql_result_string(&result, i, UPDATED_AT);
        if (!parse_row(&result, i, &(*rows)[i].checkpoint.position, error))
            return false;
    }
    return true;
}
