#include "worker/changes/statement.h"

#include "worker/changes/sql_lexer.h"

static enum statement_kind classify_xa(struct sql_statement *statement, struct text *xid)
{
    enum statement_kind kind = SQL_IS_AT_ANY(statement, "START", "BEGIN") ? STATEMENT_XA_START
                               : sql_is_at(statement, "END")              ? STATEMENT_XA_END
                               : sql_is_at(statement, "COMMIT")           ? STATEMENT_XA_COMMIT
                               : sql_is_at(statement, "ROLLBACK")         ? STATEMENT_XA_ROLLBACK
                                                                          : STATEMENT_OTHER;
    *xid = text_trim((struct text){statement->at, (size_t)(statement->end - statement->at)});
    return kind;
}

/* Where its rows are logged, the server logs the statement without its query. */
static bool creates_from_query(struct sql_statement *statement)
{
    if (sql_accept(statement, "OR"))
        sql_advance(statement);
    sql_accept(statement, "TEMPORARY");
    if (!sql_accept(statement, "TABLE"))
        return false;
    while (statement->kind != TOKEN_END && !SQL_IS_AT_ANY(statement, "SELECT", "TABLE")) {
        if (!sql_accept(statement, "VALUES"))
            sql_advance(statement);
        else if (SQL_IS_AT_ANY(statement, "ROW", "(")) /* or else they are a partition's */
            break;
    }
    return statement->kind != TOKEN_END;
}

enum statement_kind statement_classify(struct text sql, struct text *xid)
{
    if (text_equal(sql, TEXT("BEGIN")))
        return STATEMENT_BEGIN;
    struct sql_statement statement = {0};
    sql_begin(&statement, sql);
    if (sql_accept(&statement, "XA"))
        return classify_xa(&statement, xid);
    if (sql_accept(&statement, "ANALYZE")) { /* MariaDB's runs the statement after it */
        while (statement.kind != TOKEN_END &&
               !SQL_IS_AT_ANY(&statement, "TABLE", "TABLES", "INSERT", "REPLACE", "UPDATE", "DELETE"))
            sql_advance(&statement);
    }
    if (SQL_IS_AT_ANY(&statement, "SELECT", "DO", "CALL", "("))
        return STATEMENT_CALL;
    if (SQL_IS_AT_ANY(&statement, "INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD", "WITH"))
        return STATEMENT_WRITE;
    if (sql_accept(&statement, "CREATE"))
        return creates_from_query(&statement) ? STATEMENT_WRITE : STATEMENT_OTHER;
    return sql_is_at(&statement, "GRANT") ? STATEMENT_GRANT : STATEMENT_OTHER;
}

struct target_visitor {
    struct text database;
    void (*visit)(void *context, struct text database, struct text table);
    void *context;
};

static bool visit_table(struct sql_statement *statement, const struct target_visitor *visitor)
{
    struct text database = visitor->database, table;
    if (!sql_read_name(statement, &table))
        return false;
    if (sql_accept(statement, ".")) {
        database = table;
        if (!sql_read_name(statement, &table))
            return false;
    }
    visitor->visit(visitor->context, database, table);
    return true;
}

static bool is_at_subquery(struct sql_statement statement)
{
    return sql_accept(&statement, "(") && SQL_IS_AT_ANY(&statement, "SELECT", "WITH", "VALUES", "TABLE");
}

/* The server splits `1.0JOIN` into a number and a keyword, and the lexer doesn't. */
static bool may_hide_keyword(const struct sql_statement *statement)
{
    struct text token = statement->token;
    return g_ascii_isdigit(token.data[0]) && g_ascii_isalpha(token.data[token.size - 1]);
}

/* A table stands first, and after each comma or JOIN. Aliases, hints and conditions lie between. */
static bool visit_joined_tables(struct sql_statement *statement, const struct target_visitor *visitor)
{
    bool awaits_table = true, may_be_name = false;
    for (int depth = 0; statement->kind != TOKEN_END;) {
        if (awaits_table && !is_at_subquery(*statement)) {
            awaits_table = sql_accept(statement, "(");
            depth += awaits_table;
            if (!awaits_table && !visit_table(statement, visitor))
                return false;
            continue;
        }
        if (depth == 0 && !may_be_name && SQL_IS_AT_ANY(statement, "SET", "WHERE", "ORDER"))
            return true;
        if (may_hide_keyword(statement) ||
            (may_be_name && SQL_IS_AT_ANY(statement, "FOR", "JOIN", "STRAIGHT_JOIN")))
            return false;
        if (sql_accept(statement, "FOR") && SQL_IS_AT_ANY(statement, "JOIN", "ORDER")) /* in a hint */
            sql_advance(statement);
        depth -= sql_is_at(statement, ")");
        awaits_table = SQL_IS_AT_ANY(statement, ",", "JOIN", "STRAIGHT_JOIN");
        may_be_name = SQL_IS_AT_ANY(statement, ".", "@"); /* even if a keyword follows */
        sql_skip_term(statement);
    }
    return !awaits_table;
}

/* What stands before FROM, or between FROM and USING, only repeats tables or their aliases. */
static void skip_to_deleted_tables(struct sql_statement *statement)
{
    for (bool is_name = false; statement->kind != TOKEN_END && (is_name || !sql_accept(statement, "FROM"));) {
        is_name = sql_is_at(statement, ".");
        sql_advance(statement);
    }
    struct sql_statement ahead = *statement;
    do
        sql_advance(&ahead);
    while (sql_accept(&ahead, ".") || sql_accept(&ahead, ","));
    if (sql_accept(&ahead, "USING"))
        *statement = ahead;
}

bool statement_visit_targets(struct text sql, struct text database,
                             void (*visit)(void *context, struct text database, struct text table),
                             void *context)
{
    AUTO_ARENA(arena);
    const struct target_visitor visitor = {database, visit, context};
    struct sql_statement statement = {.arena = &arena};
    sql_begin(&statement, sql);
    /* Past WITH or ANALYZE, and for LOAD, past the file. */
    bool is_load = sql_is_at(&statement, "LOAD");
    while (statement.kind != TOKEN_END &&
           !(is_load ? sql_is_at(&statement, "INTO")
                     : SQL_IS_AT_ANY(&statement, "INSERT", "REPLACE", "CREATE", "UPDATE", "DELETE")))
        sql_skip_term(&statement);
    bool may_join = SQL_IS_AT_ANY(&statement, "UPDATE", "DELETE");
    if (sql_is_at(&statement, "DELETE"))
        skip_to_deleted_tables(&statement);
    bool creates = sql_is_at(&statement, "CREATE");
    while (creates && statement.kind != TOKEN_END && !sql_is_at(&statement, "TABLE"))
        sql_advance(&statement);
    /* All are reserved, so none is a table's name. */
    while (SQL_IS_AT_ANY(&statement, "INSERT", "REPLACE", "UPDATE", "LOW_PRIORITY", "HIGH_PRIORITY",
                         "DELAYED", "IGNORE", "INTO", "TABLE", "IF", "NOT", "EXISTS"))
        sql_advance(&statement);
    return may_join ? visit_joined_tables(&statement, &visitor) : visit_table(&statement, &visitor);
}

/* Without a database before them, these names never stand for a stored function. They are what tools for
 * heartbeats and checksums use. */
static bool is_at_builtin(const struct sql_statement *statement)
{
    return SQL_IS_AT_ANY(
        statement, "AND", "AS", "BIT_XOR", "BY", "CAST", "COALESCE", "CONCAT", "CONCAT_WS", "CONV", "CONVERT",
        "COUNT", "CRC32", "CURRENT_TIMESTAMP", "EXISTS", "FROM", "GREATEST", "HEX", "IF", "IFNULL", "IN",
        "INDEX", "ISNULL", "JOIN", "KEY", "LEAST", "LEFT", "LENGTH", "LOWER", "LPAD", "MAX", "MD5", "MIN",
        "NAME_CONST", "NOT", "NOW", "ON", "OR", "PARTITION", "RIGHT", "ROUND", "SELECT", "SHA1", "SUBSTRING",
        "SUM", "SYSDATE", "UNIX_TIMESTAMP", "UPPER", "USING", "UTC_TIMESTAMP", "UUID", "VALUES", "WHERE");
}

/* Where such a string ends depends on the session's sql_mode. A pair of backslashes ends none in any mode,
 * unless the first is the end of a character, as in Shift JIS. */
static bool has_escaped_quote(struct text sql)
{
    bool may_escape = false, is_unsure = false;
    for (const char *at = sql.data; at < sql.data + sql.size; at++) {
        if ((*at == '\'' || *at == '"') && at > sql.data && at[-1] == '\\' && (may_escape || is_unsure))
            return true;
        may_escape = *at == '\\' && !may_escape;
        is_unsure = *at == '\\' ? is_unsure : (*at & 0x80) != 0;
    }
    return false;
}

bool statement_may_call_function(struct text sql)
{
    if (has_escaped_quote(sql))
        return true;
    struct sql_statement statement = {0};
    sql_begin(&statement, sql);
    bool awaits_columns = SQL_IS_AT_ANY(&statement, "INSERT", "REPLACE");
    for (bool is_qualified = false; statement.kind != TOKEN_END;) {
        const struct sql_statement name = statement;
        awaits_columns &= !SQL_IS_AT_ANY(&name, "(", "SET", "VALUES", "SELECT", "TABLE");
        sql_advance(&statement);
        if (sql_is_at(&statement, "(") && name.kind != TOKEN_OTHER && !awaits_columns &&
            (is_qualified || !is_at_builtin(&name)))
            return true;
        is_qualified = sql_is_at(&name, ".");
    }
    return false;
}
