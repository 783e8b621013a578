#include "worker/invalidate/checks/binlog.h"

#include "common/sql/name.h"

enum { DAY_SECONDS = 24 * 60 * 60 };

static bool is_set_to(const struct binlog *binlog, const char *name, const char *value)
{
    const char *found = mysql_result_variable(&binlog->variables, name);
    return found && g_ascii_strcasecmp(found, value) == 0;
}

/* Only the statement that gives the binlog's position shows them on every server. */
static void read_filters(struct binlog *binlog, struct mysql_connection *connection, struct arena *arena)
{
    enum { DO_DB = 2, IGNORE_DB = 3 };
    struct mysql_result status;
    struct error refusal;
    binlog->knows_filters = mysql_connection_query(connection, &status, arena, &refusal, "%s",
                                                   mysql_connection_server(connection)->binlog_status);
    bool has_filters = binlog->knows_filters && status.row_count > 0 && status.column_count > IGNORE_DB;
    binlog->only_databases = has_filters ? mysql_result_string(&status, 0, DO_DB) : "";
    binlog->ignored_databases = has_filters ? mysql_result_string(&status, 0, IGNORE_DB) : "";
}

bool binlog_read(struct binlog *binlog, struct mysql_connection *connection, struct arena *arena,
                 struct error *error)
{
    struct mysql_result status;
    if (!mysql_connection_query(
            connection, &binlog->variables, arena, error,
            "SHOW GLOBAL VARIABLES WHERE Variable_name LIKE 'binlog%%' OR Variable_name LIKE "
            "'log%%' OR Variable_name = 'expire_logs_days'") ||
        !mysql_connection_query(connection, &status, arena, error, "SHOW GLOBAL STATUS LIKE 'Slave_running'"))
        return false;
    const struct mysql_server *server = mysql_connection_server(connection);
    binlog->is_read_only = server->is_read_only;
    binlog->has_other_writers = server->is_read_only || server->is_cluster_member ||
                                g_strcmp0(mysql_result_variable(&status, "Slave_running"), "ON") == 0;
    read_filters(binlog, connection, arena);
    return true;
}

static void require(const struct binlog *binlog, struct findings *findings, enum finding_level level,
                    const char *name, const char *wanted, const char *consequence)
{
    const char *value = mysql_result_variable(&binlog->variables, name);
    if (!value || is_set_to(binlog, name, wanted))
        return;
    g_autofree char *advice = g_strdup_printf("set %s=%s on the server", name, *wanted ? wanted : "''");
    findings_add(findings, level, advice, "MySQL has %s=%s, so %s", name, value, consequence);
}

/* Debezium refuses to start on a minimal image, and Canal's updates then lack even the primary key. */
static bool may_lack_columns(const struct binlog *binlog, const struct topic_survey *survey)
{
    return is_set_to(binlog, "binlog_row_image", "NOBLOB") ||
           (is_set_to(binlog, "binlog_row_image", "MINIMAL") &&
            (!binlog->is_read_by_producers || topic_survey_has_only_format(survey, MESSAGE_MAXWELL)));
}

static void check_for_producers(const struct binlog *binlog, const struct topic_survey *survey,
                                struct findings *findings)
{
    const unsigned debezium = 1U << MESSAGE_DEBEZIUM | 1U << MESSAGE_FLATTENED;
    bool is_canal = topic_survey_has_only_format(survey, MESSAGE_CANAL);
    if (!is_canal)
        require(binlog, findings, FINDING_FAULT, "binlog_row_value_options", "",
                "updates are logged in a form that Debezium and Maxwell drop");
    require(binlog, findings, is_canal ? FINDING_WARNING : FINDING_FAULT, "log_bin_compress", "OFF",
            "long rows are logged in a form that Debezium, Maxwell, and Canal before 1.1.7 drop");
    if (!survey->formats || survey->formats & ~debezium)
        require(binlog, findings, FINDING_WARNING, "binlog_transaction_compression", "OFF",
                "transactions are logged in a form that Maxwell before 1.45 and Canal before 1.1.7 drop");
    if (survey->formats & debezium)
        require(binlog, findings, FINDING_WARNING, "binlog_legacy_event_pos", "ON",
                "Debezium may not find its place after a restart");
}

/* 0 if files are kept for ever. Where a server has both settings, the one in seconds wins. */
static int64_t retention_seconds(const struct binlog *binlog)
{
    const char *seconds = mysql_result_variable(&binlog->variables, "binlog_expire_logs_seconds");
    const char *days = mysql_result_variable(&binlog->variables, "expire_logs_days");
    if (is_set_to(binlog, "binlog_expire_logs_auto_purge", "OFF"))
        return 0;
    if (seconds && strcmp(seconds, "0") != 0)
        return g_ascii_strtoll(seconds, NULL, 10);
    return days ? (int64_t)(g_ascii_strtod(days, NULL) * DAY_SECONDS) : 0;
}

static void check_for_worker(const struct binlog *binlog, struct findings *findings)
{
    int64_t retention = retention_seconds(binlog);
    if (retention > 0 && retention < DAY_SECONDS)
        findings_warn(findings, "set binlog_expire_logs_seconds to 86400 or more on the server",
                      "MySQL keeps its binlog for only %" G_GINT64_FORMAT
                      " s; after a longer stop, the worker has to sweep the keys of every rule",
                      retention);
    const char *metadata = mysql_result_variable(&binlog->variables, "binlog_row_metadata");
    if (metadata && !is_set_to(binlog, "binlog_row_metadata", "FULL"))
        findings_note(findings,
                      "MySQL has binlog_row_metadata=%s; with FULL, rows that were logged before an ALTER "
                      "TABLE can always be read, which avoids a sweep",
                      metadata);
}

void binlog_check(const struct binlog *binlog, const struct topic_survey *survey, struct findings *findings)
{
    size_t complaints = findings_complaints(findings);
    require(binlog, findings, FINDING_FAULT, "log_bin", "ON", "no change is recorded");
    require(binlog, findings, FINDING_FAULT, "binlog_format", "ROW",
            "changes are logged as SQL, which names no rows");
    if (!may_lack_columns(binlog, survey))
        require(binlog, findings, FINDING_FAULT, "binlog_row_image", "FULL",
                "events lack columns and old values");
    if (binlog->is_read_by_producers)
        check_for_producers(binlog, survey, findings);
    if (binlog->is_read_by_worker)
        check_for_worker(binlog, findings);
    /* A producer is likely to read a replica's primary instead. */
    if (binlog->has_other_writers)
        require(binlog, findings,
                binlog->is_read_only && !binlog->is_read_by_worker ? FINDING_WARNING : FINDING_FAULT,
                mysql_result_variable(&binlog->variables, "log_replica_updates") ? "log_replica_updates"
                                                                                 : "log_slave_updates",
                "ON", "its binlog lacks the changes that were made on other servers");
    if (findings_complaints(findings) == complaints)
        findings_ok(findings, "MySQL's binlog is in a form that %s",
                    binlog->is_read_by_producers ? "the feed can carry" : "the worker can read");
    if (!binlog->knows_filters && !binlog->is_read_by_worker)
        findings_note(findings,
                      "can't tell whether binlog-do-db or binlog-ignore-db keeps a database out of the "
                      "binlog; that takes the grant REPLICATION CLIENT");
}

static bool is_listed(const char *list, const char *database)
{
    g_auto(GStrv) names = g_strsplit(list, ",", 0);
    return g_strv_contains((const char *const *)names, database);
}

static bool is_in_image(const struct binlog *binlog, const struct mysql_table *table,
                        const struct mysql_column *column)
{
    const struct mysql_index *primary = mysql_table_find_index(table, "PRIMARY");
    for (size_t i = 0; primary && i < primary->columns.count; i++) {
        if (strcmp(primary->columns.items[i], column->name) == 0)
            return true;
    }
    return is_set_to(binlog, "binlog_row_image", "NOBLOB") &&
           !g_regex_match_simple("blob|text|json|geom|point|linestring|polygon|vector", column->type, 0, 0);
}

/* `ignore_columns` needs every other column's old value, to tell that it has not changed. */
static bool is_needed(const struct rule *rule, const char *column)
{
    for (size_t i = 0; i < rule->columns.count; i++) {
        if (name_equal(rule->columns.items[i].name, text_from(column)))
            return true;
    }
    return rule->ignored_columns.count > 0 && !rule_ignores_column(rule, text_from(column));
}

void binlog_check_table(const struct binlog *binlog, const struct topic_survey *survey,
                        const struct rule *rule, const struct mysql_table *table, struct findings *findings)
{
    bool is_selective = *binlog->only_databases;
    if (is_selective ? !is_listed(binlog->only_databases, table->database)
                     : is_listed(binlog->ignored_databases, table->database))
        findings_fault(findings, "change that option, and restart the server",
                       "rule %s: MySQL's %s keeps the changes of %s.%s out of the binlog", rule->name,
                       is_selective ? "binlog-do-db" : "binlog-ignore-db", table->database, table->name);
    for (size_t i = 0; may_lack_columns(binlog, survey) && i < table->column_count; i++) {
        if (is_in_image(binlog, table, &table->columns[i]) || !is_needed(rule, table->columns[i].name))
            continue;
        findings_fault(findings, "set binlog_row_image=FULL on the server",
                       "rule %s needs %s.%s.%s, which events can lack under binlog_row_image=%s", rule->name,
                       table->database, table->name, table->columns[i].name,
                       mysql_result_variable(&binlog->variables, "binlog_row_image"));
        return;
    }
}
