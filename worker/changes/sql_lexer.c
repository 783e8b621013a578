#include "worker/changes/sql_lexer.h"

#include "common/sql/name.h"

static bool comes_next(const struct sql_statement *statement, const char *expected)
{
    return text_starts_with((struct text){statement->at, (size_t)(statement->end - statement->at)},
                            text_from(expected));
}

static void skip_past(struct sql_statement *statement, const char *closing)
{
    const char *found =
        memmem(statement->at, (size_t)(statement->end - statement->at), closing, strlen(closing));
    statement->at = found ? found + strlen(closing) : statement->end;
}

/* Without a blank after them, two dashes are two minus signs. */
static bool is_at_dash_comment(const struct sql_statement *statement)
{
    return comes_next(statement, "--") &&
           (statement->at + 2 == statement->end || (guchar)statement->at[2] <= ' ');
}

/* The server runs what is inside a comment that starts with ! and a version. */
static void skip_blanks(struct sql_statement *statement)
{
    while (statement->at < statement->end) {
        if (g_ascii_isspace(*statement->at)) {
            statement->at++;
        } else if (comes_next(statement, "/*!") || comes_next(statement, "/*M!")) {
            skip_past(statement, "!");
            while (statement->at < statement->end && g_ascii_isdigit(*statement->at))
                statement->at++;
        } else if (comes_next(statement, "*/")) {
            statement->at += 2;
        } else if (comes_next(statement, "/*")) {
            statement->at += 2;
            skip_past(statement, "*/");
        } else if (comes_next(statement, "#") || is_at_dash_comment(statement)) {
            skip_past(statement, "\n");
        } else {
            return;
        }
    }
}

static bool is_word_character(char character)
{
    return g_ascii_isalnum(character) || character == '_' || character == '$' || (character & 0x80);
}

static bool skip_quoted(struct sql_statement *statement)
{
    char quote = *statement->at++;
    while (statement->at < statement->end) {
        char character = *statement->at++;
        bool has_more = statement->at < statement->end;
        if (has_more && (character == quote ? *statement->at == quote : character == '\\' && quote != '`'))
            statement->at++;
        else if (character == quote)
            return true;
    }
    return false;
}

void sql_advance(struct sql_statement *statement)
{
    skip_blanks(statement);
    const char *start = statement->at;
    statement->kind = TOKEN_OTHER;
    if (start == statement->end) {
        statement->kind = TOKEN_END;
    } else if (is_word_character(*start)) {
        statement->kind = TOKEN_WORD;
        while (statement->at < statement->end && is_word_character(*statement->at))
            statement->at++;
    } else if (*start != '`' && *start != '"' && *start != '\'') {
        statement->at++;
    } else if (skip_quoted(statement) && *start != '\'') {
        statement->kind = TOKEN_QUOTED_NAME;
    }
    statement->token = (struct text){start, (size_t)(statement->at - start)};
}

bool sql_is_at(const struct sql_statement *statement, const char *token)
{
    return name_equal(statement->token, text_from(token));
}

bool sql_is_at_any(const struct sql_statement *statement, const char *const *tokens)
{
    while (*tokens && !sql_is_at(statement, *tokens))
        tokens++;
    return *tokens;
}

bool sql_accept(struct sql_statement *statement, const char *token)
{
    if (!sql_is_at(statement, token))
        return false;
    sql_advance(statement);
    return true;
}

const char *sql_skip_term(struct sql_statement *statement)
{
    const char *end;
    size_t depth = 0;
    do {
        depth += sql_is_at(statement, "(");
        depth -= depth > 0 && sql_is_at(statement, ")");
        end = statement->at;
        sql_advance(statement);
    } while (depth > 0 && statement->kind != TOKEN_END);
    return end;
}

struct text sql_unquote(struct text quoted, struct arena *arena)
{
    char *name = arena_allocate(arena, quoted.size);
    size_t size = 0;
    for (size_t i = 1; i + 1 < quoted.size; i += quoted.data[i] == quoted.data[0] ? 2 : 1)
        name[size++] = quoted.data[i];
    return (struct text){name, size};
}

bool sql_read_name(struct sql_statement *statement, struct text *name)
{
    if (statement->kind != TOKEN_WORD && statement->kind != TOKEN_QUOTED_NAME)
        return false;
    *name =
        statement->kind == TOKEN_WORD ? statement->token : sql_unquote(statement->token, statement->arena);
    sql_advance(statement);
    return name->size > 0;
}

void sql_begin(struct sql_statement *statement, struct text sql)
{
    statement->at = sql.data;
    statement->end = sql.data + sql.size;
    sql_advance(statement);
    if (sql_accept(statement, "SET") && sql_accept(statement, "STATEMENT")) {
        while (statement->kind != TOKEN_END && !sql_accept(statement, "FOR"))
            sql_skip_term(statement);
    }
}
