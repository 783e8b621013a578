#include "common/mysql/request.h"

#include "common/mysql/sql.h"

static bool ends_with(struct text text, struct text suffix)
{
    return text.size >= suffix.size &&
           text_equal((struct text){text.data + text.size - suffix.size, suffix.size}, suffix);
}

static bool starts_with_a_read(struct text sql)
{
    static const char *const words[] = {"SELECT", "SHOW", "WITH", "(", "/*"};
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++) {
        if (sql.size >= strlen(words[i]) && g_ascii_strncasecmp(sql.data, words[i], strlen(words[i])) == 0)
            return true;
    }
    return false;
}

/* A semicolon with nothing before it would be an error. */
static struct text trim(struct text sql)
{
    while (sql.size > 0 && g_ascii_isspace(sql.data[0]))
        sql = (struct text){sql.data + 1, sql.size - 1};
    while (sql.size > 0 && (g_ascii_isspace(sql.data[sql.size - 1]) || sql.data[sql.size - 1] == ';'))
        sql.size--;
    return sql;
}

struct mysql_request mysql_request_plan(struct text sql, const struct mysql_server *server,
                                        bool is_in_transaction, bool needs_primary, GString *buffer)
{
    sql = trim(sql);
    struct mysql_request request = {
        .sql = sql,
        .begins = text_starts_with(sql, TEXT(MYSQL_SQL_BEGIN)),
        .commits = ends_with(sql, TEXT(MYSQL_SQL_COMMIT)),
        .rolls_back = ends_with(sql, TEXT(MYSQL_SQL_ROLLBACK)),
        /* Only before a read: the prefix resets ROW_COUNT(), which a write may be about to use. */
        .has_prefix = server->is_behind_proxysql && starts_with_a_read(sql),
    };
    request.has_suffix = needs_primary && !is_in_transaction && !request.begins;
    request.checks_writable = request.has_suffix || request.begins || request.commits;
    /* Galera reports a rollback only to the first statement of a request, and any other COMMIT succeeds. */
    request.commits_apart = request.commits && server->is_galera && !request.has_suffix;
    if (request.commits_apart)
        request.sql.size -= strlen("; COMMIT");
    if (!request.has_prefix && !request.has_suffix)
        return request;
    g_string_append(buffer, request.has_prefix ? MYSQL_SQL_UNROUTED : "");
    g_string_append_len(buffer, request.sql.data, (gssize)request.sql.size);
    g_string_append(buffer, request.has_suffix ? "\n; " MYSQL_SQL_CHECK_WRITABLE : "");
    request.sql = sql_text(buffer);
    return request;
}
