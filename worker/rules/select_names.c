#include "worker/rules/select_names.h"

#include "common/sql/name.h"
#include "worker/changes/sql_lexer.h"

enum { MOST_DEPTH = 200 };

struct name_reader {
    struct sql_statement statement;
    struct select_names *names;
    const char *database;
    GArray *defined; /* of struct text: what the WITH clauses around this place have defined */
};

/* The state within one pair of brackets. */
struct scope {
    int depth;
    bool is_select; /* EXTRACT and TRIM have a FROM too */
    bool is_in_from, expects_table, is_in_condition;
};

static void read_scope(struct name_reader *reader, struct scope scope);

static bool is_at_end_of_from(const struct sql_statement *statement)
{
    return SQL_IS_AT_ANY(statement, "WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", "UNION", "EXCEPT",
                         "INTERSECT");
}

/* Reads a.b.c, and keeps the last two. */
static bool read_path(struct sql_statement *statement, const char **qualifier, const char **name)
{
    *qualifier = *name = NULL;
    for (struct text part; (!*name || sql_accept(statement, ".")) && sql_read_name(statement, &part);) {
        *qualifier = *name;
        *name = arena_copy(statement->arena, part).data;
    }
    return *name;
}

static bool is_defined(const struct name_reader *reader, const char *name)
{
    for (unsigned i = 0; i < reader->defined->len; i++) {
        if (name_equal(g_array_index(reader->defined, struct text, i), text_from(name)))
            return true;
    }
    return false;
}

static void read_table(struct name_reader *reader)
{
    struct sql_statement *statement = &reader->statement;
    struct named_table table;
    if (!read_path(statement, &table.database, &table.name) || sql_is_at(statement, "(") || /* a function */
        (!table.database && is_defined(reader, table.name)))
        return;
    if (sql_accept(statement, "PARTITION"))
        sql_skip_term(statement);
    sql_accept(statement, "AS");
    struct text alias;
    bool has_alias = !is_at_end_of_from(statement) &&
                     !SQL_IS_AT_ANY(statement, "JOIN", "STRAIGHT_JOIN", "INNER", "CROSS", "LEFT", "RIGHT",
                                    "NATURAL", "ON", "USING", "USE", "FORCE", "IGNORE", "FOR") &&
                     sql_read_name(statement, &alias);
    table.alias = has_alias ? arena_copy(statement->arena, alias).data : table.name;
    table.database = table.database ? table.database : reader->database;
    g_array_append_val(reader->names->tables, table);
}

/* `mark` is that of a `? =` before it. */
static void read_column(struct name_reader *reader, const struct scope *scope, const char *mark)
{
    struct named_column column = {.is_in_condition = scope->is_in_condition, .mark = mark};
    if (!read_path(&reader->statement, &column.qualifier, &column.name) || sql_is_at(&reader->statement, "("))
        return;
    struct sql_statement ahead = reader->statement;
    if (sql_accept(&ahead, "=") && sql_is_at(&ahead, "?"))
        column.mark = ahead.token.data;
    g_array_append_val(reader->names->columns, column);
}

/* Only with RECURSIVE does a name stand for its definition within that definition. */
static void read_definitions(struct name_reader *reader, int depth)
{
    struct sql_statement *statement = &reader->statement;
    bool is_recursive = sql_accept(statement, "RECURSIVE");
    for (struct text name; sql_read_name(statement, &name);) {
        if (sql_is_at(statement, "("))
            sql_skip_term(statement);
        if (!sql_accept(statement, "AS") || !sql_accept(statement, "(")) /* WITH ROLLUP */
            return;
        if (is_recursive)
            g_array_append_val(reader->defined, name);
        read_scope(reader, (struct scope){.depth = depth + 1});
        g_array_append_val(reader->defined, name);
        if (!sql_accept(statement, ","))
            return;
    }
}

/* Passes a word or a comma that changes what comes next. */
static bool read_keyword(struct sql_statement *statement, struct scope *scope)
{
    if (SQL_IS_AT_ANY(statement, "SELECT", "VALUES")) {
        *scope = (struct scope){.depth = scope->depth, .is_select = true};
    } else if (sql_is_at(statement, "TABLE") || (scope->is_select && sql_is_at(statement, "FROM")) ||
               (scope->is_in_from && SQL_IS_AT_ANY(statement, "JOIN", "STRAIGHT_JOIN", ","))) {
        scope->is_in_from = scope->expects_table = true;
    } else if (is_at_end_of_from(statement)) {
        scope->is_in_from = false;
        scope->is_in_condition = sql_is_at(statement, "WHERE");
    } else if (SQL_IS_AT_ANY(statement, "ON", "USING")) {
        scope->is_in_condition = true;
    } else if (sql_is_at(statement, "DUAL")) {
        scope->expects_table = false;
    } else if (scope->is_in_from && sql_is_at(statement, "FOR")) { /* USE INDEX FOR JOIN */
        sql_advance(statement);
    } else if (!sql_is_at(statement, "LATERAL")) {
        return false;
    }
    sql_advance(statement);
    return true;
}

/* Reads up to the closing bracket, and passes it. */
static void read_scope(struct name_reader *reader, struct scope scope)
{
    struct sql_statement *statement = &reader->statement;
    unsigned defined = reader->defined->len;
    while (statement->kind != TOKEN_END && !sql_accept(statement, ")")) {
        if (read_keyword(statement, &scope))
            continue;
        const char *start = statement->token.data;
        if (scope.depth == MOST_DEPTH)
            sql_skip_term(statement);
        else if (sql_accept(statement, "WITH"))
            read_definitions(reader, scope.depth);
        else if (sql_accept(statement, "("))
            read_scope(reader, (struct scope){scope.depth + 1, false, scope.expects_table,
                                              scope.expects_table, scope.is_in_condition});
        else if (scope.expects_table)
            read_table(reader);
        else if (!sql_accept(statement, "?"))
            read_column(reader, &scope, NULL);
        else if (sql_accept(statement, "="))
            read_column(reader, &scope, start);
        scope.expects_table = false;
        if (statement->token.data == start)
            sql_advance(statement);
    }
    g_array_set_size(reader->defined, defined);
}

struct select_names select_names_new(struct arena *arena)
{
    return (struct select_names){
        ARENA_ADOPT(arena, g_array_new(FALSE, FALSE, sizeof(struct named_table)), g_array_unref),
        ARENA_ADOPT(arena, g_array_new(FALSE, FALSE, sizeof(struct named_column)), g_array_unref)};
}

void select_names_add(struct select_names *names, struct text sql, const char *database, struct arena *arena)
{
    g_autoptr(GArray) defined = g_array_new(FALSE, FALSE, sizeof(struct text));
    struct name_reader reader = {{.arena = arena}, names, database, defined};
    sql_begin(&reader.statement, sql);
    read_scope(&reader, (struct scope){0});
}
