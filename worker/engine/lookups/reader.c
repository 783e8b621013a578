#include "worker/engine/lookups/reader.h"

struct lookup_reader {
    struct mysql_connection *connection;
    char *database; /* the session's; NULL if that is not known */
};

struct lookup_reader *lookup_reader_new(const struct mysql_settings *settings)
{
    struct lookup_reader *reader = g_new0(struct lookup_reader, 1);
    reader->connection = mysql_connection_new(settings);
    mysql_connection_set_role(reader->connection, MYSQL_ROLE_PRIMARY_PREFERRED);
    return reader;
}

void lookup_reader_free(struct lookup_reader *reader)
{
    mysql_connection_free(reader->connection);
    g_free(reader->database);
    g_free(reader);
}

struct mysql_connection *lookup_reader_connection(const struct lookup_reader *reader)
{
    return reader->connection;
}

static bool open_session(struct lookup_reader *reader, struct error *error)
{
    if (mysql_connection_is_open(reader->connection))
        return true;
    g_free(reader->database);
    reader->database = g_strdup(mysql_connection_settings(reader->connection)->url.path);
    /* It waits only briefly for a lock, since other rules need the connection. */
    return mysql_connection_open_for_reading(reader->connection, 1, error);
}

static void append_column(GString *sql, const struct lookup_statement *statement, size_t index)
{
    struct text name = statement->terms.rule->columns.found[index];
    g_autofree char *terminated = g_strndup(name.data, name.size);
    sql_append_name(sql, terminated);
}

/* A table that is named without its database is in that of the changed row. The line break ends any comment
 * in the user's SQL. */
static void append_statement(GString *sql, struct lookup_reader *reader,
                             const struct lookup_statement *statement, const struct lookup_cursor *cursor)
{
    struct text database = statement->terms.database;
    if (database.size > 0 && !(reader->database && text_is(database, reader->database))) {
        g_free(reader->database);
        reader->database = g_strndup(database.data, database.size);
        sql_append(sql, "USE %n; ", reader->database);
    }
    if (statement->wants_plan)
        g_string_append(sql, "EXPLAIN FORMAT=TRADITIONAL ");
    for (size_t i = 0; i < statement->terms.rule->columns.found_count; i++)
        append_column(g_string_append(sql, i > 0 ? ", " : "SELECT "), statement, i);
    if (cursor)
        sql_append(sql, ", %s", cursor->order->str);
    lookup_append_select(g_string_append(sql, " FROM ("), &statement->terms, statement->values,
                         statement->count);
    g_string_append(sql, "\n) AS cachewarden_lookup");
    if (cursor)
        sql_append(sql, " WHERE %s ORDER BY %s", cursor->after->str, cursor->order->str);
    sql_append(sql, " LIMIT %d", (int64_t)statement->most_rows + !cursor);
}

static bool send_once(struct lookup_reader *reader, struct lookup_statement *statements, size_t count,
                      const struct lookup_cursor *cursor, struct arena *arena, struct error *error)
{
    if (!open_session(reader, error))
        return false;
    g_autoptr(GString) sql = g_string_new(NULL);
    for (size_t i = 0; i < count; i++)
        append_statement(g_string_append(sql, i > 0 ? "; " : ""), reader, &statements[i], cursor);
    g_autoptr(GArray) results = g_array_new(FALSE, FALSE, sizeof(struct mysql_result));
    if (!mysql_connection_send(reader->connection, sql_text(sql), results, arena, error)) {
        g_clear_pointer(&reader->database, g_free);
        return false;
    }
    for (unsigned i = 0; i < results->len; i++) {
        if (g_array_index(results, struct mysql_result, i).column_count > 0)
            statements++->rows = g_array_index(results, struct mysql_result, i);
    }
    return true;
}

/* The server may have closed a connection that lay idle, which is no outage. */
static bool send_statements(struct lookup_reader *reader, struct lookup_statement *statements, size_t count,
                            const struct lookup_cursor *cursor, struct arena *arena, struct error *error)
{
    bool was_open = mysql_connection_is_open(reader->connection);
    return send_once(reader, statements, count, cursor, arena, error) ||
           (was_open && !mysql_connection_is_open(reader->connection) &&
            send_once(reader, statements, count, cursor, arena, error));
}

bool lookup_reader_read(struct lookup_reader *reader, struct lookup_statement *statements, size_t count,
                        struct arena *arena, struct error *error)
{
    return send_statements(reader, statements, count, NULL, arena, error);
}

/* An integer sorts as it is, so that an index can serve. Anything else sorts by a hash of its bytes: a
 * collation takes different texts for equal, and a sort looks only at the start of a long one. */
static void append_sort_key(GString *sql, const struct lookup_statement *statement, size_t index)
{
    bool is_integer = statement->rows.types[index] == COLUMN_INTEGER;
    append_column(g_string_append(sql, is_integer ? "" : "SHA2(CAST("), statement, index);
    g_string_append(sql, is_integer ? "" : " AS BINARY), 224)");
}

/* Spelled out, because a comparison of rows uses no index on some servers. NULL sorts first. */
static void write_after(GString *sql, const struct lookup_statement *statement, size_t count)
{
    const struct mysql_result *rows = &statement->rows;
    g_string_assign(sql, "FALSE");
    for (size_t last = 0; last < count; last++) {
        for (size_t i = 0; i <= last; i++) {
            const char *value = mysql_result_text(rows, rows->row_count - 1, count + i).data;
            append_sort_key(g_string_append(sql, i > 0 ? " AND " : " OR "), statement, i);
            if (!value)
                g_string_append(sql, i < last ? " IS NULL" : " IS NOT NULL");
            else
                sql_append(sql, rows->types[i] == COLUMN_INTEGER ? " %s %s" : " %s %t", i < last ? "=" : ">",
                           value);
        }
    }
}

static bool start_cursor(struct lookup_reader *reader, struct lookup_statement statement,
                         struct lookup_cursor *cursor, struct arena *arena, struct error *error)
{
    statement.most_rows = 0;
    if (!lookup_reader_read(reader, &statement, 1, arena, error))
        return false;
    *cursor = (struct lookup_cursor){g_string_new(NULL), g_string_new("TRUE"), false};
    for (size_t i = 0; i < statement.rows.column_count; i++)
        append_sort_key(g_string_append(cursor->order, i > 0 ? ", " : ""), &statement, i);
    return true;
}

bool lookup_reader_read_page(struct lookup_reader *reader, struct lookup_statement *statement,
                             struct lookup_cursor *cursor, struct arena *arena, struct error *error)
{
    if ((!cursor->order && !start_cursor(reader, *statement, cursor, arena, error)) ||
        !send_statements(reader, statement, 1, cursor, arena, error)) {
        return false;
    }
    const struct mysql_result *rows = &statement->rows;
    size_t count = statement->terms.rule->columns.found_count;
    g_autoptr(GString) order = g_string_new(NULL);
    for (size_t i = 0; i < count; i++)
        append_sort_key(g_string_append(order, i > 0 ? ", " : ""), statement, i);
    if (!g_string_equal(order, cursor->order)) /* a column has changed its type */
        lookup_cursor_clear(cursor);
    else if (!(cursor->is_at_end = rows->row_count < statement->most_rows))
        write_after(cursor->after, statement, count);
    return true;
}

void lookup_cursor_clear(struct lookup_cursor *cursor)
{
    if (cursor->order) {
        g_string_free(cursor->order, TRUE);
        g_string_free(cursor->after, TRUE);
    }
    *cursor = (struct lookup_cursor){0};
}
