#include "worker/sources/binlog/tables.h"

#include "common/hash_table.h"
#include "common/sql/name.h"

enum { MOST_BYTES = 32 * 1024 * 1024, MOST_NOTES = 10000 };

static void free_table(void *table)
{
    arena_free(&((struct mapped_table *)table)->arena);
    g_free(table);
}

static void clear_note(void *element)
{
    struct table_note *note = element;
    g_free(note->database);
    g_free(note->table);
}

void binlog_tables_init(struct binlog_tables *tables)
{
    *tables =
        (struct binlog_tables){.by_id = g_hash_table_new_full(g_int64_hash, g_int64_equal, free_table, NULL),
                               .in_statement = g_ptr_array_new(),
                               .notes = g_array_new(false, false, sizeof(struct table_note))};
    g_array_set_clear_func(tables->notes, clear_note);
}

void binlog_tables_clear(struct binlog_tables *tables)
{
    g_hash_table_destroy(tables->by_id);
    g_ptr_array_unref(tables->in_statement);
    g_array_unref(tables->notes);
}

struct mapped_table *binlog_tables_find(struct binlog_tables *tables, uint64_t id)
{
    if (!tables->last || tables->last->id != id)
        tables->last = g_hash_table_lookup(tables->by_id, &id);
    return tables->last;
}

struct mapped_table *binlog_tables_map(struct binlog_tables *tables, uint64_t id, struct text map,
                                       bool *is_new)
{
    struct mapped_table *table = binlog_tables_find(tables, id);
    *is_new = !table || !text_equal(table->map, map);
    if (*is_new) {
        while (table && g_ptr_array_remove_fast(tables->in_statement, table)) {
        }
        table = tables->last = g_malloc(sizeof *table + map.size);
        *table = (struct mapped_table){id, .map = {memcpy(table + 1, map.data, map.size), map.size}};
        layout_take_names(&(struct input){.rest = table->map}, &table->database, &table->table);
        g_hash_table_add(tables->by_id, table);
        tables->bytes += sizeof *table + map.size;
    }
    g_ptr_array_add(tables->in_statement, table);
    return table;
}

bool binlog_tables_describe(struct binlog_tables *tables, struct mapped_table *table,
                            const struct mysql_table *catalog, bool is_mariadb, collation_names *collations,
                            GString *former_types)
{
    AUTO_ARENA(scratch);
    struct binlog_layout layout;
    if (!layout_parse_map(&layout, table->map, is_mariadb, collations, &scratch))
        return false;
    if (!layout_complete(&layout, catalog, is_mariadb)) {
        layout_list_former_types(&layout, catalog, former_types);
        return false;
    }
    g_autoptr(GString) text = g_string_new(NULL);
    layout_format(&layout, text);
    table->layout_text = arena_copy(&table->arena, (struct text){text->str, text->len});
    if (!layout_parse(&table->layout, table->layout_text, &table->arena))
        table->layout_text = (struct text){0};
    table->layout.is_self_described = layout.is_self_described;
    tables->bytes += table->arena.reserved;
    return table->layout_text.size > 0;
}

static bool covers(struct text wanted, struct text name)
{
    return wanted.size == 0 || name_equal(wanted, name);
}

void binlog_tables_forget(struct binlog_tables *tables, struct text database, struct text table)
{
    FOR_EACH_KEY (struct mapped_table, mapped, tables->by_id) {
        if (covers(database, mapped->database) && covers(table, mapped->table))
            g_hash_table_iter_remove(&mapped_iterator);
    }
    tables->last = NULL;
    g_ptr_array_set_size(tables->in_statement, 0);
    if (g_hash_table_size(tables->by_id) == 0)
        tables->bytes = 0;
}

struct table_note *binlog_tables_note(struct binlog_tables *tables, struct text database, struct text table,
                                      int64_t until)
{
    tables->notes_until = MAX(tables->notes_until, until);
    if (tables->notes->len >= MOST_NOTES)
        database = table = TEXT("");
    for (unsigned i = tables->notes->len; i-- > 0;) {
        struct table_note *note = &g_array_index(tables->notes, struct table_note, i);
        if (text_is(table, note->table) && text_is(database, note->database))
            return note;
    }
    struct table_note note = {g_strndup(database.data, database.size), g_strndup(table.data, table.size), -1,
                              -1};
    g_array_append_val(tables->notes, note);
    return &g_array_index(tables->notes, struct table_note, tables->notes->len - 1);
}

struct table_note binlog_tables_recall(const struct binlog_tables *tables, struct text database,
                                       struct text table)
{
    struct table_note sum = {.read_until = -1, .swept_until = -1};
    for (unsigned i = 0; i < tables->notes->len; i++) {
        const struct table_note *note = &g_array_index(tables->notes, struct table_note, i);
        if (covers(text_from(note->table), table) && covers(text_from(note->database), database))
            sum.read_until = MAX(sum.read_until, note->read_until);
        /* Names that differ in case may be two tables, with different keys. A sweep of all tables leaves the
         * keys that start with a table's name. */
        if (text_is(table, note->table) && text_is(database, note->database))
            sum.swept_until = note->swept_until;
    }
    return sum;
}

void binlog_tables_forget_sweeps(struct binlog_tables *tables)
{
    for (unsigned i = 0; i < tables->notes->len; i++)
        g_array_index(tables->notes, struct table_note, i).swept_until = -1;
}

void binlog_tables_pass(struct binlog_tables *tables, int64_t offset)
{
    g_ptr_array_set_size(tables->in_statement, 0);
    if (tables->notes->len > 0 && offset > tables->notes_until)
        g_array_set_size(tables->notes, 0);
    if (tables->bytes > MOST_BYTES)
        binlog_tables_forget(tables, TEXT(""), TEXT(""));
}
