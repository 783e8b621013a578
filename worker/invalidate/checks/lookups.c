#include "worker/invalidate/checks/lookups.h"

#include "worker/invalidate/checks/lookup_path.h"

static void check_stars(const struct rule *rule, const struct key_template *template, const char *advice,
                        struct findings *findings)
{
    for (size_t i = template->part_count; i-- > 0;) {
        const struct template_part *part = &template->parts[i];
        if (part->kind != PART_LITERAL || !memchr(part->text.data, '*', part->text.size))
            continue;
        bool is_last = g_str_has_suffix(template->source, "*");
        findings_add(findings, is_last ? FINDING_WARNING : FINDING_NOTE, is_last ? advice : NULL,
                     "rule %s: the * in \"%s\" is no wildcard, and matches only a *", rule->name,
                     template->source);
        return;
    }
}

void lookups_check_rule(const struct rule *rule, struct findings *findings)
{
    static const char *const advice[] = {
        [TARGET_KEY] = "move it to `prefixes`, without the *",
        [TARGET_TAG] = "give those entries one tag that they share",
        [TARGET_HASH_FIELD] = "delete whole hashes, with `keys` or `prefixes`",
    };
    for (const struct rule_target *target = rule->targets; target < rule->targets + rule->target_count;
         target++) {
        const char *remedy = target->kind == TARGET_PREFIX ? NULL : advice[target->kind];
        check_stars(rule, &target->key, remedy, findings);
        check_stars(rule, &target->field, remedy, findings);
    }
    if (rule->lookup_text && rule->lookup.sql.columns && rule->lookup.batched_part == LOOKUP_UNBATCHED)
        findings_note(findings,
                      "rule %s: its lookup can't be batched, so a backlog takes a statement for each value; "
                      "one with plain columns and `WHERE column = {placeholder}` can",
                      rule->name);
}

void lookups_check_server(const struct lookup_check *check, bool is_source)
{
    bool has_lookups = false;
    for (size_t i = 0; i < check->settings->rules.count; i++)
        has_lookups |= rules_at(check->settings, i)->lookup_text != NULL;
    if (has_lookups && !is_source && mysql_connection_server(check->connection)->is_read_only)
        findings_warn(check->findings, "point mysql.url at the primary",
                      "mysql.url leads to a read-only server; while it lags, lookups miss rows, and their "
                      "keys stay stale");
}

/* One of two values that fit the type, and that few rows are likely to have. */
static struct text invent_value(const struct column_type *type, bool is_second)
{
    static const char *const values[][2] = {
        [COLUMN_BIT] = {"1", "0"},
        [COLUMN_YEAR] = {"2001", "2002"},
        [COLUMN_DATE] = {"2001-02-03", "2001-02-04"},
        [COLUMN_DATETIME] = {"2001-02-03 04:05:06", "2001-02-04 04:05:06"},
        [COLUMN_TIMESTAMP] = {"2001-02-03 04:05:06", "2001-02-04 04:05:06"},
        [COLUMN_TIME] = {"04:05:06", "04:05:07"},
    };
    if (type->label_count > 0)
        return type->labels[is_second ? type->label_count - 1 : 0];
    if (type->kind < G_N_ELEMENTS(values) && values[type->kind][0])
        return text_from(values[type->kind][is_second]);
    return is_second ? TEXT("127") : TEXT("126");
}

/* A real row's values are better: a plan ends at a unique key that finds no row, and a filter may refuse an
 * invented value. Returns false if the table lacks a column, which is reported elsewhere. */
static bool choose_values(const struct lookup_check *check, const struct rule *rule,
                          const struct mysql_table *table, struct column_type *types, struct text *values,
                          struct arena *arena)
{
    struct error ignored;
    for (size_t i = 0; i < rule->columns.count; i++) {
        if (!(rule->lookup.sql.columns >> i & 1))
            continue;
        const struct mysql_column *column =
            mysql_table_find_column(table, arena_copy(arena, rule->columns.items[i].name).data);
        if (!column || !column_type_parse(text_from(column->declared_type), &types[i], arena, &ignored))
            return false;
        struct mysql_result rows;
        bool has_row =
            types[i].kind != COLUMN_BIT &&
            mysql_connection_query(check->connection, &rows, arena, &ignored, "SELECT %n FROM %n.%n LIMIT 1",
                                   column->name, table->database, table->name) &&
            rows.row_count > 0 && rows.cells->data;
        values[i] = has_row ? *rows.cells : invent_value(&types[i], false);
    }
    return true;
}

/* A batch gets two invented values: a real one may have most of the rows, which makes a scan the best plan.
 */
static bool write_statement(const struct lookup_check *check, const struct lookup_path *path,
                            const struct mysql_table *table, struct text *values,
                            struct lookup_statement *statement, struct arena *arena, struct error *error)
{
    const struct lookup_query *query = &path->rule->lookup;
    const struct template_part *batched =
        query->batched_part == LOOKUP_UNBATCHED ? NULL : &query->sql.parts[query->batched_part];
    const struct template_input input = {.values = values,
                                         .database = text_from(table->database),
                                         .table = text_from(table->name),
                                         .scratch = arena};
    struct text *literals = ARENA_NEW(arena, struct text, 2);
    *statement = (struct lookup_statement){.values = literals, .most_rows = 10000, .wants_plan = true};
    for (; statement->count < 2; statement->count++) {
        if (batched && batched->kind == PART_COLUMN && batched->filter_count == 0)
            values[batched->column] = invent_value(&path->types[batched->column], statement->count > 0);
        struct effect effect = {0};
        if (!lookup_describe(path->rule, &input, path->types, &effect, arena, error))
            return false;
        if (!effect.key.data)
            return error_set(error, "a trial value gives NULL");
        literals[statement->count] = effect.key;
        lookup_read_terms(effect.field, check->settings, &statement->terms);
    }
    return true;
}

/* Returns false if the lookup itself would fail. `plan` stays empty if MySQL gives none. */
static bool read_plan(const struct lookup_check *check, const struct lookup_path *path,
                      const struct mysql_table *table, struct text *values, struct mysql_result *plan,
                      struct arena *arena)
{
    enum { VIEW_NO_EXPLAIN = 1345, HYPERGRAPH_NOT_SUPPORTED = 3999 };
    struct lookup_statement statement;
    struct error error;
    bool is_written = write_statement(check, path, table, values, &statement, arena, &error);
    if (is_written && lookup_reader_read(check->reader, &statement, 1, arena, &error)) {
        *plan = statement.rows;
        return true;
    }
    const struct mysql_connection *connection = lookup_reader_connection(check->reader);
    unsigned code = mysql_connection_error_code(connection);
    if (!is_written || code == VIEW_NO_EXPLAIN || code == HYPERGRAPH_NOT_SUPPORTED) {
        findings_note(check->findings, "rule %s: can't tell whether an index serves its lookup: %s",
                      path->rule->name, error.message);
        return true;
    }
    findings_fault(check->findings,
                   mysql_connection_failure(connection) == MYSQL_FAILURE_ACCESS
                       ? "check the tables' names, and grant SELECT on them, as `cachewarden setup-sql` does"
                       : "correct `lookup`",
                   "rule %s: its lookup fails for %s.%s: %s", path->rule->name, table->database, table->name,
                   error.message);
    return false;
}

static void open_view(const struct lookup_check *check, struct lookup_path *path,
                      const struct mysql_table *view, struct arena *arena)
{
    struct mysql_result rows;
    struct error refusal;
    if (mysql_connection_query(check->connection, &rows, arena, &refusal, "SHOW CREATE VIEW %n.%n",
                               view->database, view->name))
        select_names_add(&path->names, mysql_result_text(&rows, 0, 1), view->database, arena);
    else
        findings_note(check->findings,
                      "rule %s: can't tell whether the tables behind the view %s.%s have rules; that takes "
                      "the grant SHOW VIEW",
                      path->rule->name, view->database, view->name);
}

/* A view adds its own tables to the end of the list. */
static bool read_tables(const struct lookup_check *check, struct lookup_path *path, struct arena *arena,
                        struct error *error)
{
    enum { MOST_TABLES = 500 };
    for (unsigned i = 0; i < MIN(path->names.tables->len, MOST_TABLES); i++) {
        const struct named_table named = g_array_index(path->names.tables, struct named_table, i);
        struct mysql_table table;
        bool is_read =
            mysql_catalog_read_table(check->connection, named.database, named.name, &table, arena, error);
        /* A grant on some columns is enough for the lookup, though not for the table's definition. */
        if (!is_read && mysql_connection_failure(check->connection) != MYSQL_FAILURE_ACCESS)
            return false;
        if (table.column_count == 0) {
            findings_note(check->findings,
                          "rule %s: can't examine %s.%s, which its lookup reads; that takes SELECT",
                          path->rule->name, named.database, named.name);
        } else if (!*table.engine) {
            open_view(check, path, &table, arena);
            table.column_count = 0;
        }
        g_array_append_val(path->tables, table);
    }
    return true;
}

bool lookups_check_table(const struct lookup_check *check, const struct rule *rule,
                         const struct mysql_table *table, struct error *error)
{
    if (!rule->lookup_text)
        return true;
    AUTO_ARENA(arena);
    struct column_type *types = ARENA_NEW(&arena, struct column_type, TEMPLATE_MOST_COLUMNS);
    struct text values[TEMPLATE_MOST_COLUMNS] = {0};
    g_autoptr(GArray) tables = g_array_new(FALSE, FALSE, sizeof(struct mysql_table));
    struct lookup_path path = {rule, types, select_names_new(&arena), tables};
    struct mysql_result plan = {0};
    if (!choose_values(check, rule, table, types, values, &arena) ||
        !read_plan(check, &path, table, values, &plan, &arena))
        return true;
    select_names_add(&path.names, rule->lookup.outline, table->database, &arena);
    if (!read_tables(check, &path, &arena, error))
        return false;
    lookup_path_check_plan(&path, &plan, check->findings);
    lookup_path_check_rules(&path, check->settings, check->findings);
    return true;
}
