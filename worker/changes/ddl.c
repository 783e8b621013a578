#include "worker/changes/ddl.h"

#include "common/sql/name.h"
#include "worker/changes/names.h"

enum token_kind { TOKEN_END, TOKEN_WORD, TOKEN_QUOTED_NAME, TOKEN_OTHER };

struct ddl_statement {
    const char *at, *end;
    enum token_kind kind;
    struct text token; /* a quoted one keeps its quotes */
    struct text default_database;
    GArray *changes;
    struct arena *arena;
};

static bool comes_next(const struct ddl_statement *statement, const char *expected)
{
    return text_starts_with((struct text){statement->at, (size_t)(statement->end - statement->at)},
                            text_from(expected));
}

static void skip_past(struct ddl_statement *statement, const char *closing)
{
    const char *found =
        memmem(statement->at, (size_t)(statement->end - statement->at), closing, strlen(closing));
    statement->at = found ? found + strlen(closing) : statement->end;
}

/* Without a blank after them, two dashes are two minus signs. */
static bool is_at_dash_comment(const struct ddl_statement *statement)
{
    return comes_next(statement, "--") &&
           (statement->at + 2 == statement->end || (guchar)statement->at[2] <= ' ');
}

/* The server runs what is inside a comment that starts with ! and a version. */
static void skip_blanks(struct ddl_statement *statement)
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

static bool skip_quoted(struct ddl_statement *statement)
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

static void advance(struct ddl_statement *statement)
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

static bool is_at(const struct ddl_statement *statement, const char *token)
{
    return name_equal(statement->token, text_from(token));
}

static bool is_at_any(const struct ddl_statement *statement, const char *const *tokens)
{
    while (*tokens && !is_at(statement, *tokens))
        tokens++;
    return *tokens;
}

#define IS_AT_ANY(statement, ...) is_at_any(statement, (const char *const[]){__VA_ARGS__, NULL})

static bool accept(struct ddl_statement *statement, const char *token)
{
    if (!is_at(statement, token))
        return false;
    advance(statement);
    return true;
}

/* Passes a token, or all that is in brackets, and returns where that ends. */
static const char *skip_term(struct ddl_statement *statement)
{
    const char *end;
    size_t depth = 0;
    do {
        depth += is_at(statement, "(");
        depth -= depth > 0 && is_at(statement, ")");
        end = statement->at;
        advance(statement);
    } while (depth > 0 && statement->kind != TOKEN_END);
    return end;
}

static bool is_at_end_of_item(const struct ddl_statement *statement)
{
    return statement->kind == TOKEN_END || IS_AT_ANY(statement, ",", ")");
}

static void skip_if_exists(struct ddl_statement *statement)
{
    if (accept(statement, "IF")) {
        accept(statement, "NOT");
        accept(statement, "EXISTS");
    }
}

static struct text unquote(struct text quoted, struct arena *arena)
{
    char *name = arena_allocate(arena, quoted.size);
    size_t size = 0;
    for (size_t i = 1; i + 1 < quoted.size; i += quoted.data[i] == quoted.data[0] ? 2 : 1)
        name[size++] = quoted.data[i];
    return (struct text){name, size};
}

static bool read_name(struct ddl_statement *statement, struct text *name)
{
    if (statement->kind != TOKEN_WORD && statement->kind != TOKEN_QUOTED_NAME)
        return false;
    *name = statement->kind == TOKEN_WORD ? statement->token : unquote(statement->token, statement->arena);
    advance(statement);
    return name->size > 0;
}

static bool read_table(struct ddl_statement *statement, struct table_change *table)
{
    *table = (struct table_change){.database = statement->default_database};
    if (!read_name(statement, &table->table))
        return false;
    if (!accept(statement, "."))
        return true;
    table->database = table->table;
    return read_name(statement, &table->table);
}

static bool note(struct ddl_statement *statement, struct table_change table, enum table_change_kind kind)
{
    struct table_change change = {.kind = kind, .database = table.database, .table = table.table};
    g_array_append_val(statement->changes, change);
    return true;
}

static bool note_next_table(struct ddl_statement *statement, enum table_change_kind kind)
{
    struct table_change table;
    return read_table(statement, &table) && note(statement, table, kind);
}

static bool note_table_list(struct ddl_statement *statement, enum table_change_kind kind)
{
    do {
        if (!note_next_table(statement, kind))
            return false;
    } while (accept(statement, ","));
    return true;
}

/* An online schema change renames the table away and its copy into place, and the rows stay the same. */
static bool note_rename(struct ddl_statement *statement, struct table_change from)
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

static bool read_rename(struct ddl_statement *statement)
{
    if (!accept(statement, "TABLE") && !accept(statement, "TABLES"))
        return false;
    skip_if_exists(statement);
    do {
        struct table_change from;
        if (!read_table(statement, &from))
            return false;
        while (statement->kind == TOKEN_WORD && !accept(statement, "TO"))
            advance(statement); /* MariaDB's WAIT n and NOWAIT */
        if (!note_rename(statement, from))
            return false;
    } while (accept(statement, ","));
    return true;
}

static bool read_drop(struct ddl_statement *statement)
{
    if (accept(statement, "TEMPORARY"))
        return true;
    bool is_database = accept(statement, "DATABASE") || accept(statement, "SCHEMA");
    if (!is_database && !accept(statement, "TABLE") && !accept(statement, "TABLES"))
        return false;
    skip_if_exists(statement);
    struct table_change everything = {.table = TEXT("")};
    if (is_database)
        return read_name(statement, &everything.database) && note(statement, everything, TABLE_REPLACED);
    return note_table_list(statement, TABLE_REPLACED);
}

/* A collation's name starts with that of its character set. */
static void read_character_set(struct ddl_statement *statement, struct column_definition *definition)
{
    struct text name = statement->token;
    if (statement->kind != TOKEN_WORD && name.size > 2)
        name = unquote(name, statement->arena);
    const char *underscore = memchr(name.data, '_', name.size);
    definition->character_set =
        (struct text){name.data, underscore ? (size_t)(underscore - name.data) : name.size};
    definition->inherits_character_set = false;
    advance(statement);
}

/* Reads from a column's name to the end of its definition. */
static void read_column(struct ddl_statement *statement, struct table_change *table, bool is_added)
{
    struct column_change *column = ARENA_NEW(statement->arena, struct column_change, 1);
    if (!read_name(statement, &column->name))
        return;
    struct column_definition *definition = &column->definition;
    const char *start = statement->token.data, *end = start;
    while (!is_at_end_of_item(statement) &&
           (end == start || IS_AT_ANY(statement, "(", "UNSIGNED", "SIGNED", "ZEROFILL", "PRECISION")))
        end = skip_term(statement);
    *definition =
        (struct column_definition){.type = {start, (size_t)(end - start)}, .inherits_character_set = true};
    while (!is_at_end_of_item(statement)) {
        definition->is_generated |= is_at(statement, "AS");
        definition->is_auto_increment |= IS_AT_ANY(statement, "AUTO_INCREMENT", "SERIAL");
        definition->is_required |= IS_AT_ANY(statement, "PRIMARY", "KEY", "AUTO_INCREMENT");
        table->adds_unique_key |= IS_AT_ANY(statement, "PRIMARY", "KEY", "UNIQUE");
        if (accept(statement, "NOT"))
            definition->is_required |= is_at(statement, "NULL");
        else if (accept(statement, "SET") || accept(statement, "CHARSET") || accept(statement, "COLLATE") ||
                 IS_AT_ANY(statement, "ASCII", "UNICODE", "BYTE"))
            read_character_set(statement, definition);
        else if (accept(statement, "REFERENCES")) /* what follows has SET NULL and the like */
            break;
        else
            skip_term(statement);
    }
    column->is_added = is_added;
    column->next = table->columns;
    table->columns = column;
}

/* What ADD and DROP can name besides a column. */
static bool is_at_other_than_column(struct ddl_statement *statement)
{
    struct ddl_statement next = *statement;
    advance(&next);
    return IS_AT_ANY(statement, "INDEX", "KEY", "PRIMARY", "UNIQUE", "FOREIGN", "FULLTEXT", "SPATIAL",
                     "CHECK", "CONSTRAINT", "PARTITION") ||
           (is_at(statement, "PERIOD") && IS_AT_ANY(&next, "FOR", "IF")) ||
           (is_at(statement, "SYSTEM") && is_at(&next, "VERSIONING"));
}

static void read_added_item(struct ddl_statement *statement, struct table_change *table)
{
    if (!is_at_other_than_column(statement))
        read_column(statement, table, true);
    while (!is_at_end_of_item(statement)) {
        table->adds_unique_key |= IS_AT_ANY(statement, "PRIMARY", "UNIQUE");
        skip_term(statement);
    }
}

static bool read_added_items(struct ddl_statement *statement, struct table_change *table)
{
    if (!accept(statement, "("))
        return false;
    do
        read_added_item(statement, table);
    while (accept(statement, ","));
    return true;
}

/* With IF NOT EXISTS, the definitions may not be the ones in force. */
static bool read_create(struct ddl_statement *statement)
{
    bool replaces = accept(statement, "OR") && accept(statement, "REPLACE");
    if (!accept(statement, "TABLE"))
        return false;
    bool is_conditional = is_at(statement, "IF");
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
static void read_column_clause(struct ddl_statement *statement, struct table_change *table)
{
    bool is_add = is_at(statement, "ADD"), is_change = is_at(statement, "CHANGE");
    if (!is_add && !is_change && !is_at(statement, "MODIFY"))
        return;
    advance(statement);
    accept(statement, "COLUMN");
    bool is_conditional = is_at(statement, "IF");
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
        read_name(statement, &old_name);
    read_column(statement, table, false);
    if (table->columns == before || (is_change && !text_equal(old_name, table->columns->name)))
        table->kind = TABLE_REWRITTEN;
}

/* Reads what is at hand if it moves rows or drops values, and otherwise passes over at least one token. */
static void read_alter_words(struct ddl_statement *statement, struct table_change *table)
{
    bool rewrites = false;
    if (accept(statement, ",")) {
        read_column_clause(statement, table);
    } else if (accept(statement, "RENAME")) {
        rewrites = is_at(statement, "COLUMN");
        if (!IS_AT_ANY(statement, "COLUMN", "INDEX", "KEY")) {
            if (!accept(statement, "TO"))
                accept(statement, "AS");
            note_rename(statement, *table);
        }
    } else if (IS_AT_ANY(statement, "DROP", "TRUNCATE", "EXCHANGE", "DISCARD", "IMPORT", "CONVERT",
                         "REPAIR")) {
        bool is_drop = is_at(statement, "DROP");
        bool keeps_rows = IS_AT_ANY(statement, "DISCARD", "IMPORT", "REPAIR");
        advance(statement);
        if (is_at(statement, "PARTITION") && !keeps_rows)
            note(statement, *table, TABLE_REPLACED);
        rewrites = is_drop ? !is_at_other_than_column(statement) && !is_at(statement, "DEFAULT")
                           : IS_AT_ANY(statement, "TO", "TABLESPACE") ||
                                 (keeps_rows && is_at(statement, "PARTITION"));
    } else if (accept(statement, "TABLE")) { /* the other side of an exchange or conversion */
        note(statement, *table, TABLE_REPLACED);
        note_next_table(statement, TABLE_REPLACED);
    } else if (accept(statement, "ENGINE")) {
        accept(statement, "=");
        rewrites = is_at(statement, "BLACKHOLE");
    } else {
        table->sets_character_set |= IS_AT_ANY(statement, "CHARACTER", "CHAR", "CHARSET", "COLLATE");
        skip_term(statement);
    }
    if (rewrites)
        table->kind = TABLE_REWRITTEN;
}

static bool read_alter(struct ddl_statement *statement)
{
    accept(statement, "ONLINE");
    bool drops_duplicates = accept(statement, "IGNORE");
    if (!accept(statement, "TABLE"))
        return false;
    skip_if_exists(statement);
    struct table_change table;
    if (!read_table(statement, &table))
        return false;
    table.kind = drops_duplicates ? TABLE_REWRITTEN : TABLE_REDEFINED;
    unsigned first = statement->changes->len;
    if (!accept(statement, "NOWAIT") && accept(statement, "WAIT"))
        advance(statement);
    read_column_clause(statement, &table);
    while (statement->kind != TOKEN_END)
        read_alter_words(statement, &table);
    g_array_insert_val(statement->changes, first, table);
    return true;
}

/* A repair drops the rows that it can't read. */
static bool read_repair(struct ddl_statement *statement)
{
    while (statement->kind == TOKEN_WORD && !accept(statement, "TABLE") && !accept(statement, "TABLES"))
        advance(statement);
    return note_table_list(statement, TABLE_REWRITTEN);
}

bool ddl_find_changes(struct text sql, struct text database, GArray *changes, struct arena *arena)
{
    struct ddl_statement statement = {.at = sql.data,
                                      .end = sql.data + sql.size,
                                      .default_database = database,
                                      .changes = changes,
                                      .arena = arena};
    advance(&statement);
    if (accept(&statement, "SET") && accept(&statement, "STATEMENT")) { /* MariaDB's, before any statement */
        while (statement.kind != TOKEN_END && !accept(&statement, "FOR"))
            skip_term(&statement);
    }
    if (accept(&statement, "REPAIR"))
        return read_repair(&statement);
    if (accept(&statement, "TRUNCATE")) {
        accept(&statement, "TABLE");
        return note_next_table(&statement, TABLE_REPLACED);
    }
    if (accept(&statement, "DROP"))
        return read_drop(&statement);
    if (accept(&statement, "RENAME"))
        return read_rename(&statement);
    if (accept(&statement, "CREATE"))
        return read_create(&statement);
    return accept(&statement, "ALTER") && read_alter(&statement);
}
