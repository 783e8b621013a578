#include "common/mysql/definition.h"

#define QUOTED "`(?:[^`]|``)++`"
#define JSON_COLUMN "^  (" QUOTED ") longtext [^`]*CHECK \\(json_valid\\(\\1\\)\\),?$"

/* Compiling costs far more than matching, so each is compiled once, at its first use. */
static const GRegex *compile(GRegex **kept, const char *pattern)
{
    if (g_once_init_enter(kept))
        g_once_init_leave(kept, g_regex_new(pattern, G_REGEX_RAW, 0, NULL));
    return *kept;
}

/* A captured name without its quotes; "" if that group didn't match. */
static const char *fetch_name(const GMatchInfo *match, int group, struct arena *arena)
{
    g_autofree char *quoted = g_match_info_fetch(match, group);
    if (!quoted || *quoted != '`')
        return arena_format(arena, "%s", quoted ? quoted : "");
    g_autoptr(GString) name = g_string_new_len(quoted + 1, (gssize)strlen(quoted) - 2);
    g_string_replace(name, "``", "`", 0);
    return arena_copy(arena, sql_text(name)).data;
}

static struct string_list split_names(const char *list, struct arena *arena)
{
    static GRegex *kept;
    const GRegex *name = compile(&kept, QUOTED);
    g_autoptr(GMatchInfo) match = NULL;
    struct string_list names = {ARENA_NEW(arena, const char *, strlen(list) / 3 + 1), 0};
    for (g_regex_match(name, list, 0, &match); g_match_info_matches(match); g_match_info_next(match, NULL))
        names.items[names.count++] = fetch_name(match, 0, arena);
    return names;
}

static void add_foreign_key(const GMatchInfo *match, struct mysql_table *table, struct arena *arena)
{
    g_autofree char *columns = g_match_info_fetch(match, 2);
    g_autofree char *parent_columns = g_match_info_fetch(match, 5);
    g_autofree char *actions = g_match_info_fetch(match, 6);
    const char *database = fetch_name(match, 3, arena);
    table->foreign_keys[table->foreign_key_count++] = (struct mysql_foreign_key){
        .name = fetch_name(match, 1, arena),
        .columns = split_names(columns, arena),
        .parent_columns = split_names(parent_columns, arena),
        .parent_database = *database ? database : table->database,
        .parent_table = fetch_name(match, 4, arena),
        .acts_on_delete = strstr(actions, "ON DELETE CASCADE") || strstr(actions, "ON DELETE SET"),
        .acts_on_update = strstr(actions, "ON UPDATE CASCADE") || strstr(actions, "ON UPDATE SET"),
        .nulls_on_delete = strstr(actions, "ON DELETE SET NULL"),
        .nulls_on_update = strstr(actions, "ON UPDATE SET NULL"),
    };
}

/* Adds the part of a line that may be an expression. Taking too much, such as a comment, only costs speed. */
static void collect_expression(const char *line, const GRegex *plain, GString *expressions)
{
    g_autofree char *rest = g_regex_replace_literal(plain, line, -1, 0, "", 0, NULL);
    g_autofree char *folded = g_ascii_strdown(rest ? rest : line, -1);
    g_string_append(expressions, folded);
}

static void mark_json_column(const char *line, const GRegex *json, struct mysql_table *table,
                             struct arena *arena)
{
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(json, line, 0, &match))
        return;
    const struct mysql_column *column = mysql_table_find_column(table, fetch_name(match, 1, arena));
    if (column)
        table->columns[column - table->columns].type = "json";
}

static void mark_columns(struct mysql_table *table, const char *expressions)
{
    g_autoptr(GString) quoted = g_string_new(NULL);
    for (size_t i = 0; i < table->column_count; i++) {
        sql_append_name(g_string_truncate(quoted, 0), table->columns[i].name);
        table->columns[i].is_in_expression = strstr(expressions, g_string_ascii_down(quoted)->str) != NULL;
    }
}

void mysql_definition_parse(const char *create_table, struct mysql_table *table, struct arena *arena)
{
    static GRegex *kept[4];
    const GRegex *foreign_key = compile(&kept[0], "^  CONSTRAINT (" QUOTED ") FOREIGN KEY \\(((?:" QUOTED
                                                  "|[, ])+)\\) REFERENCES (?:(" QUOTED ")\\.)?(" QUOTED
                                                  ") \\(((?:" QUOTED "|[, ])+)\\)(.*)");
    /* What names columns without computing from them: an index of whole columns or prefixes, the check that
     * stands for MariaDB's JSON type, and the name of whatever a line defines. */
    const GRegex *plain =
        compile(&kept[1], "^  [A-Z ]*KEY (?:" QUOTED " )?\\((?:" QUOTED
                          "(?:\\(\\d+\\))?(?: DESC)?,?)+\\).*|" JSON_COLUMN "|^[A-Z ]+" QUOTED);
    const GRegex *json = compile(&kept[2], JSON_COLUMN);
    const GRegex *period = compile(&kept[3], "^  PERIOD FOR SYSTEM_TIME \\(" QUOTED ", (" QUOTED ")\\)");
    g_auto(GStrv) lines = g_strsplit(create_table, "\n", 0);
    g_autoptr(GString) expressions = g_string_new(NULL);
    table->foreign_keys = ARENA_NEW(arena, struct mysql_foreign_key, g_strv_length(lines));
    table->foreign_key_count = 0;
    for (char **line = lines; *line; line++) {
        g_autoptr(GMatchInfo) match = NULL;
        g_autoptr(GMatchInfo) period_match = NULL;
        if (g_regex_match(period, *line, 0, &period_match))
            table->row_end = fetch_name(period_match, 1, arena);
        if (**line == ')' && !table->row_end && strstr(*line, " WITH SYSTEM VERSIONING"))
            table->row_end = "row_end";
        if (g_regex_match(foreign_key, *line, 0, &match))
            add_foreign_key(match, table, arena);
        else if (table->column_count > 0)
            collect_expression(*line, plain, expressions);
        mark_json_column(*line, json, table, arena);
    }
    mark_columns(table, expressions->str);
}

/* In a grant on a whole database, % and _ are wildcards unless a backslash precedes them. */
static bool database_matches(const char *pattern, const char *database)
{
    g_autoptr(GString) glob = g_string_new(NULL);
    for (; *pattern; pattern++) {
        if (*pattern == '\\') {
            pattern += strspn(pattern, "\\") - 1;
            if (pattern[1])
                g_string_append_c(glob, *++pattern);
        } else {
            g_string_append_c(glob, *pattern == '%' ? '*' : *pattern == '_' ? '?' : *pattern);
        }
    }
    return g_pattern_match_simple(glob->str, database);
}

static bool line_covers(const GMatchInfo *match, const char *privilege, const char *database,
                        const char *table)
{
    AUTO_ARENA(arena);
    const char *privileges = arena_format(&arena, ", %s,", fetch_name(match, 2, &arena));
    const char *on_database = fetch_name(match, 3, &arena), *on_table = fetch_name(match, 4, &arena);
    return (strstr(privileges, arena_format(&arena, ", %s,", privilege)) ||
            strstr(privileges, ", ALL PRIVILEGES,")) &&
           (strcmp(on_table, "*") == 0 ? database_matches(on_database, database)
                                       : strcmp(on_database, database) == 0 && strcmp(on_table, table) == 0);
}

bool mysql_grants_allow(struct string_list grants, const char *privilege, const char *database,
                        const char *table)
{
    static GRegex *kept;
    const GRegex *grant =
        compile(&kept, "^(GRANT|REVOKE) (.+?) ON (\\*|" QUOTED ")\\.(\\*|" QUOTED ") (?:TO|FROM) ");
    bool granted = false;
    for (size_t i = 0; i < grants.count; i++) {
        g_autoptr(GMatchInfo) match = NULL;
        if (!g_regex_match(grant, grants.items[i], 0, &match) ||
            !line_covers(match, privilege, database, table))
            continue;
        if (g_str_has_prefix(grants.items[i], "REVOKE"))
            return false;
        granted = true;
    }
    return granted;
}
