#include "common/hash_table.h"
#include "worker/write_behind/apply/render.h"

/* One SELECT. It gives each row's index, then its stored key if keys are inexact, then the tracked columns.
 */
struct query {
    const struct run_table *part;
    size_t statement;
    struct row **rows;
};

static size_t stored_key_count(const struct table *table)
{
    return table->has_exact_keys ? 0 : table->key_count;
}

static struct row *add_query(struct sql_batch *sql_batch, struct query *query, struct row *row)
{
    const struct table *table = query->part->table;
    g_string_append(sql_batch->sql, "SELECT d.i");
    for (size_t i = 0; i < table->column_count; i++) {
        if (i < stored_key_count(table) || query->part->slots[i] >= 0)
            sql_append(sql_batch->sql, ",t.%s", table->columns[i].quoted);
    }
    g_string_append(sql_batch->sql, " FROM ");
    size_t index = 0;
    do {
        render_joined_row(sql_batch, table, row->key, table->key_count, index, index == 0);
        query->rows[index++] = row;
        row = row->next;
    } while (row && index < MOST_JOINED_ROWS && !sql_batch_statement_is_full(sql_batch));
    render_join(sql_batch->sql, table);
    g_string_append(sql_batch->sql, " FOR UPDATE");
    sql_batch_end_statement(sql_batch);
    return row;
}

static struct cell read_stored(const struct column *column, struct text text)
{
    struct cell cell = {.form = text.data ? CELL_TEXT : CELL_NULL, .text = text};
    struct decimal number;
    if (text.data && column->class == CLASS_EXACT)
        cell.form = decimal_parse(text, &number) && decimal_to_units(&number, column->scale, &cell.units)
                        ? CELL_UNITS
                        : CELL_UNKNOWN;
    return cell;
}

/* Returns the row that first gave the same stored key, or NULL. */
static struct row *find_earlier(GHashTable *found, const struct table *table, const struct text *stored_key,
                                struct row *row)
{
    GString *name = g_string_new(table->quoted);
    for (size_t i = 0; i < table->key_count; i++)
        sql_append_bytes(name, stored_key[i]);
    char *key = g_string_free(name, false);
    struct row *earlier = g_hash_table_lookup(found, key);
    g_hash_table_insert(found, key, earlier ? earlier : row);
    return earlier;
}

static void read_result(const struct query *query, const struct mysql_result *result, GHashTable *found,
                        struct arena *arena)
{
    const struct run_table *part = query->part;
    const struct table *table = part->table;
    for (size_t line = 0; line < result->row_count; line++) {
        struct row *row = query->rows[mysql_result_integer(result, line, 0)];
        const struct text *stored = &result->cells[line * result->column_count + 1];
        row->exists = true;
        row->same_as = table->has_exact_keys ? NULL : find_earlier(found, table, stored, row);
        row->values = ARENA_NEW(arena, struct cell, part->tracked_count);
        stored += stored_key_count(table);
        for (size_t i = table->key_count; i < table->column_count; i++) {
            if (part->slots[i] >= 0)
                row->values[part->slots[i]] = read_stored(&table->columns[i], *stored++);
        }
    }
}

/* Asks whether the keys of the missing rows are all different, so that inserting them can't fail. */
static bool compare_new_keys(struct run_table *part, struct sql_batch *sql_batch, struct arena *arena,
                             struct error *error)
{
    const struct table *table = part->table;
    const struct row *row = part->rows;
    size_t count = 0;
    for (; row; row = row->next)
        count += !row->exists;
    if (count < 2 || count > MOST_JOINED_ROWS)
        return true;
    size_t start = sql_batch->sql->len, index = 0;
    for (size_t i = 0; i < table->key_count; i++)
        render_joined_value(g_string_append(sql_batch->sql, i > 0 ? "," : "SELECT COUNT(DISTINCT "),
                            &table->columns[i], i);
    g_string_append(sql_batch->sql, ") FROM ");
    for (row = part->rows; row && !sql_batch_statement_is_full(sql_batch); row = row->next) {
        if (row->exists)
            continue;
        render_joined_row(sql_batch, table, row->key, table->key_count, index, index == 0);
        index++;
    }
    if (index < count) {
        g_string_truncate(sql_batch->sql, start);
        return true;
    }
    g_string_append(sql_batch->sql, ") d");
    size_t query = sql_batch_end_statement(sql_batch);
    if (!sql_batch_run(sql_batch, arena, error))
        return false;
    part->has_distinct_new_keys =
        mysql_result_integer(sql_batch_result(sql_batch, query), 0, 0) == (int64_t)count;
    return true;
}

bool rows_read(struct write_run *run, struct sql_batch *sql_batch, struct error *error)
{
    g_autoptr(GArray) queries = g_array_new(false, false, sizeof(struct query));
    for (const struct run_table *part = run->tables; part; part = part->next) {
        for (struct row *row = part->reads_rows ? part->rows : NULL; row;) {
            struct query query = {
                part, sql_batch_count(sql_batch),
                ARENA_NEW(run->arena, struct row *, MIN(part->row_count, MOST_JOINED_ROWS))};
            row = add_query(sql_batch, &query, row);
            g_array_append_val(queries, query);
        }
    }
    if (queries->len > 0 && !sql_batch_run(sql_batch, run->arena, error))
        return false;
    g_autoptr(GHashTable) found = string_table_new(NULL);
    for (unsigned i = 0; i < queries->len; i++) {
        const struct query *query = &g_array_index(queries, struct query, i);
        read_result(query, sql_batch_result(sql_batch, query->statement), found, run->arena);
    }
    for (struct run_table *part = run->tables; part; part = part->next) {
        const struct table *table = part->table;
        if (!part->generates_ids || !table->forbids_id_gaps || table->may_refuse_new_rows)
            continue;
        if (!table->has_constraints)
            part->checked_end = run->count;
        else if (!constraints_check(run, part, sql_batch, error))
            return false;
        if (part->checked_end > 0 && part->reads_rows && !table->has_exact_keys &&
            !compare_new_keys(part, sql_batch, run->arena, error))
            return false;
    }
    return true;
}
