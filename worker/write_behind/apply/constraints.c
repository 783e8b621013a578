#include "worker/write_behind/apply/render.h"

struct check {
    struct write_run *run;
    struct run_table *part;
    struct sql_batch *sql_batch;
    size_t *indexes; /* of the inserts, in the run */
    size_t count;
    struct error *error;
};

/* Any other write to the table, or one that reaches it from a parent, could change the answers. */
static void choose_inserts(struct check *check)
{
    const struct write_run *run = check->run;
    size_t end = 0;
    for (; end < run->count && check->count < MOST_JOINED_ROWS; end++) {
        const struct write *write = &run->writes[end];
        const struct run_table *owner = run->tables_by_write[end];
        if (owner == check->part && write->op == WRITE_INSERT && write->takes_id)
            check->indexes[check->count++] = end;
        else if (owner == check->part || (owner && write_reaches_children(write)))
            break;
    }
    check->part->checked_end = end;
}

/* Returns false if one of them is NULL, since the constraint then lets the row in. So is a constrained column
 * that a certain write leaves out. */
static bool pick_cells(const struct write *write, const struct column **columns, size_t count,
                       struct cell *cells)
{
    for (size_t i = 0; i < count; i++) {
        const struct cell *cell = write_find_cell(write, columns[i]);
        if (!cell || cell->form == CELL_NULL)
            return false;
        cells[i] = *cell;
    }
    return true;
}

/* Each row's `i` is its write's index in the run. Returns false if there is no row. */
static bool render_rows(struct check *check, const struct column **columns, size_t count, size_t link)
{
    struct cell *cells = ARENA_NEW(check->run->arena, struct cell, count);
    bool has_rows = false;
    for (size_t i = 0; i < check->count && check->indexes[i] < check->part->checked_end; i++) {
        if (sql_batch_statement_is_full(check->sql_batch)) {
            check->part->checked_end = check->indexes[i];
        } else if (!link_is_met(check->run->met_links_by_write[check->indexes[i]], link) &&
                   pick_cells(&check->run->writes[check->indexes[i]], columns, count, cells)) {
            render_joined_row(check->sql_batch, check->part->table, cells, count, check->indexes[i],
                              !has_rows);
            has_rows = true;
        }
    }
    return has_rows;
}

/* Lowers `checked_end` to the first insert that may be refused. Without `link`, `names` are a unique index's.
 */
static bool check_constraint(struct check *check, struct string_list names,
                             const struct mysql_foreign_key *link)
{
    const struct table *table = check->part->table;
    const struct column **columns = ARENA_NEW(check->run->arena, const struct column *, names.count);
    for (size_t i = 0; i < names.count; i++)
        columns[i] = table_find_column(table, text_from(names.items[i]));
    GString *sql = check->sql_batch->sql;
    size_t start = sql->len;
    g_string_append(sql, "SELECT MIN(d.i) FROM ");
    if (!render_rows(check, columns, names.count,
                     link ? (size_t)(link - table->catalog.foreign_keys) : SIZE_MAX)) {
        g_string_truncate(sql, start);
        return true;
    }
    struct string_list others = link ? link->parent_columns : names;
    sql_append(sql, ") d LEFT JOIN %n.%n t", link ? link->parent_database : table->catalog.database,
               link ? link->parent_table : table->catalog.name);
    for (size_t i = 0; i < names.count; i++) {
        sql_append(sql, i > 0 ? " AND t.%n=" : " ON t.%n=", others.items[i]);
        render_joined_value(sql, columns[i], i);
    }
    for (size_t i = 0; !link && i < names.count; i++)
        render_joined_value(g_string_append(sql, i > 0 ? "," : " GROUP BY "), columns[i], i);
    sql_append(sql, link ? " WHERE t.%n IS NULL" : " HAVING COUNT(*)+COUNT(t.%n)>1 ORDER BY 1 LIMIT 1",
               others.items[0]);
    size_t query = sql_batch_end_statement(check->sql_batch);
    if (!sql_batch_run(check->sql_batch, check->run->arena, check->error))
        return false;
    const struct mysql_result *first = sql_batch_result(check->sql_batch, query);
    if (first->row_count > 0 && mysql_result_text(first, 0, 0).data)
        check->part->checked_end = (size_t)mysql_result_integer(first, 0, 0);
    return true;
}

bool constraints_check(struct write_run *run, struct run_table *part, struct sql_batch *sql_batch,
                       struct error *error)
{
    const struct mysql_table *catalog = &part->table->catalog;
    size_t *indexes = ARENA_NEW(run->arena, size_t, MIN(part->write_count, MOST_JOINED_ROWS));
    struct check check = {run, part, sql_batch, indexes, 0, error};
    choose_inserts(&check);
    for (size_t i = 0; i < catalog->foreign_key_count; i++) {
        if (!check_constraint(&check, catalog->foreign_keys[i].columns, &catalog->foreign_keys[i]))
            return false;
    }
    for (size_t i = 0; i < catalog->index_count; i++) {
        if (table_index_may_refuse(part->table, &catalog->indexes[i]) &&
            !check_constraint(&check, catalog->indexes[i].columns, NULL))
            return false;
    }
    return true;
}
