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

/* The commonest reserved words before and between the targets. Any other is taken for a name. */
static bool is_at_keyword(const struct sql_statement *statement)
{
    return SQL_IS_AT_ANY(statement, "INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD", "CREATE", "TABLE",
                         "IGNORE", "LOW_PRIORITY", "INTO", "FROM", "JOIN", "LEFT", "INNER", "ON", "USING",
                         "AS", "AND");
}

static bool is_at_number(const struct sql_statement *statement)
{
    size_t digits = 0;
    while (digits < statement->token.size && g_ascii_isdigit(statement->token.data[digits]))
        digits++;
    return digits == statement->token.size;
}

bool statement_visit_targets(struct text sql, struct text database,
                             void (*visit)(void *context, struct text database, struct text table),
                             void *context)
{
    AUTO_ARENA(arena);
    struct sql_statement statement = {.arena = &arena};
    sql_begin(&statement, sql);
    bool has_one_target = SQL_IS_AT_ANY(&statement, "INSERT", "REPLACE", "CREATE"), has_any = false;
    for (int depth = 0; statement.kind != TOKEN_END;) {
        if (depth == 0 && (SQL_IS_AT_ANY(&statement, "SET", "WHERE", "VALUES", "SELECT", "LIMIT") ||
                           (has_one_target && sql_is_at(&statement, "("))))
            break;
        struct sql_statement next = statement;
        sql_advance(&next);
        if (sql_is_at(&statement, "(") && sql_is_at(&next, "SELECT")) { /* a subquery only reads */
            sql_skip_term(&statement);
            continue;
        }
        depth += sql_is_at(&statement, "(") - sql_is_at(&statement, ")");
        struct text first, second;
        if (is_at_keyword(&statement) || is_at_number(&statement) || !sql_read_name(&statement, &first)) {
            sql_advance(&statement);
            continue;
        }
        has_any = true;
        if (sql_accept(&statement, ".") && sql_read_name(&statement, &second))
            visit(context, first, second);
        else
            visit(context, database, first);
    }
    return has_any;
}

/* Without a database before them, these names never stand for a stored function. They are what tools for
 * heartbeats and checksums use. */
static bool is_at_builtin(const struct sql_statement *statement)
{
    return SQL_IS_AT_ANY(statement, "AND", "BIT_XOR", "CAST", "COALESCE", "CONCAT", "CONCAT_WS", "CONV",
                         "CONVERT", "COUNT", "CRC32", "CURRENT_TIMESTAMP", "EXISTS", "FROM", "GREATEST",
                         "HEX", "IF", "IFNULL", "IN", "INDEX", "ISNULL", "JOIN", "LEAST", "LEFT", "LENGTH",
                         "LOWER", "LPAD", "MAX", "MD5", "MIN", "NAME_CONST", "NOT", "NOW", "ON", "OR",
                         "RIGHT", "ROUND", "SELECT", "SHA1", "SUBSTRING", "SUM", "SYSDATE", "UNIX_TIMESTAMP",
                         "UPPER", "USING", "UTC_TIMESTAMP", "UUID", "VALUES", "WHERE");
}

bool statement_may_call_function(struct text sql)
{
    /* Where such a string ends depends on the session's sql_mode. */
    if (memmem(sql.data, sql.size, "\\'", 2) || memmem(sql.data, sql.size, "\\\"", 2))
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
