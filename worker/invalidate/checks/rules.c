#include "worker/invalidate/checks/check.h"

#include "common/config/value.h"
#include "common/mysql/catalog.h"
#include "common/sql/name.h"
#include "worker/changes/table_types.h"
#include "worker/config/invalidate_settings.h"
#include "worker/database/update_times.h"
#include "worker/invalidate/checks/binlog.h"
#include "worker/invalidate/checks/cascades.h"
#include "worker/invalidate/checks/feeds.h"
#include "worker/invalidate/checks/filters.h"
#include "worker/invalidate/checks/lookups.h"
#include "worker/rules/sweep.h"

struct rule_check {
    struct mysql_connection *connection;
    struct mysql_connection *binlog_connection; /* another one only with invalidate.binlog.url */
    struct findings *findings;
    struct arena arena;
    struct error error;
    struct topic_survey survey;
    struct binlog binlog;
    struct lookup_check lookups;
    const struct foreign_keys *keys;
};

static void check_sweeps(const struct rule *rule, struct rule_check *examination)
{
    struct swept_table table = {.database = TEXT("database"), .table = TEXT("table")};
    for (size_t i = 0; rule->on_truncate != ON_TRUNCATE_REPORT && i < rule->target_count; i++) {
        struct effect effect;
        const struct rule_target *target = &rule->targets[i];
        if ((target->key.columns || target->key.uses_lookup) &&
            !sweep_describe_target(rule, target, &table, &effect, &examination->arena, &examination->error))
            findings_warn(examination->findings,
                          template_is_java_number(&target->key)
                              ? "set `on_truncate: sweep_all` if every key that is such a number belongs to "
                                "this rule; otherwise set `on_truncate: report`"
                              : "start the template with literal text, or set `on_truncate: report`",
                          "rule %s: \"%s\" starts with no literal text, so a TRUNCATE cannot sweep its keys",
                          rule->name, target->key.source);
    }
}

static void check_types_are_given(const struct rule *rule, struct findings *findings)
{
    for (size_t i = 0; i < rule->columns.count; i++) {
        struct text name = rule->columns.items[i].name;
        if (!table_types_find(&rule->configured_types, name)) {
            findings_warn(findings, "configure `mysql`, or give the types under the rule's `columns`",
                          "rule %s: the messages don't give the type of %.*s; the keys for its likely values "
                          "are deleted, but its keys stay stale if it has ZEROFILL, is an ENUM's position, "
                          "has lost zeros, or holds a zero date",
                          rule->name, TEXT_FORMAT(name));
            return;
        }
    }
}

/* The tables of this rule whose rows the survey met. */
static GPtrArray *list_seen_tables(const struct topic_survey *survey, const struct rule *rule)
{
    GPtrArray *tables = g_ptr_array_new();
    for (size_t i = 0; i < survey->count; i++) {
        for (unsigned j = 0; j < survey->topics[i].tables->len; j++) {
            struct seen_table *table = &g_array_index(survey->topics[i].tables, struct seen_table, j);
            if (rule_matches_table(rule, text_from(table->database), text_from(table->name)))
                g_ptr_array_add(tables, table);
        }
    }
    return tables;
}

static void check_numbers_are_declared(const struct rule *rule, struct rule_check *examination)
{
    g_autoptr(GPtrArray) tables = list_seen_tables(&examination->survey, rule);
    for (unsigned i = 0; i < tables->len; i++) {
        const struct seen_table *table = tables->pdata[i];
        for (size_t j = 0; j < rule->columns.count; j++) {
            struct text name = rule->columns.items[j].name;
            if (!table_types_find(&table->numbers, name) || table_types_find(&rule->configured_types, name))
                continue;
            findings_warn(examination->findings,
                          "configure `mysql`, or give the types under the rule's `columns`",
                          "rule %s: Debezium's schema doesn't show whether %.*s has ZEROFILL; if so, its "
                          "keys stay stale",
                          rule->name, TEXT_FORMAT(name));
            return;
        }
    }
}

/* Only a note: a sound set-up has such changes after a failover, or with several primaries. */
static void check_origin(const struct rule *rule, struct rule_check *examination)
{
    int64_t own_id = mysql_connection_server(examination->connection)->id;
    g_autoptr(GPtrArray) tables = list_seen_tables(&examination->survey, rule);
    for (unsigned i = 0; i < tables->len; i++) {
        const struct seen_table *table = tables->pdata[i];
        if (table->server_id == 0 || table->server_id == own_id)
            continue;
        findings_note(examination->findings,
                      "rule %s: a change of %s.%s came from server_id %" G_GINT64_FORMAT
                      ", but mysql.url leads to server_id %" G_GINT64_FORMAT
                      ", so the worker can't tell when such commits finish, and second_delete_after must be "
                      "longer than the slowest",
                      rule->name, table->database, table->name, table->server_id, own_id);
        return;
    }
}

static const char *nearest_column(const struct mysql_table *table, const char *name, struct arena *arena)
{
    const char **names = ARENA_NEW(arena, const char *, table->column_count + 1);
    for (size_t i = 0; i < table->column_count; i++)
        names[i] = table->columns[i].name;
    const char *nearest = value_nearest(name, names);
    return nearest ? arena_format(arena, "did you mean %s?", nearest) : "correct the rule, or add the column";
}

static const struct mysql_column *require_column(struct rule_check *examination, const struct rule *rule,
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

/* A column is listed once for each way in which the templates and the lookup read it. */
static bool is_listed_earlier(const struct rule *rule, const struct template_column *used, bool with_same_use)
{
    for (const struct template_column *other = rule->columns.items; other < used; other++) {
        if (name_equal(other->name, used->name) && (!with_same_use || other->use == used->use))
            return true;
    }
    return false;
}

static void check_key_column(struct rule_check *examination, const struct rule *rule,
                             const struct mysql_table *table, const struct template_column *used)
{
    struct findings *findings = examination->findings;
    const char *name = arena_copy(&examination->arena, used->name).data;
    bool is_first = !is_listed_earlier(rule, used, false), is_new_use = !is_listed_earlier(rule, used, true);
    const struct mysql_column *column =
        is_first ? require_column(examination, rule, table, name) : mysql_table_find_column(table, name);
    struct column_type type;
    if (!column ||
        !column_type_parse(text_from(column->declared_type), &type, &examination->arena, &examination->error))
        return;
    const struct column_type *configured = table_types_find(&rule->configured_types, used->name);
    bool is_date = type.kind == COLUMN_DATE || type.kind == COLUMN_DATETIME || type.kind == COLUMN_TIMESTAMP;
    const char *subject = arena_format(&examination->arena, "rule %s: %s.%s.%s is %s", rule->name,
                                       table->database, table->name, name, column->declared_type);
    if (is_first && configured && !is_same_type(configured, &type))
        findings_warn(findings, "correct `columns`, or leave the column out of it",
                      "%s, unlike its type under `columns`", subject);
    if (is_first && type.kind == COLUMN_SPATIAL)
        findings_fault(findings, "use another column", "%s, which cannot be part of a key", subject);
    else if (is_first && type.kind == COLUMN_JSON &&
             examination->binlog.is_read_by_worker) /* MariaDB declares it as text */
        findings_fault(findings, "use another column, such as one that is generated from it",
                       "%s, which cannot be read from the binlog, so every change would sweep the keys",
                       subject);
    else if (is_new_use && value_use_is_date(used->use) && !is_date && type.kind != COLUMN_TEXT)
        findings_fault(findings, "remove the filter", "%s, which the filter date cannot read", subject);
    else if (is_new_use && used->use == VALUE_USE_INTEGER &&
             (is_date || type.kind == COLUMN_TIME || type.scale > 0))
        findings_fault(findings, "remove the filter", "%s, but its filter needs a whole number", subject);
    else if (is_first &&
             (type.kind == COLUMN_FLOAT || type.kind == COLUMN_DOUBLE || type.kind == COLUMN_JSON))
        findings_warn(findings, "use another column", "%s, which applications print in different ways",
                      subject);
    filters_check_values(rule, (size_t)(used - rule->columns.items), &type, subject, findings);
}

static void check_ignored_columns(struct rule_check *examination, const struct rule *rule,
                                  const struct mysql_table *table)
{
    for (size_t i = 0; i < rule->ignored_columns.count; i++)
        require_column(examination, rule, table, rule->ignored_columns.items[i]);
    for (size_t i = 0; rule->ignored_columns.count > 0 && i < table->column_count; i++) {
        const struct mysql_column *column = &table->columns[i];
        if (column->is_set_on_update && !rule_ignores_column(rule, text_from(column->name)))
            findings_warn(examination->findings,
                          arena_format(&examination->arena,
                                       "add %s to `ignore_columns`, or remove that setting", column->name),
                          "rule %s: %s.%s.%s changes with every update, through ON UPDATE, so "
                          "`ignore_columns` never skips a delete",
                          rule->name, table->database, table->name, column->name);
    }
}

/* The binlog gives columns by their places, and a grant on some columns hides the others. */
static bool check_select(struct rule_check *examination, const struct rule *rule, const char *database,
                         const char *name)
{
    struct mysql_result nothing;
    struct error refusal;
    if (mysql_connection_query(examination->binlog_connection, &nothing, &examination->arena, &refusal,
                               "SELECT * FROM %n.%n LIMIT 0", database, name))
        return true;
    findings_fault(
        examination->findings, "grant the account SELECT on the whole table, as `cachewarden setup-sql` does",
        "rule %s: cannot see every column of %s.%s: %s", rule->name, database, name, refusal.message);
    return false;
}

static bool check_table(struct rule_check *examination, const struct rule *rule, const char *database,
                        const char *name)
{
    if (examination->binlog.is_read_by_worker && !check_select(examination, rule, database, name))
        return true;
    struct mysql_table table;
    if (!mysql_catalog_read_table(examination->connection, database, name, &table, &examination->arena,
                                  &examination->error))
        return false;
    if (table.column_count == 0)
        return true;
    for (size_t i = 0; i < rule->columns.count; i++)
        check_key_column(examination, rule, &table, &rule->columns.items[i]);
    check_ignored_columns(examination, rule, &table);
    binlog_check_table(&examination->binlog, &examination->survey, rule, &table, examination->findings);
    return lookups_check_table(&examination->lookups, rule, &table, &examination->error);
}

static bool check_tables(struct rule_check *examination, const struct rule *rule,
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
        size_t complaints = findings_complaints(examination->findings);
        if (with_complaints < MOST_TABLES_WITH_COMPLAINTS &&
            !check_table(examination, rule, tables->databases[i], tables->names[i]))
            return false;
        with_complaints += findings_complaints(examination->findings) > complaints;
    }
    if (matched == 0)
        findings_fault(examination->findings,
                       "correct `table`, or grant the account SELECT on it, as `cachewarden setup-sql` does",
                       "rule %s: MySQL shows no table %s", rule->name, rule->table_text);
    else if (with_complaints == 0)
        findings_ok(examination->findings, "rule %s fits its %zu table%s", rule->name, matched,
                    matched == 1 ? "" : "s");
    return true;
}

static bool open_connections(const struct configuration *configuration, struct rule_check *examination)
{
    const struct binlog_settings *binlog = invalidate_settings_of(configuration)->binlog;
    examination->connection = examination->binlog_connection =
        mysql_connection_start(configuration->mysql, &examination->arena, &examination->error);
    if (examination->connection && binlog && binlog->url_text) {
        struct mysql_settings *settings = ARENA_NEW(&examination->arena, struct mysql_settings, 1);
        *settings = invalidate_binlog_server(configuration);
        examination->binlog_connection =
            mysql_connection_start(settings, &examination->arena, &examination->error);
    }
    return examination->binlog_connection;
}

/* The binlog's account picks the parents' rows, and the other one follows them to the children. */
static bool check_cascades(const struct configuration *configuration, struct rule_check *examination)
{
    const struct rule_settings *settings = rule_settings_of(configuration);
    examination->keys = foreign_keys_read(examination->connection, settings, FOREIGN_KEYS_WHOLE,
                                          &examination->arena, &examination->error);
    if (!examination->keys)
        return false;
    cascades_check(settings, examination->keys, examination->findings);
    cascades_check_account(examination->keys, configuration->mysql, examination->findings);
    if (examination->binlog_connection == examination->connection)
        return true;
    const struct mysql_settings reader = invalidate_binlog_server(configuration);
    const struct foreign_keys *keys =
        foreign_keys_read(examination->binlog_connection, settings, FOREIGN_KEYS_LINKS, &examination->arena,
                          &examination->error);
    if (keys)
        cascades_check_account(keys, &reader, examination->findings);
    return keys;
}

static bool check_server(const struct configuration *configuration, struct mysql_table_names *tables,
                         struct rule_check *examination)
{
    const struct rule_settings *settings = rule_settings_of(configuration);
    if (!open_connections(configuration, examination) ||
        !binlog_read(&examination->binlog, examination->binlog_connection, &examination->arena,
                     &examination->error) ||
        !mysql_catalog_list_tables(examination->connection, "*", "*", tables, &examination->arena,
                                   &examination->error))
        return false;
    binlog_check(&examination->binlog, &examination->survey, examination->findings);
    examination->lookups = (struct lookup_check){
        settings, examination->connection,
        ARENA_ADOPT(&examination->arena, lookup_reader_new(configuration->mysql), lookup_reader_free),
        examination->findings};
    lookups_check_server(&examination->lookups,
                         !examination->binlog.is_read_by_producers &&
                             mysql_server_is_same(mysql_connection_server(examination->connection),
                                                  mysql_connection_server(examination->binlog_connection)));
    for (size_t i = 0; i < settings->rules.count; i++) {
        check_origin(rules_at(settings, i), examination);
        if (!check_tables(examination, rules_at(settings, i), tables))
            return false;
    }
    return check_cascades(configuration, examination);
}

/* The service would raise a problem for each of these. */
static void check_watch(const struct invalidate_settings *settings, struct rule_check *examination)
{
    struct table_survey *survey =
        table_survey_new(examination->connection,
                         (struct table_selection){settings->rules.rules.items, settings->rules.rules.count,
                                                  &settings->feed_watch});
    struct survey_result *result = table_survey_take(survey, &examination->error);
    if (!result)
        findings_warn(examination->findings, "mend that, then check again",
                      "cannot ask MySQL when the tables changed, so a stopped feed would go unnoticed: %s",
                      examination->error.message);
    for (unsigned i = 0; result && i < result->gaps->len; i++) {
        const struct survey_gap *gap = &g_array_index(result->gaps, struct survey_gap, i);
        if (!gap->is_harmless)
            findings_warn(examination->findings, "fix that, or list it in `feed_watch.ignore`",
                          "a stopped feed of %s would go unnoticed: %s", gap->name, gap->reason);
    }
    survey_result_free(result);
    table_survey_free(survey);
}

void rules_check(const struct configuration *configuration, struct findings *findings)
{
    const struct rule_settings *settings = &invalidate_settings_of(configuration)->rules;
    if (settings->rules.count == 0)
        return;
    bool reads_binlog = invalidate_reads_binlog(configuration);
    struct rule_check examination = {
        .findings = findings,
        .binlog = {.is_read_by_worker = reads_binlog,
                   .is_read_by_producers = !reads_binlog || settings->change_topics.count > 0}};
    struct arena *arena = &examination.arena;
    bool is_surveyed = settings->change_topics.count > 0 &&
                       topic_survey_take(&examination.survey, configuration->kafka,
                                         invalidate_group_id(configuration, arena),
                                         invalidate_dead_letter_topic(configuration, arena), settings, arena,
                                         &examination.error);
    if (settings->change_topics.count == 0 && !reads_binlog)
        findings_warn(findings, "add `binlog: true` or `change_topics`",
                      "the rules are never used, because no topic of changes is read");
    else if (settings->change_topics.count > 0 && !is_surveyed)
        findings_warn(findings, "mend that, then check again", "can't tell whether topics feed the rules: %s",
                      examination.error.message);
    for (size_t i = 0; i < settings->rules.count; i++) {
        check_sweeps(rules_at(settings, i), &examination);
        lookups_check_rule(rules_at(settings, i), findings);
        if (!configuration->mysql && examination.survey.has_untyped_rows)
            check_types_are_given(rules_at(settings, i), findings);
        else if (!configuration->mysql)
            check_numbers_are_declared(rules_at(settings, i), &examination);
    }
    struct mysql_table_names tables;
    bool has_tables = configuration->mysql && check_server(configuration, &tables, &examination);
    if (!configuration->mysql)
        findings_note(findings,
                      "without `mysql`, the rules' tables, their foreign keys and the binlog's settings "
                      "are not examined");
    else if (!has_tables)
        findings_fault(findings, "check `mysql.url` and the account's grants",
                       "cannot examine the rules' tables: %s", examination.error.message);
    if (has_tables)
        check_watch(invalidate_settings_of(configuration), &examination);
    if (is_surveyed && !reads_binlog) /* the binlog feeds every rule */
        feeds_check(settings, &examination.survey, has_tables ? &tables : NULL, examination.keys, findings);
    arena_free(arena);
}
