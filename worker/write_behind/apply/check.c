#include "common/findings.h"
#include "worker/database/worker_tables.h"
#include "worker/write_behind/apply/table.h"

#define RUN_SETUP "have an administrator run the output of `cachewarden setup-sql`"

struct checker {
    const struct apply_settings *settings;
    struct mysql_connection *connection;
    struct findings *findings;
    struct arena arena;
};

/* Preparing a statement checks its privileges and runs nothing. */
static bool check_grants(struct checker *checker, const struct mysql_table *table, const char *wanted)
{
    static const struct {
        const char *privilege, *format;
    } probes[] = {
        {"SELECT", "SELECT * FROM %n.%n"},
        {"INSERT", "INSERT INTO %n.%n (%n) VALUES (DEFAULT)"},
        {"UPDATE", "UPDATE %n.%n SET %n = DEFAULT"},
        {"DELETE", "DELETE FROM %n.%n"},
    };
    const char *lacking = "";
    for (size_t i = 0; i < G_N_ELEMENTS(probes); i++) {
        struct error error;
        g_autoptr(GString) sql = g_string_new(NULL);
        sql_append(sql, probes[i].format, table->database, table->name, table->columns[0].name);
        if (strstr(wanted, probes[i].privilege) &&
            !mysql_connection_run(checker->connection, &error, "PREPARE probe FROM %t", sql->str) &&
            mysql_connection_failure(checker->connection) == MYSQL_FAILURE_ACCESS)
            lacking =
                arena_format(&checker->arena, "%s%s%s", lacking, *lacking ? ", " : "", probes[i].privilege);
    }
    if (*lacking)
        findings_fault(checker->findings, RUN_SETUP, "the MySQL account lacks %s on %s.%s", lacking,
                       table->database, table->name);
    return !*lacking;
}

static bool read_table(struct checker *checker, const char *database, const char *name,
                       struct mysql_table *table)
{
    struct error error;
    if (mysql_catalog_read_table(checker->connection, database, name, table, &checker->arena, &error))
        return true;
    findings_fault(checker->findings, RUN_SETUP, "cannot examine %s.%s: %s", database, name, error.message);
    return false;
}

static void describe_table(struct checker *checker, const struct table *table)
{
    if (table->key_count == 0)
        findings_note(
            checker->findings,
            "%s has no primary key, so it takes only inserts, unless key_columns names a unique index",
            table->name);
    else if (table->has_triggers && table->catalog.triggers == MYSQL_TRIGGERS_HIDDEN)
        findings_warn(
            checker->findings, "grant TRIGGER on it, or set assume_no_triggers for it",
            "writes to %s will not be merged, because its triggers are hidden from the MySQL account",
            table->name);
    else
        findings_ok(checker->findings, "%s can be written, with the key %s%s", table->name,
                    table_describe_key(table, &checker->arena),
                    table->has_triggers ? "; it has triggers, so each write is a statement of its own" : "");
}

static void check_writable_columns(struct checker *checker, const struct table *table)
{
    struct string_list names = table->settings->writable_columns;
    for (size_t i = 0; i < names.count && !strchr(table->settings->pattern, '*'); i++) {
        if (!table_find_column(table, text_from(names.items[i])))
            findings_fault(checker->findings, "correct its writable_columns, or alter the table",
                           "%s has no column %s", table->name, names.items[i]);
    }
}

static void check_table(struct checker *checker, const char *database, const char *name,
                        const struct table_settings *settings)
{
    struct table table = {0};
    struct error error;
    if (!read_table(checker, database, name, &table.catalog))
        return;
    if (table.catalog.column_count == 0)
        findings_fault(checker->findings, "correct its name in write_behind.tables, create it, or " RUN_SETUP,
                       "%s.%s does not exist, or the MySQL account has no grant on it", database, name);
    else if (!table_prepare(&table, settings, &checker->arena, &error))
        findings_fault(checker->findings, "correct its entry in write_behind.tables, or alter the table",
                       "%s", error.message);
    else if (table.refusal)
        findings_fault(checker->findings, "write to an InnoDB table: ALTER TABLE ... ENGINE = InnoDB", "%s",
                       table.refusal);
    else if (check_grants(checker, &table.catalog, WRITTEN_TABLE_PRIVILEGES))
        describe_table(checker, &table);
    if (table.columns)
        check_writable_columns(checker, &table);
}

static void check_entry(struct checker *checker, const struct table_settings *entry)
{
    const char *home = mysql_connection_settings(checker->connection)->url.path;
    const char *database = entry->database ? entry->database : home;
    if (!strchr(entry->pattern, '*')) {
        if (apply_settings_find_table(checker->settings, home, database, entry->name))
            check_table(checker, database, entry->name, entry);
        else
            findings_fault(checker->findings, "remove it from write_behind.tables",
                           "%s belongs to the server or the worker, and cannot be written", entry->pattern);
        return;
    }
    struct mysql_table_names tables;
    struct error error;
    if (!mysql_catalog_list_tables(checker->connection, database, entry->name, &tables, &checker->arena,
                                   &error)) {
        findings_fault(checker->findings, RUN_SETUP, "cannot list %s: %s", entry->pattern, error.message);
        return;
    }
    size_t matched = 0;
    for (size_t i = 0; i < tables.count; i++) {
        if (apply_settings_find_table(checker->settings, home, tables.databases[i], tables.names[i]) ==
            entry) {
            check_table(checker, tables.databases[i], tables.names[i], entry);
            matched++;
        }
    }
    if (matched == 0)
        findings_warn(checker->findings, "correct the pattern, or " RUN_SETUP,
                      "%s matches no table that the MySQL account can see", entry->pattern);
}

static void check_missing_worker_table(struct checker *checker, const struct worker_table *table)
{
    struct error error;
    if (mysql_connection_run(checker->connection, &error, "PREPARE probe FROM %t",
                             arena_format(&checker->arena, "CREATE TABLE %s (probe INT)", table->name)))
        findings_ok(checker->findings, "%s will be created at the first run", table->name);
    else
        findings_fault(checker->findings, RUN_SETUP, "%s is missing or hidden, and cannot be created: %s",
                       table->name, error.message);
}

static void check_worker_table(struct checker *checker, const struct worker_table *table)
{
    struct mysql_table catalog;
    struct error error;
    if (!read_table(checker, mysql_connection_settings(checker->connection)->url.path, table->name, &catalog))
        return;
    if (catalog.column_count == 0)
        check_missing_worker_table(checker, table);
    else if (!catalog.is_transactional)
        findings_fault(checker->findings, "ALTER TABLE ... ENGINE = InnoDB", "%s has no transactions",
                       table->name);
    else if (!check_grants(checker, &catalog, table->privileges))
        return;
    else if (table == worker_tables && !worker_tables_check_version(checker->connection, &error))
        findings_fault(checker->findings, "run the release that made them, or a later one", "%s",
                       error.message);
    else
        findings_ok(checker->findings, "%s is in place", table->name);
}

static void check_server(struct checker *checker)
{
    struct mysql_result result;
    struct error error;
    if (!mysql_connection_query(checker->connection, &result, &checker->arena, &error,
                                "SELECT @@log_bin AND @@binlog_format = 'STATEMENT'"))
        return;
    if (mysql_result_integer(&result, 0, 0))
        findings_fault(
            checker->findings, "set binlog_format = ROW",
            "binlog_format is STATEMENT, which cannot log the worker's READ COMMITTED transactions");
    if (mysql_connection_server(checker->connection)->is_read_only)
        findings_fault(checker->findings, "point the mysql URL at the primary",
                       "the MySQL server is read-only");
}

void apply_check(const struct apply_settings *settings, struct mysql_connection *connection,
                 struct findings *findings)
{
    struct checker checker = {settings, connection, findings, {0}};
    struct error error;
    if (!worker_tables_require_database(mysql_connection_settings(connection), &error)) {
        findings_fault(findings, "add the database to the URL", "%s", error.message);
        return;
    }
    check_server(&checker);
    for (const struct worker_table *table = worker_tables; table->name; table++) {
        if (!table->is_for_versions || apply_settings_have_versions(settings))
            check_worker_table(&checker, table);
    }
    for (size_t i = 0; i < settings->tables.count; i++)
        check_entry(&checker, (const struct table_settings *)settings->tables.items + i);
    arena_free(&checker.arena);
}
