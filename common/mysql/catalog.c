#include "common/mysql/catalog.h"

#include "common/mysql/definition.h"

/* From this version MariaDB is known to list a table's triggers to any account that may write to it. */
enum { MARIADB_SHOWS_TRIGGERS = 101100 };

enum column_field {
    COLUMN_NAME,
    COLUMN_TYPE,
    COLUMN_DECLARED_TYPE,
    COLUMN_CHARACTER_SET,
    COLUMN_COLLATION,
    COLUMN_MOST_CHARACTERS,
    COLUMN_MOST_BYTES,
    COLUMN_PRECISION,
    COLUMN_SCALE,
    COLUMN_IS_NULLABLE,
    COLUMN_HAS_DEFAULT,
    COLUMN_IS_GENERATED,
    COLUMN_EXTRA,
    COLUMN_DEFAULTS_TO_NOW,
    COLUMN_DEFAULTS_TO_NULL,
    COLUMN_HAS_OWN_CHARACTER_SET,
    COLUMN_POSITION,
};

static struct mysql_column read_column(const struct mysql_result *rows, size_t row)
{
    const char *extra = mysql_result_string(rows, row, COLUMN_EXTRA);
    struct mysql_column column = {
        .name = mysql_result_string(rows, row, COLUMN_NAME),
        .position = (size_t)mysql_result_integer(rows, row, COLUMN_POSITION) - 1,
        .type = mysql_result_string(rows, row, COLUMN_TYPE),
        .declared_type = mysql_result_string(rows, row, COLUMN_DECLARED_TYPE),
        .character_set = mysql_result_string(rows, row, COLUMN_CHARACTER_SET),
        .collation = mysql_result_string(rows, row, COLUMN_COLLATION),
        .most_characters = mysql_result_integer(rows, row, COLUMN_MOST_CHARACTERS),
        .most_bytes = mysql_result_integer(rows, row, COLUMN_MOST_BYTES),
        .precision = (int)mysql_result_integer(rows, row, COLUMN_PRECISION),
        .scale = (int)mysql_result_integer(rows, row, COLUMN_SCALE),
        .is_nullable = mysql_result_integer(rows, row, COLUMN_IS_NULLABLE),
        .defaults_to_now = mysql_result_integer(rows, row, COLUMN_DEFAULTS_TO_NOW),
        .defaults_to_null = mysql_result_integer(rows, row, COLUMN_DEFAULTS_TO_NULL),
        .has_own_character_set = mysql_result_integer(rows, row, COLUMN_HAS_OWN_CHARACTER_SET),
        .is_generated = mysql_result_integer(rows, row, COLUMN_IS_GENERATED),
        .is_auto_increment = strstr(extra, "auto_increment") != NULL,
        .is_set_on_update = strstr(extra, "on update") != NULL,
    };
    column.is_unsigned = !*column.character_set && strstr(column.declared_type, " unsigned");
    /* An ENUM that is NOT NULL starts as its first member. */
    column.has_default = mysql_result_integer(rows, row, COLUMN_HAS_DEFAULT) || column.is_nullable ||
                         column.is_generated || column.is_auto_increment || strcmp(column.type, "enum") == 0;
    return column;
}

bool mysql_catalog_read_columns(struct mysql_connection *connection, const char *database, const char *name,
                                struct mysql_table *table, struct arena *arena, struct error *error)
{
    *table = (struct mysql_table){.database = arena_copy(arena, text_from(database)).data,
                                  .name = arena_copy(arena, text_from(name)).data,
                                  .engine = ""};
    struct mysql_result rows;
    if (!mysql_connection_query(
            connection, &rows, arena, error,
            "SELECT COLUMN_NAME, LOWER(DATA_TYPE), COLUMN_TYPE, CHARACTER_SET_NAME, COLLATION_NAME, "
            "CHARACTER_MAXIMUM_LENGTH, CHARACTER_OCTET_LENGTH, NUMERIC_PRECISION, "
            "COALESCE(NUMERIC_SCALE, DATETIME_PRECISION, -1), IS_NULLABLE = 'YES', "
            "COLUMN_DEFAULT IS NOT NULL, LENGTH(GENERATION_EXPRESSION) > 0, LOWER(EXTRA), "
            "LOWER(COLUMN_DEFAULT) LIKE 'current_timestamp%%', "
            "IS_NULLABLE = 'YES' AND COALESCE(COLUMN_DEFAULT, 'NULL') = 'NULL', "
            "CHARACTER_SET_NAME <> (SELECT SUBSTRING_INDEX(t.TABLE_COLLATION, '_', 1) "
            "FROM information_schema.TABLES t WHERE t.TABLE_SCHEMA = %t AND t.TABLE_NAME = %t LIMIT 1), "
            "ORDINAL_POSITION FROM information_schema.COLUMNS "
            "WHERE TABLE_SCHEMA = %t AND TABLE_NAME = %t ORDER BY ORDINAL_POSITION",
            database, name, database, name))
        return false;
    table->columns = ARENA_NEW(arena, struct mysql_column, rows.row_count);
    for (size_t row = 0; row < rows.row_count; row++)
        table->columns[table->column_count++] = read_column(&rows, row);
    return true;
}

static bool read_engine(struct mysql_connection *connection, struct mysql_table *table, struct arena *arena,
                        struct error *error)
{
    struct mysql_result rows;
    if (!mysql_connection_query(connection, &rows, arena, error,
                                "SELECT t.ENGINE, e.TRANSACTIONS = 'YES' AND e.SAVEPOINTS = 'YES' "
                                "FROM information_schema.TABLES t LEFT JOIN information_schema.ENGINES e "
                                "ON e.ENGINE = t.ENGINE WHERE t.TABLE_SCHEMA = %t AND t.TABLE_NAME = %t",
                                table->database, table->name))
        return false;
    if (rows.row_count > 0) {
        table->engine = mysql_result_string(&rows, 0, 0);
        table->is_transactional = mysql_result_integer(&rows, 0, 1);
    }
    return true;
}

static bool read_indexes(struct mysql_connection *connection, struct mysql_table *table, struct arena *arena,
                         struct error *error)
{
    struct mysql_result rows;
    if (!mysql_connection_query(
            connection, &rows, arena, error,
            "SELECT INDEX_NAME, NON_UNIQUE, COLUMN_NAME, SUB_PART "
            "FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = %t AND TABLE_NAME = %t "
            "ORDER BY INDEX_NAME, SEQ_IN_INDEX",
            table->database, table->name))
        return false;
    table->indexes = ARENA_NEW(arena, struct mysql_index, rows.row_count);
    const char **columns = ARENA_NEW(arena, const char *, rows.row_count);
    struct mysql_index *index = NULL;
    for (size_t row = 0; row < rows.row_count; row++) {
        const char *name = mysql_result_string(&rows, row, 0);
        if (!index || strcmp(index->name, name) != 0) {
            index = &table->indexes[table->index_count++];
            *index =
                (struct mysql_index){name, !mysql_result_integer(&rows, row, 1), false, {columns + row, 0}};
        }
        const char *column = mysql_result_text(&rows, row, 2).data;
        index->is_partial |= !column || mysql_result_text(&rows, row, 3).data;
        if (column)
            index->columns.items[index->columns.count++] = column;
    }
    return true;
}

static bool read_definition(struct mysql_connection *connection, struct mysql_table *table,
                            struct arena *arena, struct error *error)
{
    struct mysql_result rows;
    if (!mysql_connection_query(connection, &rows, arena, error, "SHOW CREATE TABLE %n.%n", table->database,
                                table->name))
        return false;
    mysql_definition_parse(mysql_result_string(&rows, 0, 1), table, arena);
    return true;
}

static bool read_triggers(struct mysql_connection *connection, struct mysql_table *table, struct arena *arena,
                          struct error *error)
{
    struct mysql_result rows;
    if (!mysql_connection_query(connection, &rows, arena, error, MYSQL_SQL_TRIGGER_COUNT, table->database,
                                table->name))
        return false;
    table->triggers = mysql_result_integer(&rows, 0, 0) > 0 ? MYSQL_TRIGGERS_PRESENT : MYSQL_TRIGGERS_NONE;
    const struct mysql_server *server = mysql_connection_server(connection);
    if (table->triggers == MYSQL_TRIGGERS_PRESENT ||
        (server->is_mariadb && server->version >= MARIADB_SHOWS_TRIGGERS))
        return true;

    if (!mysql_connection_query(connection, &rows, arena, error, "SHOW GRANTS"))
        return false;
    struct string_list grants = {ARENA_NEW(arena, const char *, rows.row_count), rows.row_count};
    for (size_t row = 0; row < rows.row_count; row++)
        grants.items[row] = mysql_result_string(&rows, row, 0);
    if (!mysql_grants_allow(grants, "TRIGGER", table->database, table->name))
        table->triggers = MYSQL_TRIGGERS_HIDDEN;
    return true;
}

bool mysql_catalog_read_indexes(struct mysql_connection *connection, const char *database, const char *name,
                                struct mysql_table *table, struct arena *arena, struct error *error)
{
    return mysql_catalog_read_columns(connection, database, name, table, arena, error) &&
           (table->column_count == 0 || read_indexes(connection, table, arena, error));
}

bool mysql_catalog_read_table(struct mysql_connection *connection, const char *database, const char *name,
                              struct mysql_table *table, struct arena *arena, struct error *error)
{
    if (!mysql_catalog_read_columns(connection, database, name, table, arena, error))
        return false;
    if (table->column_count == 0)
        return true;
    if (!read_engine(connection, table, arena, error))
        return false;
    return !*table->engine || (read_indexes(connection, table, arena, error) &&
                               read_definition(connection, table, arena, error) &&
                               read_triggers(connection, table, arena, error));
}

/* A pattern for LIKE ... ESCAPE '!'. */
static const char *like_pattern(const char *pattern, struct arena *arena)
{
    g_autoptr(GString) like = g_string_new(NULL);
    for (; *pattern; pattern++) {
        if (strchr("%_!", *pattern))
            g_string_append_c(like, '!');
        g_string_append_c(like, *pattern == '*' ? '%' : *pattern);
    }
    return arena_copy(arena, sql_text(like)).data;
}

bool mysql_catalog_list_tables(struct mysql_connection *connection, const char *database_pattern,
                               const char *name_pattern, struct mysql_table_names *tables,
                               struct arena *arena, struct error *error)
{
    struct mysql_result rows;
    if (!mysql_connection_query(connection, &rows, arena, error,
                                "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES "
                                "WHERE TABLE_SCHEMA LIKE %t ESCAPE '!' AND TABLE_NAME LIKE %t ESCAPE '!' "
                                "AND TABLE_TYPE NOT LIKE '%%VIEW' ORDER BY 1, 2",
                                like_pattern(database_pattern, arena), like_pattern(name_pattern, arena)))
        return false;
    *tables = (struct mysql_table_names){ARENA_NEW(arena, const char *, rows.row_count),
                                         ARENA_NEW(arena, const char *, rows.row_count), 0};
    for (size_t row = 0; row < rows.row_count; row++) {
        if (mysql_catalog_is_system_database(mysql_result_string(&rows, row, 0)))
            continue;
        tables->databases[tables->count] = mysql_result_string(&rows, row, 0);
        tables->names[tables->count++] = mysql_result_string(&rows, row, 1);
    }
    return true;
}

bool mysql_catalog_is_system_database(const char *database)
{
    static const char *const names[] = {"mysql", "sys", "information_schema", "performance_schema"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        if (g_ascii_strcasecmp(database, names[i]) == 0)
            return true;
    }
    return false;
}

const struct mysql_column *mysql_table_find_column(const struct mysql_table *table, const char *name)
{
    for (size_t i = 0; i < table->column_count; i++) {
        if (g_ascii_strcasecmp(table->columns[i].name, name) == 0)
            return &table->columns[i];
    }
    return NULL;
}

const struct mysql_index *mysql_table_find_index(const struct mysql_table *table, const char *name)
{
    for (size_t i = 0; i < table->index_count; i++) {
        if (g_ascii_strcasecmp(table->indexes[i].name, name) == 0)
            return &table->indexes[i];
    }
    return NULL;
}
