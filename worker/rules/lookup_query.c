#include "worker/rules/lookup_query.h"

#include "common/sql/name.h"
#include "common/sql/time_zone.h"
#include "worker/changes/sql_lexer.h"

static void make_outline(struct lookup_query *query, struct arena *arena)
{
    char *start = arena_allocate(arena, strlen(query->sql.source));
    char *out = start;
    for (size_t i = 0; i < query->sql.part_count; i++) {
        const struct template_part *part = &query->sql.parts[i];
        bool is_literal = part->kind == PART_LITERAL;
        query->marks[i] = is_literal ? NULL : out + 1;
        out = is_literal ? mempcpy(out, part->text.data, part->text.size) : mempcpy(out, " ? ", 3);
    }
    query->outline = (struct text){start, (size_t)(out - start)};
}

const struct template_part *lookup_query_part_at(const struct lookup_query *query, const char *mark)
{
    for (size_t i = 0; mark && i < query->sql.part_count; i++) {
        if (query->marks[i] == mark)
            return &query->sql.parts[i];
    }
    return NULL;
}

/* -1 unless the token is a placeholder. */
static int part_at(const struct lookup_query *query, const struct sql_statement *statement)
{
    const struct template_part *part = lookup_query_part_at(query, statement->token.data);
    return part ? (int)(part - query->sql.parts) : -1;
}

/* Within quotes or a comment, a value's own quotes would end them, and the value would be read as SQL. */
static bool check_tokens(const struct lookup_query *query, struct arena *arena, struct error *error)
{
    if (memmem(query->outline.data, query->outline.size, "/*!", 3) ||
        memmem(query->outline.data, query->outline.size, "/*M!", 4))
        return error_set(error, "it can't have a comment that MySQL may run, such as /*! ... */");
    size_t unseen = 0;
    for (size_t i = 0; i < query->sql.part_count; i++)
        unseen += query->marks[i] != NULL;
    int depth = 0;
    struct sql_statement statement = {.arena = arena};
    for (sql_begin(&statement, query->outline); statement.kind != TOKEN_END && depth >= 0;
         sql_advance(&statement)) {
        depth += sql_is_at(&statement, "(") - sql_is_at(&statement, ")");
        if (part_at(query, &statement) >= 0)
            unseen--;
        else if (sql_is_at(&statement, "?"))
            return error_set(error, "write the row's column in braces, such as {id}, in place of the ?");
        else if (sql_is_at(&statement, ";"))
            return error_set(error, "it must be one statement");
        else if (SQL_IS_AT_ANY(&statement, "INTO", "UPDATE", "LOCK"))
            return error_set(error, "it may only read, so it can't have %.*s", TEXT_FORMAT(statement.token));
    }
    if (unseen > 0)
        return error_set(error, "a placeholder is inside quotes or a comment; write it bare, as in `name = "
                                "{name}`, or use CONCAT to join it to text");
    return depth == 0 || error_set(error, "its brackets don't match");
}

static bool is_name(const struct sql_statement *statement)
{
    return statement->kind == TOKEN_WORD || statement->kind == TOKEN_QUOTED_NAME;
}

static bool is_at_end_of_column(const struct sql_statement *statement)
{
    return statement->kind == TOKEN_END || SQL_IS_AT_ANY(statement, ",", "FROM", "WHERE", "UNION");
}

/* Passes one entry of the select list. Its name is its last word, unless that ends a computation. */
static bool read_column(struct sql_statement *statement, struct template_columns *columns, struct text *names,
                        bool *has_calls, struct error *error)
{
    struct sql_statement last = {0}, before = {0};
    for (; !is_at_end_of_column(statement); sql_skip_term(statement)) {
        *has_calls |= sql_is_at(statement, "(");
        before = last;
        last = *statement;
    }
    bool is_alias =
        before.kind != TOKEN_OTHER || SQL_IS_AT_ANY(&before, ".", "(", "?") || before.token.data[0] == '\'';
    struct text name;
    if (sql_is_at(&last, "*"))
        return error_set(error, "name the columns that the templates use, in place of the *");
    if (!is_alias || !sql_read_name(&last, &name))
        return error_set(error, "give column %zu a name, with AS", columns->found_count + 1);
    for (size_t i = 0; i < columns->found_count; i++) {
        if (name_equal(names[i], name))
            return error_set(error, "two columns are named %.*s; rename one with AS", TEXT_FORMAT(name));
    }
    if (columns->found_count == TEMPLATE_MOST_COLUMNS)
        return error_set(error, "it can select at most %d columns", TEMPLATE_MOST_COLUMNS);
    names[columns->found_count++] = name;
    return true;
}

/* Passes `column = placeholder` if that is the whole of a condition, and returns the part. */
static int read_equality(struct sql_statement *statement, const struct lookup_query *query)
{
    do {
        if (!is_name(statement))
            return LOOKUP_UNBATCHED;
        sql_advance(statement);
    } while (sql_accept(statement, "."));
    const char *sign = statement->token.data;
    if (!sql_accept(statement, "="))
        return LOOKUP_UNBATCHED;
    int part = part_at(query, statement);
    if (part < 0 || text_trim((struct text){sign, (size_t)(statement->token.data - sign)}).size > 1)
        return LOOKUP_UNBATCHED;
    sql_advance(statement);
    return statement->kind == TOKEN_END || SQL_IS_AT_ANY(statement, "AND", "ORDER") ? part : LOOKUP_UNBATCHED;
}

/* The rows for a list of values must be the rows for each value, put together. That holds for a condition
 * that every row has to meet, unless something then counts, groups or ranks the rows. Of several such
 * conditions, the last usually has the most values. */
static int find_batched_part(struct sql_statement *statement, const struct lookup_query *query,
                             struct text *column)
{
    int part = LOOKUP_UNBATCHED;
    for (bool is_in_where = false; statement->kind != TOKEN_END;) {
        if (SQL_IS_AT_ANY(statement, "OR", "XOR", "|", "BETWEEN", "CASE", ":", "GROUP", "HAVING", "WINDOW",
                          "QUALIFY", "LIMIT", "OFFSET", "FETCH", "ROWNUM", "UNION", "EXCEPT", "INTERSECT"))
            return LOOKUP_UNBATCHED;
        is_in_where |= sql_is_at(statement, "WHERE");
        bool starts_condition = is_in_where && SQL_IS_AT_ANY(statement, "WHERE", "AND");
        sql_skip_term(statement);
        struct sql_statement condition = *statement;
        int found = starts_condition ? read_equality(&condition, query) : LOOKUP_UNBATCHED;
        if (found > part) {
            part = found;
            *column =
                (struct text){statement->token.data, (size_t)(query->marks[part] - statement->token.data)};
            column->size = (size_t)((const char *)memrchr(column->data, '=', column->size) - column->data);
        }
    }
    return part;
}

/* A collation may take "sale" and "SALE" for equal, so DISTINCT must not join the rows of different values.
 * `keyword` is the outline's last word before the select list. */
static void select_batched_column(struct lookup_query *query, struct text keyword, struct text column,
                                  struct arena *arena)
{
    struct template_part *parts = ARENA_NEW(arena, struct template_part, query->sql.part_count);
    struct template_part *part = memcpy(parts, query->sql.parts, query->sql.part_count * sizeof *parts);
    size_t at = (size_t)(keyword.data + keyword.size - query->outline.data);
    for (; part->kind != PART_LITERAL || at > part->text.size; part++)
        at -= part->kind == PART_LITERAL ? part->text.size : strlen(" ? ");
    part->text =
        text_from(arena_format(arena, "%.*s %.*s AS cachewarden_value,%.*s", (int)at, part->text.data,
                               TEXT_FORMAT(column), (int)(part->text.size - at), part->text.data + at));
    query->sql.parts = parts;
}

static bool read_select(struct template_columns *columns, struct lookup_query *query, struct arena *arena,
                        struct error *error)
{
    struct sql_statement statement = {.arena = arena};
    sql_begin(&statement, query->outline);
    if (sql_is_at(&statement, "WITH")) {
        while (statement.kind != TOKEN_END && !sql_is_at(&statement, "SELECT"))
            sql_skip_term(&statement);
    }
    if (!sql_accept(&statement, "SELECT"))
        return error_set(error, "it must start with SELECT or WITH");
    struct text keyword = {0}, column = {0};
    bool is_distinct = false;
    for (; SQL_IS_AT_ANY(&statement, "ALL", "DISTINCT", "DISTINCTROW", "STRAIGHT_JOIN");
         sql_advance(&statement)) {
        is_distinct |= SQL_IS_AT_ANY(&statement, "DISTINCT", "DISTINCTROW");
        keyword = statement.token;
    }
    struct text *names = ARENA_NEW(arena, struct text, TEMPLATE_MOST_COLUMNS);
    columns->found = names;
    bool has_calls = false; /* any function may be an aggregate */
    do {
        if (!read_column(&statement, columns, names, &has_calls, error))
            return false;
    } while (sql_accept(&statement, ","));
    query->batched_part = has_calls ? LOOKUP_UNBATCHED : find_batched_part(&statement, query, &column);
    if (is_distinct && query->batched_part != LOOKUP_UNBATCHED)
        select_batched_column(query, keyword, column, arena);
    return true;
}

bool lookup_query_compile(const char *source, struct template_columns *columns, struct lookup_query *query,
                          struct arena *arena, struct error *error)
{
    struct text trimmed = text_trim(text_from(source));
    trimmed.size -= trimmed.size > 0 && trimmed.data[trimmed.size - 1] == ';';
    columns->zone = time_zone_load("UTC", arena); /* that of the worker's sessions */
    bool is_valid = template_compile(arena_copy(arena, trimmed).data, columns, &query->sql, arena, error);
    columns->zone = NULL;
    if (!is_valid)
        return false;
    if (query->sql.uses_copy)
        return error_set(error, "{@copy} belongs in a key");
    make_outline(query, arena);
    return check_tokens(query, arena, error) && read_select(columns, query, arena, error);
}
