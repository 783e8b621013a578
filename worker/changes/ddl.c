#include "worker/changes/ddl.h"

#include "common/sql/name.h"
#include "worker/changes/names.h"
#include "worker/changes/sql_lexer.h"

static bool is_at_end_of_item(const struct sql_statement *statement)
{
    return statement->kind == TOKEN_END || SQL_IS_AT_ANY(statement, ",", ")");
}

static void skip_if_exists(struct sql_statement *statement)
{
    if (sql_accept(statement, "IF")) {
        sql_accept(statement, "NOT");
        sql_accept(statement, "EXISTS");
    }
}

static bool read_table(struct sql_statement *statement, struct table_change *table)
{
    *table = (struct table_change){.database = statement->default_database};
    if (!sql_read_name(statement, &table->table))
        return false;
    if (!sql_accept(statement, "."))
        return true;
    table->database = table->table;
    return sql_read_name(statement, &table->table);
}

static bool note(struct sql_statement *statement, struct table_change table, enum table_change_kind kind)
{
    struct table_change change = {.kind = kind, .database = table.database, .table = table.table};
    g_array_append_val(statement->changes, change);
    return true;
}

static bool note_next_table(struct sql_statement *statement, enum table_change_kind kind)
{
    struct table_change table;
    return read_table(statement, &table) && note(statement, table, kind);
}

static bool note_rows_replaced(struct sql_statement *statement, struct table_change table)
{
    note(statement, table, TABLE_REPLACED);
    g_array_index(statement->changes, struct table_change, statement->changes->len - 1).keeps_columns = true;
    return true;
}

static bool note_table_list(struct sql_statement *statement, enum table_change_kind kind)
{
    do {
        if (!note_next_table(statement, kind))
            return false;
    } while (sql_accept(statement, ","));
    return true;
}

/* An online schema change renames the table away and its copy into place, and the rows stay the same. */
static bool note_rename(struct sql_statement *statement, struct table_change from)
{
    struct table_change to;
    if (!read_table(statement, &to))
        return false;
    if (name_is_ghost_table(from.table))
        return note(statement, to, TABLE_MIGRATED);
    if (name_is_ghost_table(to.table))
        return note(statement, from, TABLE_REDEFINED);
    return note(statement, from, TABLE_REPLACED) && note(statement, to, TABLE_REPLACED);
}

static bool read_rename(struct sql_statement *statement)
{
    if (!sql_accept(statement, "TABLE") && !sql_accept(statement, "TABLES"))
        return false;
    skip_if_exists(statement);
    do {
        struct table_change from;
        if (!read_table(statement, &from))
            return false;
        while (statement->kind == TOKEN_WORD && !sql_accept(statement, "TO"))
            sql_advance(statement); /* MariaDB's WAIT n and NOWAIT */
        if (!note_rename(statement, from))
            return false;
    } while (sql_accept(statement, ","));
    return true;
}

static bool note_database(struct sql_statement *statement)
{
    struct table_change everything = {.table = TEXT("")};
    return sql_read_name(statement, &everything.database) && note(statement, everything, TABLE_REPLACED);
}

static bool read_drop(struct sql_statement *statement)
{
    if (sql_accept(statement, "TEMPORARY"))
        return true;
    bool is_database = sql_accept(statement, "DATABASE") || sql_accept(statement, "SCHEMA");
    if (!is_database && !sql_accept(statement, "TABLE") && !sql_accept(statement, "TABLES"))
        return false;
    skip_if_exists(statement);
    return is_database ? note_database(statement) : note_table_list(statement, TABLE_REPLACED);
}

/* A collation's name starts with that of its character set. */
static void read_character_set(struct sql_statement *statement, struct column_definition *definition)
{
    struct text name = statement->token;
    if (statement->kind != TOKEN_WORD && name.size > 2)
        name = sql_unquote(name, statement->arena);
    const char *underscore = memchr(name.data, '_', name.size);
    definition->character_set =
        (struct text){name.data, underscore ? (size_t)(underscore - name.data) : name.size};
    definition->inherits_character_set = false;
    sql_advance(statement);
}

static void note_displaced(struct sql_statement *statement, struct table_change *table, struct text name)
{
    struct column_change *column = ARENA_NEW(statement->arena, struct column_change, 1);
    *column = (struct column_change){name, .next = table->displaced};
    table->displaced = column;
}

/* Looks at the name after DROP or RENAME. */
static void peek_at_displaced(struct sql_statement statement, struct table_change *table)
{
    struct text name;
    sql_accept(&statement, "COLUMN");
    skip_if_exists(&statement);
    if (sql_read_name(&statement, &name))
        note_displaced(&statement, table, name);
}

/* Reads from a column's name to the end of its definition. */
static void read_column(struct sql_statement *statement, struct table_change *table, bool is_added)
{
    struct column_change *column = ARENA_NEW(statement->arena, struct column_change, 1);
    if (!sql_read_name(statement, &column->name))
        return;
    struct column_definition *definition = &column->definition;
    const char *start = statement->token.data, *end = start;
    while (!is_at_end_of_item(statement) &&
           (end == start || SQL_IS_AT_ANY(statement, "(", "UNSIGNED", "SIGNED", "ZEROFILL", "PRECISION")))
        end = sql_skip_term(statement);
    *definition =
        (struct column_definition){.type = {start, (size_t)(end - start)}, .inherits_character_set = true};
    while (!is_at_end_of_item(statement)) {
        definition->is_generated |= sql_is_at(statement, "AS");
        definition->is_auto_increment |= SQL_IS_AT_ANY(statement, "AUTO_INCREMENT", "SERIAL");
        definition->is_required |= SQL_IS_AT_ANY(statement, "PRIMARY", "KEY", "AUTO_INCREMENT");
        table->adds_unique_key |= SQL_IS_AT_ANY(statement, "PRIMARY", "KEY", "UNIQUE");
        if (!is_added && SQL_IS_AT_ANY(statement, "FIRST", "AFTER"))
            note_displaced(statement, table, column->name);
        if (sql_accept(statement, "NOT"))
            definition->is_required |= sql_is_at(statement, "NULL");
        else if (sql_accept(statement, "SET") || sql_accept(statement, "CHARSET") ||
                 sql_accept(statement, "COLLATE") || SQL_IS_AT_ANY(statement, "ASCII", "UNICODE", "BYTE"))
            read_character_set(statement, definition);
        else if (sql_accept(statement, "REFERENCES")) /* what follows has SET NULL and the like */
            break;
        else
            sql_skip_term(statement);
    }
    column->is_added = is_added;
    column->next = table->columns;
    table->columns = column;
}

/* What ADD and DROP can name besides a column. */
static bool is_at_other_than_column(struct sql_statement *statement)
{
    struct sql_statement next = *statement;
    sql_advance(&next);
    return SQL_IS_AT_ANY(statement, "INDEX", "KEY", "PRIMARY", "UNIQUE", "FOREIGN", "FULLTEXT", "SPATIAL",
                         "CHECK", "CONSTRAINT", "PARTITION") ||
           (sql_is_at(statement, "PERIOD") && SQL_IS_AT_ANY(&next, "FOR", "IF")) ||
           (sql_is_at(statement, "SYSTEM") && sql_is_at(&next, "VERSIONING"));
}

static void read_added_item(struct sql_statement *statement, struct table_change *table)
{
    if (!is_at_other_than_column(statement))
        read_column(statement, table, true);
    while (!is_at_end_of_item(statement)) {
        table->adds_unique_key |= SQL_IS_AT_ANY(statement, "PRIMARY", "UNIQUE");
        sql_skip_term(statement);
    }
}

static bool read_added_items(struct sql_statement *statement, struct table_change *table)
{
    if (!sql_accept(statement, "("))
        return false;
    do
        read_added_item(statement, table);
    while (sql_accept(statement, ","));
    return true;
}

/* With IF NOT EXISTS, the definitions may not be the ones in force. */
static bool read_create(struct sql_statement *statement)
{
    bool replaces = sql_accept(statement, "OR") && sql_accept(statement, "REPLACE");
    if (replaces && (sql_accept(statement, "DATABASE") || sql_accept(statement, "SCHEMA")))
        return note_database(statement);
    if (!sql_accept(statement, "TABLE"))
        return false;
    bool is_conditional = sql_is_at(statement, "IF");
    skip_if_exists(statement);
    struct table_change table;
    if (!read_table(statement, &table))
        return false;
    table.kind = replaces ? TABLE_REPLACED : TABLE_CREATED;
    if (!is_conditional)
        read_added_items(statement, &table);
    g_array_append_val(statement->changes, table);
    return true;
}

/* Reads the start of a clause if it is about a column. These words have other uses further into a clause. */
static void read_column_clause(struct sql_statement *statement, struct table_change *table)
{
    bool is_add = sql_is_at(statement, "ADD"), is_change = sql_is_at(statement, "CHANGE");
    if (!is_add && !is_change && !sql_is_at(statement, "MODIFY"))
        return;
    sql_advance(statement);
    sql_accept(statement, "COLUMN");
    bool is_conditional = sql_is_at(statement, "IF");
    skip_if_exists(statement);
    const struct column_change *before = table->columns;
    if (is_add) {
        if (!read_added_items(statement, table))
            read_added_item(statement, table);
        table->columns = is_conditional ? before : table->columns;
        return;
    }
    struct text old_name = {0};
    if (is_change)
        sql_read_name(statement, &old_name);
    read_column(statement, table, false);
    if (table->columns == before || (is_change && !text_equal(old_name, table->columns->name))) {
        table->kind = TABLE_REWRITTEN;
        note_displaced(statement, table, old_name);
    }
}

/* Reads what is at hand if it moves rows or drops values, and otherwise passes over at least one token. */
static void read_alter_words(struct sql_statement *statement, struct table_change *table)
{
    bool rewrites = false;
    if (sql_accept(statement, ",")) {
        read_column_clause(statement, table);
    } else if (sql_accept(statement, "RENAME")) {
        rewrites = sql_is_at(statement, "COLUMN");
        if (rewrites)
            peek_at_displaced(*statement, table);
        if (!SQL_IS_AT_ANY(statement, "COLUMN", "INDEX", "KEY")) {
            if (!sql_accept(statement, "TO"))
                sql_accept(statement, "AS");
            note_rename(statement, *table);
        }
    } else if (SQL_IS_AT_ANY(statement, "DROP", "TRUNCATE", "EXCHANGE", "DISCARD", "IMPORT", "CONVERT",
                             "REPAIR")) {
        bool is_drop = sql_is_at(statement, "DROP");
        bool keeps_rows = SQL_IS_AT_ANY(statement, "DISCARD", "IMPORT", "REPAIR");
        sql_advance(statement);
        if (sql_is_at(statement, "PARTITION") && !keeps_rows)
            note_rows_replaced(statement, *table);
        rewrites = is_drop ? !is_at_other_than_column(statement) && !sql_is_at(statement, "DEFAULT")
                           : SQL_IS_AT_ANY(statement, "TO", "TABLESPACE") ||
                                 (keeps_rows && sql_is_at(statement, "PARTITION"));
        table->drops_constraint |= is_drop && SQL_IS_AT_ANY(statement, "FOREIGN", "CONSTRAINT");
        if (is_drop && rewrites)
            peek_at_displaced(*statement, table);
    } else if (sql_accept(statement, "TABLE")) { /* the other side of an exchange or conversion */
        note_rows_replaced(statement, *table);
        note_next_table(statement, TABLE_REPLACED);
    } else if (sql_accept(statement, "ENGINE")) {
        sql_accept(statement, "=");
        rewrites = sql_is_at(statement, "BLACKHOLE");
    } else {
        table->sets_character_set |= SQL_IS_AT_ANY(statement, "CHARACTER", "CHAR", "CHARSET", "COLLATE");
        sql_skip_term(statement);
    }
    if (rewrites)
        table->kind = TABLE_REWRITTEN;
}

static bool read_alter(struct sql_statement *statement)
{
    sql_accept(statement, "ONLINE");
    bool drops_duplicates = sql_accept(statement, "IGNORE");
    if (!sql_accept(statement, "TABLE"))
        return false;
    skip_if_exists(statement);
    struct table_change table;
    if (!read_table(statement, &table))
        return false;
    table.kind = drops_duplicates ? TABLE_REWRITTEN : TABLE_REDEFINED;
    unsigned first = statement->changes->len;
    if (!sql_accept(statement, "NOWAIT") && sql_accept(statement, "WAIT"))
        sql_advance(statement);
    read_column_clause(statement, &table);
    while (statement->kind != TOKEN_END)
        read_alter_words(statement, &table);
    g_array_insert_val(statement->changes, first, table);
    return true;
}

/* A repair drops the rows that it can't read. */
static bool read_repair(struct sql_statement *statement)
{
    while (statement->kind == TOKEN_WORD && !sql_accept(statement, "TABLE") &&
           !sql_accept(statement, "TABLES"))
        sql_advance(statement);
    return note_table_list(statement, TABLE_REWRITTEN);
}

bool ddl_find_changes(struct text sql, struct text database, GArray *changes, struct arena *arena)
{
    struct sql_statement statement = {.default_database = database, .changes = changes, .arena = arena};
    sql_begin(&statement, sql);
    if (sql_accept(&statement, "REPAIR"))
        return read_repair(&statement);
    if (sql_accept(&statement, "TRUNCATE")) {
        sql_accept(&statement, "TABLE");
        struct table_change table;
        return read_table(&statement, &table) && note_rows_replaced(&statement, table);
    }
    if (sql_accept(&statement, "DROP"))
        return read_drop(&statement);
    if (sql_accept(&statement, "RENAME"))
        return read_rename(&statement);
    if (sql_accept(&statement, "CREATE"))
        return read_create(&statement);
    return sql_accept(&statement, "ALTER") && read_alter(&statement);
}
