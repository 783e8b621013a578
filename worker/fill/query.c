#include "worker/fill/query.h"

#include <inttypes.h>

#include "worker/config/write_behind_settings.h"
#include "worker/fill/identity.h"
#include "worker/session/key_scan.h"

enum { FIRST_ROOM = 32, BATCH_BYTES = 4 * 1024 * 1024, PAGE_ROWS = 10000 };

static void append_column(GString *sql, const struct rule_query *query, size_t index)
{
    struct text name = query->rule->columns.items[index].name;
    g_autofree char *terminated = g_strndup(name.data, name.size);
    sql_append_name(sql, terminated);
}

static void append_columns(GString *sql, const struct rule_query *query,
                           void (*append)(GString *, const struct rule_query *, size_t))
{
    for (size_t i = 0; i < query->rule->columns.count; i++)
        append(g_string_append(sql, i ? ", " : ""), query, i);
}

/* An ENUM sorts by its position but compares by its label; as text it does both alike. */
static void append_sort_column(GString *sql, const struct rule_query *query, size_t index)
{
    append_column(g_string_append(sql, query->kinds[index] == MYSQL_VALUE_LABEL ? "CONCAT(" : "("), query,
                  index);
    g_string_append_c(sql, ')');
}

static void append_value(GString *sql, enum mysql_value_kind kind, struct text value)
{
    sql_append_value(sql,
                     kind == MYSQL_VALUE_NUMBER  ? SQL_LITERAL_NUMBER
                     : kind == MYSQL_VALUE_BYTES ? SQL_LITERAL_BYTES
                                                 : SQL_LITERAL_TEXT,
                     value);
}

/* The line breaks end any comment in the user's SQL. */
static GString *start_select(const struct rule_query *query, bool with_value)
{
    GString *sql = g_string_new("SELECT ");
    append_columns(sql, query, append_column);
    if (with_value)
        g_string_append(sql, query->rule->columns.count > 0 ? ", `value`" : "`value`");
    sql_append(sql, " FROM (%s\n) AS cachewarden_source WHERE (%s\n)", query->rule->query,
               query->condition ? query->condition : "TRUE");
    return sql;
}

struct rule_query *rule_query_open(struct session *session, const struct refresh_rule *rule,
                                   const char *condition, struct error *error)
{
    struct rule_query *query = g_new0(struct rule_query, 1);
    query->session = session;
    query->rule = rule;
    query->condition = condition;
    query->room = FIRST_ROOM;
    query->protected_keys = protected_keys_of(session->configuration, &query->lasting_arena);
    query->by_key = g_hash_table_new(text_key_hash, text_key_equal);
    g_autoptr(GString) sql = start_select(query, true);
    struct mysql_result result;
    if (!session_open_mysql(session, error) ||
        !mysql_connection_query(session->mysql, &result, &query->arena, error, "%s LIMIT 0", sql->str)) {
        rule_query_free(query);
        return NULL;
    }
    memcpy(query->kinds, result.kinds, MIN(rule->columns.count, result.column_count) * sizeof *result.kinds);
    return query;
}

void rule_query_free(struct rule_query *query)
{
    if (!query)
        return;
    g_hash_table_destroy(query->by_key);
    arena_free(&query->arena);
    arena_free(&query->lasting_arena);
    g_free(query);
}

void rule_query_clear(struct rule_query *query)
{
    query->count = 0;
    g_hash_table_remove_all(query->by_key);
    arena_reset(&query->arena);
}

static struct query_entry *start_entry(struct rule_query *query)
{
    g_assert(query->count < QUERY_MOST_ENTRIES);
    query->entries[query->count] = (struct query_entry){.is_wanted = true};
    return &query->entries[query->count];
}

static struct query_entry *keep_entry(struct rule_query *query, struct query_entry *entry)
{
    if (g_hash_table_contains(query->by_key, &entry->key) ||
        protected_keys_role(&query->protected_keys, entry->key) != KEY_OF_APPLICATION)
        return NULL;
    g_hash_table_insert(query->by_key, &entry->key, entry);
    query->count++;
    return entry;
}

struct query_entry *rule_query_add_key(struct rule_query *query, struct text key)
{
    if (!text_starts_with(key, refresh_rule_prefix(query->rule)))
        return NULL;
    struct query_entry *entry = start_entry(query);
    if (query->count == 0)
        arena_reset(&query->arena); /* so that a long run of other keys costs no memory */
    entry->key = arena_copy(&query->arena, key);
    return identity_from_key(query->rule, query->kinds, entry->key, entry->identity, &query->arena)
               ? keep_entry(query, entry)
               : NULL;
}

bool rule_query_add_identity(struct rule_query *query, const struct text *identity, struct error *error)
{
    struct query_entry *entry = start_entry(query);
    if (!identity_to_key(query->rule, identity, &entry->key, &query->arena, error))
        return false;
    if (!entry->key.data)
        return true;
    for (size_t i = 0; i < query->rule->columns.count; i++)
        entry->identity[i] = arena_copy(&query->arena, identity[i]);
    keep_entry(query, entry);
    return true;
}

static bool read_whole_number(struct text text, uint64_t *number)
{
    char digits[sizeof "18446744073709551615"] = "";
    return text.size < sizeof digits &&
           g_ascii_string_to_unsigned(memcpy(digits, text.data, text.size), 10, 0, UINT64_MAX, number, NULL);
}

/* MySQL reads a range several times faster than it looks up a list of the same rows. This adds one if the key
 * is a whole number and at least half of the range is wanted. */
static bool append_dense_range(GString *sql, const struct rule_query *query, size_t first, size_t end)
{
    if (query->rule->columns.count != 1 || query->kinds[0] != MYSQL_VALUE_NUMBER)
        return false;
    uint64_t least = UINT64_MAX, most = 0, wanted = 0;
    for (const struct query_entry *entry = query->entries + first; entry < query->entries + end; entry++) {
        if (!entry->is_wanted)
            continue;
        uint64_t number;
        if (!read_whole_number(entry->identity[0], &number))
            return false;
        least = MIN(least, number);
        most = MAX(most, number);
        wanted++;
    }
    if (wanted < 2 || most - least >= 2 * wanted)
        return false;
    append_column(g_string_append(sql, " AND "), query, 0);
    g_string_append_printf(sql, " BETWEEN %" PRIu64 " AND %" PRIu64, least, most);
    return true;
}

/* Returns how many entries are wanted. */
static size_t append_wanted(GString *sql, const struct rule_query *query, size_t first, size_t end)
{
    size_t wanted = 0, column_count = query->rule->columns.count;
    append_columns(g_string_append(sql, column_count > 0 ? " AND (" : " LIMIT 2"), query, append_column);
    for (const struct query_entry *entry = query->entries + first; entry < query->entries + end; entry++) {
        for (size_t i = 0; entry->is_wanted && i < column_count; i++) {
            g_string_append(sql, i > 0 ? "," : wanted > 0 ? "),(" : ") IN ((");
            append_value(sql, query->kinds[i], entry->identity[i]);
        }
        wanted += entry->is_wanted;
    }
    g_string_append(sql, column_count > 0 ? "))" : "");
    return wanted;
}

/* MySQL's idea of equal is wider than a key's, so each row goes to the key that it renders. */
static bool place_row(struct rule_query *query, const struct text *row, struct error *error)
{
    struct text key, value = row[query->rule->columns.count];
    if (!identity_to_key(query->rule, row, &key, &query->arena, error))
        return false;
    struct query_entry *entry = key.data && value.data ? g_hash_table_lookup(query->by_key, &key) : NULL;
    if (!entry || !entry->is_wanted)
        return true;
    if (entry->value.data && !query->takes_any_row && !text_equal(entry->value, value))
        return error_set(error, "the query gives more than one value for %s",
                         key_printable(key, &query->arena));
    entry->value = value;
    query->formats_given |= 1U << format_of(value);
    return true;
}

static bool read_range(struct rule_query *query, size_t first, size_t end, struct error *error)
{
    g_autoptr(GString) sql = start_select(query, true);
    struct mysql_result rows;
    if (!append_dense_range(sql, query, first, end) && append_wanted(sql, query, first, end) == 0)
        return true;
    if (!mysql_connection_query(query->session->mysql, &rows, &query->arena, error, "%s", sql->str)) {
        size_t middle = (first + end) / 2;
        /* A key can hold anything that a user typed. */
        return mysql_failure_is_of_literal(mysql_connection_error_code(query->session->mysql)) &&
               (end - first == 1 ||
                (read_range(query, first, middle, error) && read_range(query, middle, end, error)));
    }
    size_t bytes = 1;
    for (size_t row = 0; row < rows.row_count; row++) {
        if (!place_row(query, rows.cells + row * rows.column_count, error))
            return false;
        bytes += mysql_result_text(&rows, row, rows.column_count - 1).size;
    }
    if (rows.row_count > 0)
        query->room = CLAMP(BATCH_BYTES * rows.row_count / bytes, 1, QUERY_MOST_ENTRIES);
    return true;
}

bool rule_query_read(struct rule_query *query, struct error *error)
{
    for (size_t i = 0; i < query->count; i++)
        query->entries[i].value = (struct text){0};
    return read_range(query, 0, query->count, error);
}

/* Spelled out, because a comparison of rows uses no index on some servers. */
static void append_after(GString *sql, const struct rule_query *query, const struct text *identity)
{
    size_t count = query->rule->columns.count;
    for (size_t last = 0; last < count; last++) {
        for (size_t i = 0; i <= last; i++) {
            append_sort_column(g_string_append(sql, i > 0      ? " AND "
                                                    : last > 0 ? " OR "
                                                               : " AND ("),
                               query, i);
            append_value(g_string_append(sql, i < last ? " = " : " > "), query->kinds[i], identity[i]);
        }
    }
    g_string_append_c(sql, ')');
}

/* `page` holds the previous page, if there was one. */
static bool read_page(struct rule_query *query, struct mysql_result *page, struct arena *arena,
                      struct error *error)
{
    g_autoptr(GString) sql = start_select(query, false);
    for (size_t i = 0; i < query->rule->columns.count; i++) {
        append_column(g_string_append(sql, " AND "), query, i);
        g_string_append(sql, " IS NOT NULL");
    }
    if (page->row_count > 0)
        append_after(sql, query, page->cells + (page->row_count - 1) * page->column_count);
    append_columns(g_string_append(sql, " ORDER BY "), query, append_sort_column);
    arena_reset(arena);
    return mysql_connection_query(query->session->mysql, page, arena, error, "%s LIMIT %d", sql->str,
                                  (int64_t)PAGE_ROWS);
}

bool rule_query_list(struct rule_query *query,
                     bool (*visit)(void *context, const struct text *identity, struct error *error),
                     void *context, struct error *error)
{
    if (query->rule->columns.count == 0)
        return visit(context, NULL, error);
    AUTO_ARENA(arena);
    struct mysql_result page = {0};
    bool is_sound;
    do {
        is_sound = read_page(query, &page, &arena, error);
        for (size_t row = 0; is_sound && row < page.row_count; row++)
            is_sound = visit(context, page.cells + row * page.column_count, error);
    } while (is_sound && page.row_count == PAGE_ROWS);
    return is_sound;
}
