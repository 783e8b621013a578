#include <stdatomic.h>

#include "common/log.h"
#include "worker/write_behind/apply/write_batch.h"

enum {
    FEWEST_WRITES = 32, /* for fewer, asking takes longer than it saves */
    MOST_TABLES = 500,
};

/* A pattern for "database/table" in lower case. MariaDB encodes most other characters, as in file names. */
static char *pattern_of(const struct table *table)
{
    GString *pattern = g_string_new(NULL);
    g_autofree char *name = g_strconcat(table->catalog.database, "/", table->catalog.name, NULL);
    size_t slash = strlen(table->catalog.database);
    for (size_t i = 0; name[i]; i++) {
        bool is_plain = g_ascii_isalnum(name[i]) || name[i] == '_' || i == slash;
        g_string_append_c(pattern, is_plain ? g_ascii_tolower(name[i]) : '%');
    }
    return g_string_free(pattern, false);
}

static void note_reference(struct table *table, struct text column_name)
{
    const struct column *column = table_find_column(table, column_name);
    table->is_referenced = true;
    if (!column || column->rank >= table->key_count)
        table->referenced_traits |= column && (column->traits & TRAIT_UNIQUE) ? TRAIT_UNIQUE : TRAIT_INDEXED;
}

/* InnoDB's own list is the only one that includes the tables on which the account has no grant. */
static bool ask(struct mysql_connection *connection, GPtrArray *tables, struct error *error)
{
    const char *prefix = mysql_connection_server(connection)->is_mariadb ? "INNODB_SYS" : "INNODB";
    g_autoptr(GString) names = g_string_new(NULL);
    for (unsigned i = 0; i < tables->len; i++) {
        g_autofree char *pattern = pattern_of(tables->pdata[i]);
        sql_append(names, i > 0 ? " UNION ALL SELECT %d,%t" : "SELECT %d i,%t name", (int64_t)i, pattern);
    }
    AUTO_ARENA(arena);
    struct mysql_result rows;
    bool is_read =
        mysql_connection_query(connection, &rows, &arena, error,
                               "SELECT DISTINCT t.i, c.REF_COL_NAME FROM information_schema.%s_FOREIGN f "
                               "JOIN (%s) t ON CAST(LOWER(f.REF_NAME) AS BINARY) LIKE CAST(t.name AS BINARY) "
                               "JOIN information_schema.%s_FOREIGN_COLS c ON c.ID = f.ID",
                               prefix, names->str, prefix);
    for (unsigned i = 0; is_read && i < tables->len; i++) {
        struct table *table = tables->pdata[i];
        table->is_referenced = false;
        table->referenced_traits = 0;
    }
    for (size_t row = 0; row < rows.row_count; row++)
        note_reference(tables->pdata[mysql_result_integer(&rows, row, 0)], mysql_result_text(&rows, row, 1));
    return is_read;
}

bool references_read(struct write_batch *batch)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    g_autoptr(GPtrArray) tables = g_ptr_array_new();
    size_t count = 0;
    bool has_children = false;
    for (const struct write *write = batch->writes; write < batch->writes + batch->count; write++) {
        has_children |= write->table && write->table->catalog.foreign_key_count > 0;
        if (!write->table || write->goes_alone || !(write_reaches_children(write) || write->takes_id) ||
            strcmp(write->table->catalog.engine, "InnoDB") != 0)
            continue;
        /* A new row's place matters only beside writes that may refer to it. */
        count += write_reaches_children(write) || has_children;
        if (tables->len < MOST_TABLES && !g_ptr_array_find(tables, write->table, NULL))
            g_ptr_array_add(tables, (void *)write->table);
    }
    struct mysql_connection *connection = batch->sql_batch.connection;
    if (count < FEWEST_WRITES || ask(connection, tables, batch->error))
        return true;
    if (mysql_failure_is_passing(mysql_connection_failure(connection)))
        return write_batch_fail(batch, mysql_connection_failure(connection), 0);
    if (!atomic_flag_test_and_set(&has_warned))
        log_warning(
            "deletes and changes of indexed columns are slower than they could be, because the server "
            "doesn't list its foreign keys: %s",
            batch->error->message);
    return true;
}
