#include "worker/write_behind/checkpoints.h"

#include <inttypes.h>

#include "worker/write_behind/history/rows.h"

#define TABLE CHECKPOINTS_TABLE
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

/* A head row has no position, so its other columns hold one. */
static struct history_head parse_head(const struct mysql_result *rows, size_t row)
{
    return (struct history_head){
        .recorded = {.known = true,
                     .epoch = (uint32_t)mysql_result_integer(rows, row, EPOCH),
                     .major = g_ascii_strtoull(mysql_result_string(rows, row, FINGERPRINT), NULL, 10),
                     .minor = (uint64_t)mysql_result_integer(rows, row, MESSAGE_TIME)},
        .stamp = (uint32_t)mysql_result_integer(rows, row, TRAILING),
    };
}

static bool find_row(GHashTable *row_by_name, const char *name, size_t *row)
{
    void *value = NULL;
    bool is_found = g_hash_table_lookup_extended(row_by_name, name, NULL, &value);
    *row = GPOINTER_TO_SIZE(value);
    return is_found;
}

static bool parse_rows(struct mysql_connection *connection, const struct mysql_result *rows,
                       struct checkpoint *checkpoints, size_t count, size_t *found, struct error *error)
{
    g_autoptr(GHashTable) row_by_name = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t row = 0; row < rows->row_count; row++)
        g_hash_table_insert(row_by_name, (void *)mysql_result_string(rows, row, SOURCE),
                            GSIZE_TO_POINTER(row));
    for (struct checkpoint *checkpoint = checkpoints; checkpoint < checkpoints + count; checkpoint++) {
        size_t row = 0;
        bool has_row = find_row(row_by_name, checkpoint->source, &row);
        *found += has_row;
        checkpoint->position = (struct position){0};
        if (has_row && !parse_row(rows, row, &checkpoint->position, error))
            return false;
        if (!checkpoint->history)
            continue;
        g_autofree char *name = history_rows_head_name(checkpoint->source);
        const struct history_head head =
            find_row(row_by_name, name, &row) ? parse_head(rows, row) : (struct history_head){0};
        if (!history_rows_load(connection, checkpoint->source, &head, &checkpoint->position,
                               checkpoint->history, error))
            return false;
    }
    return true;
}

static char *list_sources(const struct checkpoint *checkpoints, size_t count, const char *item_format,
                          bool with_heads)
{
    GString *list = g_string_new(NULL);
    for (size_t i = 0; i < count; i++) {
        g_string_append(list, i ? "," : "");
        sql_append(list, item_format, text_from(checkpoints[i].source));
        g_autofree char *head = with_heads ? history_rows_head_name(checkpoints[i].source) : NULL;
        if (head)
            sql_append(list, ",%b", text_from(head));
    }
    return g_string_free(list, false);
}

/* The index is forced so that a small table isn't scanned, which would wait for other flushers' rows. */
static bool select_rows(struct mysql_connection *connection, const char *before, const char *lock,
                        struct checkpoint *checkpoints, size_t count, size_t *found, struct error *error)
{
    g_autofree char *sources = list_sources(checkpoints, count, "%b", true);
    AUTO_ARENA(arena);
    struct mysql_result rows;
    *found = 0;
    return mysql_connection_query(connection, &rows, &arena, error,
                                  "%sSELECT " COLUMNS " FROM " TABLE
                                  " FORCE INDEX (PRIMARY) WHERE source IN (%s)%s",
                                  before, sources, lock) &&
           parse_rows(connection, &rows, checkpoints, count, found, error);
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
    g_autofree char *rows = list_sources(checkpoints, count, "(%b)", false);
    g_autofree char *insert = g_strdup_printf(
        "INSERT INTO " TABLE " (source) VALUES %s ON DUPLICATE KEY UPDATE source = source; ", rows);
    return select_rows(connection, insert, " FOR UPDATE", checkpoints, count, &found, error);
}

static void append_rows(GString *sql, const struct checkpoint *checkpoint)
{
    const struct position *position = &checkpoint->position;
    sql_append(sql, "(%b,", text_from(checkpoint->source));
    g_string_append_printf(sql, "%d,'%s',%" PRIu32 ",%" PRIu64 ",%" PRId64 ",%" PRIu32 ")", FORMAT_VERSION,
                           position_format(source_name_kind(checkpoint->source), position).text,
                           position->epoch, position->fingerprint, position->timestamp_ms,
                           position->trailing);
    if (!checkpoint->history)
        return;
    g_autofree char *head = history_rows_head_name(checkpoint->source);
    g_string_append_printf(sql, ",('%s',%d,NULL,%" PRIu32 ",%" PRIu64 ",%" PRId64 ",%" PRIu32 ")", head,
                           FORMAT_VERSION, position->epoch, position->major, (int64_t)position->minor,
                           checkpoint->history->stamp);
}

bool checkpoints_commit(struct mysql_connection *connection, const struct checkpoint *checkpoints,
                        size_t count, struct error *error)
{
    g_autoptr(GString) sql = g_string_new(NULL);
    g_autoptr(GString) rows = g_string_new(NULL);
    for (const struct checkpoint *checkpoint = checkpoints; checkpoint < checkpoints + count; checkpoint++) {
        if (!checkpoint->position.known)
            continue;
        if (checkpoint->history &&
            !history_rows_store(connection, checkpoint->source, checkpoint->history, sql, error))
            return false;
        append_rows(g_string_append(rows, rows->len ? "," : ""), checkpoint);
    }
    if (rows->len)
        sql_append(sql,
                   "INSERT INTO " TABLE " (" COLUMNS ") VALUES %s "
                   "ON DUPLICATE KEY UPDATE position = VALUES(position), epoch = VALUES(epoch), "
                   "fingerprint = VALUES(fingerprint), message_time_ms = VALUES(message_time_ms), "
                   "trailing_offsets = VALUES(trailing_offsets); ",
                   rows->str);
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

bool checkpoints_age_of_streams(struct mysql_connection *connection, int64_t *age_ms, struct error *error)
{
    static const char now_ms[] = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000";
    AUTO_ARENA(arena);
    struct mysql_result result;
    bool read = mysql_connection_query(
        connection, &result, &arena, error,
        "INSERT INTO " TABLE " (source, message_time_ms) VALUES ('streams-started', %s) "
        "ON DUPLICATE KEY UPDATE source = source; "
        "SELECT %s - message_time_ms FROM " TABLE " WHERE source = 'streams-started'",
        now_ms, now_ms);
    *age_ms = read && result.row_count > 0 ? MAX(mysql_result_integer(&result, 0, 0), 0) : 0;
    return read;
}
