#include "worker/write_behind/apply/render.h"

/* MySQL deprecates VALUES() in favour of this alias, which MariaDB lacks. */
enum { MYSQL_HAS_ROW_ALIAS = 80019 };
#define NEW_ROW "cachewarden_new"

/* Earlier ones that have such lists are not tested. */
enum { MYSQL_JOINS_VALUES = 80030, MARIADB_JOINS_VALUES = 101100 };

enum { MOST_LISTED_ROWS = 50 }; /* the server's work grows with the square of this */

static const char *name_of(const struct table *table, const struct cell *cell)
{
    return table->columns[cell->column].quoted;
}

void render_insert_head(GString *sql, const struct table *table, const struct cell *cells, size_t count)
{
    sql_append(sql, "INSERT INTO %s (", table->quoted);
    for (size_t i = 0; i < count; i++)
        sql_append(sql, i > 0 ? ",%s" : "%s", name_of(table, &cells[i]));
    g_string_append(sql, ") ");
}

void render_values(GString *sql, const struct table *table, const struct cell *cells, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (i > 0)
            g_string_append_c(sql, ',');
        cell_append_sql(sql, table, &cells[i]);
    }
}

void render_insert(GString *sql, const struct table *table, const struct cell *cells, size_t count)
{
    render_insert_head(sql, table, cells, count);
    render_values(g_string_append(sql, "VALUES ("), table, cells, count);
    g_string_append_c(sql, ')');
}

static void render_is_row(GString *sql, const struct table *table, const struct cell *key)
{
    for (size_t i = 0; i < table->key_count; i++) {
        g_string_append(g_string_append(sql, i > 0 ? " AND " : ""), name_of(table, &key[i]));
        cell_append_sql(g_string_append_c(sql, '='), table, &key[i]);
    }
}

static void render_where(GString *sql, const struct table *table, const struct cell *key)
{
    render_is_row(g_string_append(sql, " WHERE "), table, key);
}

void render_from_row(GString *sql, const struct table *table, const struct cell *key)
{
    sql_append(sql, " FROM %s", table->quoted);
    render_where(sql, table, key);
}

/* All that precedes the value, whose place it returns. Adding to NULL counts from 0, or the step would be
 * lost. */
static size_t start_assignment(GString *sql, const struct table *table, const struct cell *cell,
                               const char *owner, bool is_first)
{
    const char *name = name_of(table, cell);
    sql_append(sql, is_first ? "%s.%s=" : ",%s.%s=", owner, name);
    if (cell_is_added(cell))
        sql_append(sql, "COALESCE(%s.%s,0)+", owner, name);
    return sql->len;
}

/* Makes the value compete with the stored one, which loses if it is NULL. Beside a string, a FLOAT would lose
 * digits and a TIME would compare as text. */
static void end_assignment(GString *sql, const struct table *table, const struct cell *cell,
                           const char *owner, size_t value_start)
{
    if (!cell_is_extreme(cell))
        return;
    const struct column *column = &table->columns[cell->column];
    const char *format = column->class == CLASS_FLOAT  ? "(%s+0e0)"
                         : column->class == CLASS_TIME ? "CAST(%s AS TIME(6))"
                                                       : "%s";
    g_autoptr(GString) value = g_string_new(NULL);
    sql_append(value, format, sql->str + value_start);
    sql_append(g_string_truncate(sql, value_start), "IF(%s.%s%s%s,%s.%s,%s)", owner, column->quoted,
               cell->change == WRITE_MAX ? ">=" : "<=", value->str, owner, column->quoted, value->str);
}

/* For a write that has only a key: an assignment that changes nothing. */
static void render_no_change(GString *sql, const struct table *table, const char *owner)
{
    sql_append(sql, "%s.%s=%s.%s", owner, table->columns[0].quoted, owner, table->columns[0].quoted);
}

/* Follows the step's other assignments. */
static void render_stamps(GString *sql, const struct step *step, const char *owner)
{
    const struct table *table = step->part->table;
    for (size_t i = 0; step->moves_stamp && i < table->column_count; i++) {
        const struct column *column = &table->columns[i];
        if (column->traits & TRAIT_STAMP)
            sql_append(sql, ",%s.%s=CURRENT_TIMESTAMP(%d)", owner, column->quoted,
                       (int64_t)MAX(column->catalog->scale, 0));
    }
}

static void render_update_head(GString *sql, const struct table *table, const struct cell *cells,
                               size_t count)
{
    sql_append(sql, "UPDATE %s t SET ", table->quoted);
    if (count == table->key_count)
        render_no_change(sql, table, "t");
    for (size_t i = table->key_count; i < count; i++) {
        size_t start = start_assignment(sql, table, &cells[i], "t", i == table->key_count);
        cell_append_sql(sql, table, &cells[i]);
        end_assignment(sql, table, &cells[i], "t", start);
    }
}

void render_update(GString *sql, const struct table *table, const struct cell *cells, size_t count)
{
    render_update_head(sql, table, cells, count);
    render_where(sql, table, cells);
}

/* The server reads a list of VALUES in half the time of as many SELECTs. Only integers go that way, since
 * they leave no doubt about a column's type. */
static bool suits_values_list(const struct mysql_server *server, const struct table *table,
                              const struct cell *cells, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (cells[i].form != CELL_UNITS || table->columns[cells[i].column].scale > 0)
            return false;
    }
    return server->version >= (server->is_mariadb ? MARIADB_JOINS_VALUES : MYSQL_JOINS_VALUES);
}

void render_joined_row(const struct sql_batch *sql_batch, const struct table *table, const struct cell *cells,
                       size_t count, size_t index, bool is_first)
{
    GString *sql = sql_batch->sql;
    const struct mysql_server *server = mysql_connection_server(sql_batch->connection);
    bool is_listed = !is_first && suits_values_list(server, table, cells, count);
    if (is_listed) {
        g_string_append(sql, sql->str[sql->len - 1] == ')' ? "," : " UNION ALL VALUES ");
        g_string_append(sql, server->is_mariadb ? "(" : "ROW(");
    } else {
        g_string_append(sql, is_first ? "(SELECT " : " UNION ALL SELECT ");
    }
    units_append(sql, (units_t)index, 0);
    g_string_append(sql, is_first ? " i" : "");
    for (size_t i = 0; i < count; i++) {
        cell_append_sql(g_string_append_c(sql, ','), table, &cells[i]);
        if (is_first)
            sql_append(sql, " c%d", (int64_t)i);
    }
    if (is_listed)
        g_string_append_c(sql, ')');
}

void render_joined_value(GString *sql, const struct column *column, size_t number)
{
    if (*column->catalog->collation)
        sql_append(sql, "CONVERT(d.c%d USING %n) COLLATE %n", (int64_t)number, column->catalog->character_set,
                   column->catalog->collation);
    else
        sql_append(sql, "d.c%d", (int64_t)number);
}

/* The order and the index are forced, because a scan would lock rows of other flushers. */
void render_join(GString *sql, const struct table *table)
{
    sql_append(sql, ") d STRAIGHT_JOIN %s t FORCE INDEX (%s)", table->quoted, table->key_index);
    for (size_t i = 0; i < table->key_count; i++) {
        sql_append(sql, i > 0 ? " AND t.%s=" : " ON t.%s=", table->columns[i].quoted);
        render_joined_value(sql, &table->columns[i], i);
    }
}

/* The server changes the rows of a join in an order of its own once its temporary table is on disk.
 * Exclusive steps therefore list their rows in a statement on the table alone, which takes an ORDER BY.
 * Returns the first step that has no room there. */
static const struct step *end_of_list(const struct sql_batch *sql_batch, const struct step *step)
{
    size_t key_count = step->part->table->key_count, size = 0;
    for (size_t count = 0; step && count < MOST_LISTED_ROWS; count++, step = step->next) {
        for (size_t i = 0; i < step->cell_count; i++) {
            size_t cell_size = cell_most_sql_size(&step->cells[i]);
            size += i < key_count
                        ? (step->part->table->columns[i].name.size + cell_size) * (step->cell_count + 1)
                        : cell_size;
        }
        if (count > 0 && size > sql_batch_statement_budget(sql_batch))
            break;
    }
    return step;
}

static void render_list(GString *sql, const struct step *first, const struct step *end)
{
    for (const struct step *step = first; step != end; step = step->next)
        render_is_row(g_string_append(sql, step == first ? " WHERE " : " OR "), step->part->table,
                      step->cells);
    g_string_append(sql, " ORDER BY CASE");
    units_t place = 0;
    for (const struct step *step = first; step != end; step = step->next) {
        render_is_row(g_string_append(sql, " WHEN "), step->part->table, step->cells);
        units_append(g_string_append(sql, " THEN "), place++, 0);
    }
    g_string_append(sql, " END");
}

/* Each function below writes one statement, and returns the first step that it had no room for. */

static const struct step *render_joined_rows(struct sql_batch *sql_batch, const struct step *step)
{
    const struct table *table = step->part->table;
    size_t index = 0;
    do {
        render_joined_row(sql_batch, table, step->cells, step->cell_count, index, index == 0);
        step = step->next;
    } while (step && ++index < MOST_JOINED_ROWS && !sql_batch_statement_is_full(sql_batch));
    render_join(sql_batch->sql, table);
    return step;
}

static const struct step *render_listed_updates(struct sql_batch *sql_batch, const struct step *first)
{
    const struct table *table = first->part->table;
    const struct step *end = end_of_list(sql_batch, first);
    GString *sql = sql_batch->sql;
    sql_append(sql, "UPDATE %s t FORCE INDEX (%s) SET ", table->quoted, table->key_index);
    for (size_t i = table->key_count; i < first->cell_count; i++) {
        size_t start = start_assignment(sql, table, &first->cells[i], "t", i == table->key_count);
        g_string_append(sql, "CASE");
        for (const struct step *step = first; step != end; step = step->next) {
            render_is_row(g_string_append(sql, " WHEN "), table, step->cells);
            cell_append_sql(g_string_append(sql, " THEN "), table, &step->cells[i]);
        }
        end_assignment(g_string_append(sql, " END"), table, &first->cells[i], "t", start);
    }
    render_stamps(sql, first, "t");
    render_list(sql, first, end);
    return end;
}

static const struct step *render_updates(struct sql_batch *sql_batch, const struct step *first)
{
    const struct table *table = first->part->table;
    if (!first->next) {
        render_update_head(sql_batch->sql, table, first->cells, first->cell_count);
        render_stamps(sql_batch->sql, first, "t");
        render_where(sql_batch->sql, table, first->cells);
        return NULL;
    }
    if (first->is_exclusive && first->cell_count > table->key_count)
        return render_listed_updates(sql_batch, first);
    g_string_append(sql_batch->sql, "UPDATE ");
    const struct step *rest = render_joined_rows(sql_batch, first);
    g_string_append(sql_batch->sql, " SET ");
    if (first->cell_count == table->key_count)
        render_no_change(sql_batch->sql, table, "t");
    for (size_t i = table->key_count; i < first->cell_count; i++) {
        size_t start = start_assignment(sql_batch->sql, table, &first->cells[i], "t", i == table->key_count);
        sql_append(sql_batch->sql, "d.c%d", (int64_t)i);
        end_assignment(sql_batch->sql, table, &first->cells[i], "t", start);
    }
    render_stamps(sql_batch->sql, first, "t");
    return rest;
}

static const struct step *render_deletes(struct sql_batch *sql_batch, const struct step *first)
{
    /* If a cascade removes a row that a DELETE has listed, MySQL 9 leaves the rest of the list in silence. */
    if (!first->next || (first->is_exclusive && first->part->table->follows_deletes)) {
        render_from_row(g_string_append(sql_batch->sql, "DELETE"), first->part->table, first->cells);
        return first->next;
    }
    if (first->is_exclusive) {
        const struct step *end = end_of_list(sql_batch, first);
        /* DELETE takes no FORCE INDEX. These keep it from scanning a small table, and waiting for others'
         * rows. */
        sql_append(sql_batch->sql,
                   mysql_connection_server(sql_batch->connection)->is_mariadb
                       ? "/*M! SET STATEMENT sql_safe_updates=1 FOR */ DELETE FROM %s"
                       : "DELETE /*+ INDEX(t) */ FROM %s t",
                   first->part->table->quoted);
        render_list(sql_batch->sql, first, end);
        return end;
    }
    g_string_append(sql_batch->sql, "DELETE t FROM ");
    return render_joined_rows(sql_batch, first);
}

/* The duplicate may be a row with another key that shares a unique value. Then this fails the statement, with
 * a subquery of two rows, and otherwise changes nothing. */
static void render_key_guard(GString *sql, const struct table *table, const char *new_value)
{
    const char *first = table->columns[0].quoted;
    sql_append(sql, "%s.%s=IF(IF(", table->quoted, first);
    for (size_t i = 0; i < table->key_count; i++) {
        sql_append(sql, i > 0 ? " AND %s.%s=" : "%s.%s=", table->quoted, table->columns[i].quoted);
        sql_append(sql, new_value, table->columns[i].quoted);
    }
    sql_append(sql, ",1,(SELECT 1 UNION ALL SELECT 2)),%s.%s,%s.%s)", table->quoted, first, table->quoted,
               first);
}

static void render_on_duplicate(struct sql_batch *sql_batch, const struct step *step)
{
    const struct mysql_server *server = mysql_connection_server(sql_batch->connection);
    const struct table *table = step->part->table;
    bool has_alias = !server->is_mariadb && server->version >= MYSQL_HAS_ROW_ALIAS;
    const char *new_value = has_alias ? NEW_ROW ".%s" : "VALUES(%s)";
    GString *sql = sql_batch->sql;
    sql_append(sql, "%s ON DUPLICATE KEY UPDATE ", has_alias ? " AS " NEW_ROW : "");
    if (table->has_other_unique)
        render_key_guard(sql, table, new_value);
    else if (step->cell_count == table->key_count)
        render_no_change(sql, table, table->quoted);
    for (size_t i = table->key_count; i < step->cell_count; i++) {
        size_t start = start_assignment(sql, table, &step->cells[i], table->quoted,
                                        i == table->key_count && !table->has_other_unique);
        sql_append(sql, new_value, name_of(table, &step->cells[i]));
        end_assignment(sql, table, &step->cells[i], table->quoted, start);
    }
    render_stamps(sql, step, table->quoted);
}

static const struct step *render_inserts(struct sql_batch *sql_batch, const struct step *first,
                                         bool is_upsert)
{
    const struct table *table = first->part->table;
    const struct step *step = first;
    render_insert_head(sql_batch->sql, table, first->cells, first->cell_count);
    do {
        render_values(g_string_append(sql_batch->sql, step == first ? "VALUES (" : ",("), table, step->cells,
                      step->cell_count);
        g_string_append_c(sql_batch->sql, ')');
        step = step->next;
    } while (step && !sql_batch_statement_is_full(sql_batch));
    if (is_upsert)
        render_on_duplicate(sql_batch, first);
    return step;
}

const struct step *render_steps(struct sql_batch *sql_batch, const struct step *first)
{
    const struct statement *statement = first->statement;
    const struct step *rest = statement->keeps_order ? render_inserts(sql_batch, first, statement->is_upsert)
                              : first->kind == STEP_UPDATE ? render_updates(sql_batch, first)
                                                           : render_deletes(sql_batch, first);
    sql_batch_end_statement(sql_batch);
    return rest;
}
