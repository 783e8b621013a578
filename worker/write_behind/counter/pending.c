#include "worker/write_behind/counter/pending.h"

#include "common/hash_table.h"
#include "worker/fill/identity.h"
#include "worker/write_behind/stream/page.h"

enum { PAGE_ENTRIES = 1000 };

/* One page's writes to the table. */
struct page_writes {
    GString *sql;        /* a SELECT for each key that they name */
    GHashTable *selects; /* from its condition to a GPtrArray of the writes */
    GPtrArray *lists;    /* those arrays, in the order of the SELECTs */
    struct arena *arena;
};

/* Spares most writes their SELECT when there are many batches. A batch's rows are in the order of the
 * template's first column. */
static bool is_outside_batch(const struct counter_column *counters, const struct write *write)
{
    const struct rule_query *query = counters->query;
    const struct column *column = table_find_column(counters->table, query->rule->columns.items[0].name);
    const struct cell *cell =
        column && column->rank < counters->table->key_count ? write_find_cell(write, column) : NULL;
    int64_t first = 0, last = 0;
    return cell && column->class == CLASS_EXACT && column->scale == 0 && cell->form == CELL_UNITS &&
           g_ascii_string_to_signed(query->entries[0].identity[0].data, 10, INT64_MIN, INT64_MAX, &first,
                                    NULL) &&
           g_ascii_string_to_signed(query->entries[query->count - 1].identity[0].data, 10, INT64_MIN,
                                    INT64_MAX, &last, NULL) &&
           (cell->units < first || cell->units > last);
}

/* MySQL says which row a key names, since "TEA", "tea" and "tea " can be one. */
static void add_write(const struct counter_column *counters, struct write *write, struct page_writes *writes)
{
    const struct table *table = counters->table;
    g_autoptr(GString) condition = g_string_new(NULL);
    for (size_t i = 0; i < table->key_count; i++) {
        const struct cell *cell = write_find_cell(write, &table->columns[i]);
        if (!cell)
            return; /* a new row */
        sql_append(condition, "%s%s = ", i ? " AND " : "", table->columns[i].quoted);
        cell_append_sql(condition, table, cell);
    }
    GPtrArray *list = g_hash_table_lookup(writes->selects, condition->str);
    if (!list) {
        list = ARENA_ADOPT(writes->arena, g_ptr_array_new(), g_ptr_array_unref);
        g_hash_table_insert(writes->selects, (char *)arena_copy(writes->arena, sql_text(condition)).data,
                            list);
        sql_append(writes->sql, "%sSELECT %s FROM %s WHERE %s", writes->lists->len ? ";" : "",
                   counters->key_columns, table->quoted, condition->str);
        g_ptr_array_add(writes->lists, list);
    }
    g_ptr_array_add(list, write);
}

/* A message that can't be read, or bound, will be a dead letter. */
static bool add_entry(const struct counter_column *counters, struct json_parser *parser,
                      const struct source_message *entry, struct page_writes *writes, struct error *error)
{
    struct write_message message;
    if (!write_message_parse(parser, (struct text){entry->bytes, entry->length}, &message, writes->arena,
                             error))
        return true;
    for (const struct write_item *item = message.items; item < message.items + message.count; item++) {
        if (tables_find(counters->tables, counters->query->session->mysql, item->table)->table !=
            counters->table)
            continue;
        struct write *write = ARENA_NEW(writes->arena, struct write, 1);
        enum write_binding binding =
            write_bind(write, item, counters->table, &counters->zones, writes->arena, error);
        if (binding == WRITE_UNKNOWN_COLUMN)
            return error_prefix(error, "a pending write is waiting for an ALTER");
        if (binding == WRITE_BOUND && !is_outside_batch(counters, write))
            add_write(counters, write, writes);
    }
    return true;
}

static bool add_steps(const struct counter_column *counters, const struct page_writes *writes,
                      struct pending_steps *steps, struct error *error)
{
    const struct rule_query *query = counters->query;
    g_autoptr(GArray) rows = g_array_new(false, false, sizeof(struct mysql_result));
    if (writes->lists->len > 0 &&
        !mysql_connection_send(query->session->mysql, sql_text(writes->sql), rows, writes->arena, error))
        return false;
    for (unsigned i = 0; i < rows->len; i++) {
        const struct mysql_result *row = &g_array_index(rows, struct mysql_result, i);
        const GPtrArray *list = writes->lists->pdata[i];
        struct text key = {0};
        if (row->row_count > 0 && !identity_to_key(query->rule, row->cells, &key, writes->arena, error))
            return false;
        const struct query_entry *entry = key.data ? g_hash_table_lookup(query->by_key, &key) : NULL;
        for (unsigned j = 0; entry && j < list->len; j++)
            pending_steps_add(&steps[entry - query->entries], list->pdata[j], counters->column);
    }
    return true;
}

bool pending_read(const struct counter_column *counters, struct stream_access *access,
                  struct position checkpoint, const struct position *last, struct pending_steps *steps,
                  struct error *error)
{
    AUTO_STREAM_PAGE(page);
    struct position place = checkpoint;
    do {
        if (!stream_read(access, &place, true, PAGE_ENTRIES, &page))
            return error_set(error, "%s", access->failure.message);
        if (page.count == 0 || position_after(page.entries, 0).fingerprint != place.fingerprint)
            return error_set(error, "the stream lacks the entry %s, which MySQL's checkpoint has reached",
                             position_format(SOURCE_STREAM, &place).text);
        struct json_parser *parser = ARENA_ADOPT(&page.arena, json_parser_new(), json_parser_free);
        g_autoptr(GString) sql = g_string_new(NULL);
        struct page_writes writes = {
            .sql = sql,
            .selects = arena_table_new(&page.arena, g_str_hash, g_str_equal),
            .lists = ARENA_ADOPT(&page.arena, g_ptr_array_new(), g_ptr_array_unref),
            .arena = &page.arena,
        };
        for (size_t i = 1; i < page.count; i++) {
            place = position_after(&page.entries[i], 0);
            if (position_compare_numbers(&place, last) <= 0 &&
                !add_entry(counters, parser, &page.entries[i], &writes, error))
                return false;
        }
        if (!add_steps(counters, &writes, steps, error))
            return false;
    } while (!page.is_last && position_compare_numbers(&place, last) < 0);
    return true;
}
