#include "worker/invalidate/rules/check.h"

#include "common/config/value.h"
#include "common/mysql/catalog.h"
#include "worker/invalidate/formats/names.h"
#include "worker/invalidate/rules/sweep.h"

struct examination {
    struct mysql_connection *connection;
    struct findings *findings;
    struct arena arena;
    struct error error;
    bool logs_cascades;
};

static void check_sweeps(const struct rule *rule, struct examination *examination)
{
    struct swept_table table = {.database = TEXT("database"), .table = TEXT("table")};
    for (size_t i = 0; rule->on_truncate != ON_TRUNCATE_REPORT && i < rule->target_count; i++) {
        struct effect effect;
        const struct target *target = &rule->targets[i];
        if (target->key.columns &&
            !sweep_describe_target(rule, target, &table, &effect, &examination->arena, &examination->error))
            findings_warn(examination->findings, "start it with some, or set `on_truncate: report`",
                          "rule %s: \"%s\" starts with no literal text, so a TRUNCATE cannot sweep its keys",
                          rule->name, target->key.source);
    }
}

static void check_types_are_given(const struct rule *rule, struct findings *findings)
{
    for (size_t i = 0; i < rule->columns.count; i++) {
        struct text name = rule->columns.items[i].name;
        if (!table_types_find(&rule->configured_types, name)) {
            findings_warn(
                findings, "configure `mysql`, or give the types under the rule's `columns`",
                "rule %s: the type of %.*s is not given, and Maxwell and schemaless Debezium send none; only "
                "integers and text are safe without one",
                rule->name, TEXT_FORMAT(name));
            return;
        }
    }
}

static const char *find_variable(const struct mysql_result *variables, const char *name)
{
    for (size_t row = 0; row < variables->row_count; row++) {
        if (g_ascii_strcasecmp(mysql_result_string(variables, row, 0), name) == 0)
            return mysql_result_string(variables, row, 1);
    }
    return NULL;
}

static bool check_binlog(struct examination *examination)
{
    static const struct {
        const char *name, *wanted, *consequence;
    } needs[] = {
        {"log_bin", "ON", "no change is recorded"},
        {"binlog_format", "ROW", "changes are logged as SQL, which names no rows"},
        {"binlog_row_image", "FULL", "events lack columns and old values"},
        {"binlog_row_value_options", "",
         "updates of JSON columns are logged in a form that producers may drop"},
    };
    struct mysql_result variables;
    if (!mysql_connection_query(
            examination->connection, &variables, &examination->arena, &examination->error,
            "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('log_bin', 'binlog_format', "
            "'binlog_row_image', 'binlog_row_value_options', 'innodb_native_foreign_keys')"))
        return false;
    bool is_suitable = true;
    for (size_t i = 0; i < G_N_ELEMENTS(needs); i++) {
        const char *value = find_variable(&variables, needs[i].name);
        if (!value || g_ascii_strcasecmp(value, needs[i].wanted) == 0)
            continue;
        is_suitable = false;
        findings_fault(examination->findings,
                       arena_format(&examination->arena, "set %s=%s on the server", needs[i].name,
                                    *needs[i].wanted ? needs[i].wanted : "''"),
                       "MySQL has %s=%s, so %s", needs[i].name, value, needs[i].consequence);
    }
    if (is_suitable)
        findings_ok(examination->findings, "MySQL's binlog holds whole rows");
    examination->logs_cascades =
        g_strcmp0(find_variable(&variables, "innodb_native_foreign_keys"), "OFF") == 0;
    return true;
}

static const char *nearest_column(const struct mysql_table *table, const char *name, struct arena *arena)
{
    const char **names = ARENA_NEW(arena, const char *, table->column_count + 1);
    for (size_t i = 0; i < table->column_count; i++)
        names[i] = table->columns[i].name;
    const char *nearest = value_nearest(name, names);
    return nearest ? arena_format(arena, "did you mean %s?", nearest) : "correct the rule, or add the column";
}

static const struct mysql_column *require_column(struct examination *examination, const struct rule *rule,
                                                 const struct mysql_table *table, const char *name)
{
    const struct mysql_column *column = mysql_table_find_column(table, name);
    if (!column)
        findings_fault(examination->findings, nearest_column(table, name, &examination->arena),
                       "rule %s: %s.%s has no column %s", rule->name, table->database, table->name, name);
    return column;
}

static bool is_same_type(const struct column_type *configured, const struct column_type *real)
{
    return configured->kind == real->kind && configured->is_unsigned == real->is_unsigned &&
           MAX(configured->padded_to, 0) == MAX(real->padded_to, 0) &&
           (configured->scale == SCALE_UNSTATED || configured->scale == MAX(real->scale, 0));
}

static void check_key_column(struct examination *examination, const struct rule *rule,
                             const struct mysql_table *table, const struct template_column *used)
{
    struct findings *findings = examination->findings;
    const char *name = arena_copy(&examination->arena, used->name).data;
    const struct mysql_column *column = require_column(examination, rule, table, name);
    struct column_type type;
    if (!column ||
        !column_type_parse(text_from(column->declared_type), &type, &examination->arena, &examination->error))
        return;
    const struct column_type *configured = table_types_find(&rule->configured_types, used->name);
    bool is_date = type.kind == COLUMN_DATE || type.kind == COLUMN_DATETIME || type.kind == COLUMN_TIMESTAMP;
    const char *subject = arena_format(&examination->arena, "rule %s: %s.%s.%s is %s", rule->name,
                                       table->database, table->name, name, column->declared_type);
    if (configured && !is_same_type(configured, &type))
        findings_warn(findings, "correct `columns`, or leave the column out of it",
                      "%s, unlike its type under `columns`", subject);
    if (type.kind == COLUMN_SPATIAL)
        findings_fault(findings, "use another column", "%s, which cannot be part of a key", subject);
    else if (used->use == VALUE_USE_DATE && !is_date && type.kind != COLUMN_TEXT)
        findings_fault(findings, "remove the filter", "%s, which the filter date cannot read", subject);
    else if (type.kind == COLUMN_FLOAT || type.kind == COLUMN_DOUBLE || type.kind == COLUMN_JSON)
        findings_warn(findings, "use another column", "%s, which applications print in different ways",
                      subject);
}

static void check_cascades(struct examination *examination, const struct rule *rule,
                           const struct mysql_table *table)
{
    for (size_t i = 0; !examination->logs_cascades && i < table->foreign_key_count; i++) {
        const struct mysql_foreign_key *key = &table->foreign_keys[i];
        if (key->acts_on_delete || key->acts_on_update)
            findings_warn(examination->findings,
                          "change the child rows in the application first, or put their entries under a tag "
                          "that a rule on the parent table invalidates",
                          "rule %s: the foreign key %s cascades from %s.%s to %s.%s, and the binlog omits "
                          "the rows that a cascade changes, so their keys stay",
                          rule->name, key->name, key->parent_database, key->parent_table, table->database,
                          table->name);
    }
}

static size_t count_complaints(const struct findings *findings)
{
    return findings->counts[FINDING_WARNING] + findings->counts[FINDING_FAULT];
}

static bool check_table(struct examination *examination, const struct rule *rule, const char *database,
                        const char *name)
{
    struct mysql_table table;
    if (!mysql_catalog_read_table(examination->connection, database, name, &table, &examination->arena,
                                  &examination->error))
        return false;
    if (table.column_count == 0)
        return true;
    for (size_t i = 0; i < rule->columns.count; i++)
        check_key_column(examination, rule, &table, &rule->columns.items[i]);
    for (size_t i = 0; i < rule->ignored_columns.count; i++)
        require_column(examination, rule, &table, rule->ignored_columns.items[i]);
    check_cascades(examination, rule, &table);
    return true;
}

static bool check_tables(struct examination *examination, const struct rule *rule,
                         const struct mysql_table_names *tables)
{
    /* Shards are alike, and so are their faults. */
    enum { MOST_TABLES_WITH_COMPLAINTS = 3 };
    size_t matched = 0;
    size_t with_complaints = 0;
    for (size_t i = 0; i < tables->count; i++) {
        if (!rule_matches_table(rule, text_from(tables->databases[i]), text_from(tables->names[i])))
            continue;
        matched++;
        size_t complaints = count_complaints(examination->findings);
        if (with_complaints < MOST_TABLES_WITH_COMPLAINTS &&
            !check_table(examination, rule, tables->databases[i], tables->names[i]))
            return false;
        with_complaints += count_complaints(examination->findings) > complaints;
    }
    if (matched == 0)
        findings_fault(examination->findings, "correct `table`, or grant the account SELECT on it",
                       "rule %s: MySQL shows no table %s", rule->name, rule->table_text);
    else if (with_complaints == 0)
        findings_ok(examination->findings, "rule %s fits its %zu table%s", rule->name, matched,
                    matched == 1 ? "" : "s");
    return true;
}

static bool check_server(const struct rule_settings *settings, const struct mysql_settings *mysql,
                         struct examination *examination)
{
    struct mysql_table_names tables;
    examination->connection = mysql_connection_start(mysql, &examination->arena, &examination->error);
    if (!examination->connection || !check_binlog(examination) ||
        !mysql_catalog_list_tables(examination->connection, "*", "*", &tables, &examination->arena,
                                   &examination->error))
        return false;
    for (size_t i = 0; i < settings->rules.count; i++) {
        if (!check_tables(examination, rules_at(settings, i), &tables))
            return false;
    }
    return true;
}

void rules_check(const struct rule_settings *settings, const struct mysql_settings *mysql,
                 struct findings *findings)
{
    if (settings->rules.count == 0)
        return;
    struct examination examination = {.findings = findings};
    for (size_t i = 0; i < settings->rules.count; i++) {
        check_sweeps(rules_at(settings, i), &examination);
        if (!mysql)
            check_types_are_given(rules_at(settings, i), findings);
    }
    if (settings->change_topics.count == 0)
        findings_warn(findings, "add `change_topics`",
                      "the rules are never used, because no topic of changes is read");
    else
        findings_warn(
            findings,
            "set skipped.operations=none in Debezium; with Maxwell, use DELETE or send a delete-cache "
            "message",
            "a TRUNCATE leaves keys stale unless the producer reports it: Canal does, Debezium doesn't by "
            "default, and Maxwell never does");
    if (!mysql)
        findings_warn(findings, "configure `mysql`, with an account that can see the tables",
                      "the rules' tables, their foreign keys and the binlog's settings were not examined");
    else if (!check_server(settings, mysql, &examination))
        findings_fault(findings, "check `mysql.url` and the account's grants",
                       "cannot examine the rules' tables: %s", examination.error.message);
    arena_free(&examination.arena);
}
