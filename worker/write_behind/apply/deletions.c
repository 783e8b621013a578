#include "worker/write_behind/apply/deletions.h"

#include "common/hash_table.h"
#include "worker/write_behind/apply/render.h"

enum { NANOSECOND_DIGITS = 9, LONGEST_KEY_BYTES = 16 * 1024 };

/* A write that gives a version and a key that some row could have. */
static bool is_versioned(const struct write *write)
{
    if (!write->table || !write->version || write->misfit || write->table->key_count == 0)
        return false;
    for (size_t i = 0; i < write->table->key_count; i++) {
        const struct cell *cell = &write->cells[i];
        if (i == write->cell_count || cell->column != i || cell->form == CELL_NULL ||
            cell_most_sql_size(cell) > LONGEST_KEY_BYTES)
            return false;
    }
    return true;
}

/* It is stored, so this must never change. A time is a number of seconds, in no zone but for a TIMESTAMP. */
static struct text spell(const struct write_batch *batch, const struct table *table, const struct cell *cell)
{
    const struct column *column = &table->columns[cell->column];
    struct datetime time;
    bool is_negative = false;
    bool is_time = column->class == CLASS_TIME
                       ? datetime_parse_time(cell->text, &time, &is_negative)
                       : column_is_dated(column) && time_value_parse(cell->text, &time);
    if (cell->form != CELL_UNITS && !is_time && column->class != CLASS_OTHER)
        return cell->text;
    g_autoptr(GString) text = g_string_new(NULL);
    if (is_time) {
        units_t seconds = column->class == CLASS_TIME ? time.hour * 3600 + time.minute * 60 + time.second
                                                      : datetime_seconds(&time);
        seconds -= column->class == CLASS_TIMESTAMP ? batch->zones.session_offset : 0;
        units_append(text, (is_negative ? -1 : 1) * (seconds * 1000000000 + time.nanosecond),
                     NANOSECOND_DIGITS);
    } else if (cell->form == CELL_UNITS) {
        units_append(text, cell->units, column->scale);
    } else {
        g_string_ascii_down(g_string_append_len(text, cell->text.data, (gssize)cell->text.size));
    }
    return arena_copy(batch->arena, sql_text(text));
}

static bool is_collated(const struct column *column)
{
    return *column->catalog->collation;
}

/* `weights` has one for each collated column of the key. */
static void attach(struct write_batch *batch, struct write *write, const struct text *weights)
{
    const struct table *table = write->table;
    struct text parts[1 + WRITE_MESSAGE_MOST_KEY_COLUMNS] = {text_from(write->table_name)};
    for (size_t i = 0; i < table->key_count; i++) {
        struct text part =
            weights && is_collated(&table->columns[i]) ? *weights++ : spell(batch, table, &write->cells[i]);
        parts[1 + i] = part.data ? part : TEXT("");
    }
    struct deletion *row = digest_set_get(
        batch->deletions, digest_of(parts, 1 + table->key_count, batch->arena), sizeof *row, batch->arena);
    row->has_delete |= write->op == WRITE_DELETE;
    write->versioned = ARENA_NEW(batch->arena, struct versioned_write, 1);
    *write->versioned = (struct versioned_write){.row = row, .version = spell(batch, table, write->version)};
}

/* Trouble with the table holds up only the sources that need it. */
static bool run(struct write_batch *batch)
{
    if (sql_batch_run(&batch->sql_batch, batch->arena, batch->error))
        return true;
    const struct write *write = batch->writes;
    while (!is_versioned(write))
        write++;
    enum mysql_failure failure = batch->sql_batch.failure;
    if (failure == MYSQL_FAILURE_ACCESS || failure == MYSQL_FAILURE_MISSING)
        error_prefix(batch->error, "a table with a version_column needs cachewarden_deletions; have an "
                                   "administrator run the output of `cachewarden setup-sql`");
    return write_batch_fail(batch, failure, write->record);
}

static bool has_collated_key(const struct table *table)
{
    for (size_t i = 0; i < table->key_count; i++) {
        if (is_collated(&table->columns[i]))
            return true;
    }
    return false;
}

/* Only the server knows which spellings of a text are one key: those with the same weights, once any spaces
 * that don't count are gone. Attaches `first`, and as many later writes to its table as fit in a statement.
 */
static bool attach_by_weights(struct write_batch *batch, size_t first)
{
    struct sql_batch *sql_batch = &batch->sql_batch;
    const struct table *table = batch->writes[first].table;
    g_autoptr(GString) value = g_string_new(NULL);
    sql_batch_clear(sql_batch);
    g_string_append(sql_batch->sql, "SELECT d.i");
    for (size_t i = 0; i < table->key_count; i++) {
        if (!is_collated(&table->columns[i]))
            continue;
        render_joined_value(g_string_truncate(value, 0), &table->columns[i], i);
        const char *text = value->str;
        sql_append(sql_batch->sql, ",WEIGHT_STRING(IF(%s=RTRIM(%s),RTRIM(%s),%s))", text, text, text, text);
    }
    g_string_append(sql_batch->sql, " FROM ");
    for (size_t i = first, rows = 0; i < batch->count && rows < MOST_JOINED_ROWS &&
                                     (rows == 0 || !sql_batch_statement_is_full(sql_batch));
         i++) {
        if (batch->writes[i].table == table && is_versioned(&batch->writes[i]))
            render_joined_row(sql_batch, table, batch->writes[i].cells, table->key_count, i, rows++ == 0);
    }
    g_string_append(sql_batch->sql, ") d");
    sql_batch_end_statement(sql_batch);
    if (!run(batch))
        return false;
    const struct mysql_result *result = sql_batch_result(sql_batch, 0);
    for (size_t line = 0; line < result->row_count; line++)
        attach(batch, &batch->writes[mysql_result_integer(result, line, 0)],
               &result->cells[line * result->column_count + 1]);
    return true;
}

static void append_values(GString *sql, const void *row, const void *batch)
{
    const struct write *landed = deletion_find_landed(row);
    if (landed)
        sql_append_bytes(sql, landed->versioned->version);
    sql_append(sql, "%s,%d", landed ? "" : "NULL", ((const struct write_batch *)batch)->id_time.latest);
}

/* Runs the SQL batch, and a read of those entries. Gives each the version that is stored, and says whether
 * that was news. */
static bool read_versions(struct write_batch *batch, GPtrArray *rows, const char *tail, bool *has_changed)
{
    struct sql_batch *sql_batch = &batch->sql_batch;
    size_t first = sql_batch_count(sql_batch);
    digests_add_statements(
        sql_batch, rows,
        (struct digest_statement){
            .head =
                "SELECT digest, version FROM cachewarden_deletions FORCE INDEX (PRIMARY) WHERE digest IN (",
            .tail = tail});
    if (!run(batch))
        return false;
    for (size_t i = first; i < sql_batch_count(sql_batch); i++) {
        const struct mysql_result *result = sql_batch_result(sql_batch, i);
        for (size_t line = 0; line < result->row_count; line++) {
            struct deletion *row = digest_set_find(batch->deletions, mysql_result_text(result, line, 0));
            struct text version = mysql_result_text(result, line, 1);
            *has_changed |=
                version.data && !(row->stored_version.data && text_equal(version, row->stored_version));
            row->stored_version = version;
        }
    }
    return true;
}

bool deletions_read(struct write_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        struct write *write = &batch->writes[i];
        if (write->versioned || !is_versioned(write))
            continue;
        if (!has_collated_key(write->table))
            attach(batch, write, NULL);
        else if (!attach_by_weights(batch, i))
            return false;
    }
    g_autoptr(GPtrArray) all = g_ptr_array_new();
    g_autoptr(GPtrArray) deleted = g_ptr_array_new();
    FOR_EACH_KEY (struct deletion, row, batch->deletions) {
        g_ptr_array_add(all, row);
        if (row->has_delete)
            g_ptr_array_add(deleted, row);
    }
    sql_batch_clear(&batch->sql_batch);
    digests_add_statements(
        &batch->sql_batch, deleted,
        (struct digest_statement){"INSERT INTO cachewarden_deletions (digest, version, seen_at_ms) VALUES ",
                                  " ON DUPLICATE KEY UPDATE digest=digest", append_values, batch});
    bool has_changed = false;
    return read_versions(batch, all, ")", &has_changed);
}

bool deletions_store(struct write_batch *batch)
{
    g_autoptr(GPtrArray) deleted = g_ptr_array_new();
    g_autoptr(GPtrArray) missing = g_ptr_array_new();
    FOR_EACH_KEY (struct deletion, row, batch->deletions) {
        if (deletion_find_landed(row))
            g_ptr_array_add(deleted, row);
        if (row->was_missing && !row->has_delete)
            g_ptr_array_add(missing, row);
    }
    sql_batch_clear(&batch->sql_batch);
    digests_add_statements(
        &batch->sql_batch, deleted,
        (struct digest_statement){"REPLACE INTO cachewarden_deletions (digest, version, seen_at_ms) VALUES ",
                                  NULL, append_values, batch});
    bool has_changed = false;
    if (!read_versions(batch, missing, ") LOCK IN SHARE MODE", &has_changed))
        return false;
    return !has_changed ||
           error_set(batch->error, "a row was deleted by another flush while this one wrote to it") ||
           write_batch_lose_race(batch);
}
