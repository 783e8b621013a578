/* Splits a statement into tokens, without its comments. Words match in any letter case. */
#pragma once

#include <glib.h>

#include "common/arena.h"

enum token_kind { TOKEN_END, TOKEN_WORD, TOKEN_QUOTED_NAME, TOKEN_OTHER };

struct sql_statement {
    const char *at, *end;
    enum token_kind kind;
    struct text token;   /* a quoted one keeps its quotes */
    struct arena *arena; /* for names that had quotes */

    /* For the reader's own use. */
    struct text default_database;
    GArray *changes;
};

/* Goes to the first token. It passes MariaDB's SET STATEMENT ... FOR, which can stand before any statement.
 */
void sql_begin(struct sql_statement *statement, struct text sql);
void sql_advance(struct sql_statement *statement);

bool sql_is_at(const struct sql_statement *statement, const char *token);
bool sql_is_at_any(const struct sql_statement *statement, const char *const *tokens);
#define SQL_IS_AT_ANY(statement, ...) sql_is_at_any(statement, (const char *const[]){__VA_ARGS__, NULL})

/* Passes the token if it is that one. */
bool sql_accept(struct sql_statement *statement, const char *token);
/* Passes a token, or all that is in brackets, and returns where that ends. */
const char *sql_skip_term(struct sql_statement *statement);
/* Passes the token if it can be a name. */
bool sql_read_name(struct sql_statement *statement, struct text *name);
struct text sql_unquote(struct text quoted, struct arena *arena);
