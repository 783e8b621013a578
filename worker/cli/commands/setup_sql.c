#include <stdio.h>

#include "worker/cli/command.h"
#include "worker/config/invalidate_settings.h"
#include "worker/config/write_behind_settings.h"
#include "worker/database/primary_observer.h"
#include "worker/database/worker_tables.h"
#include "worker/rules/foreign_keys.h"
#include "worker/rules/select_names.h"

static char *account_host;

/* A grant on a database reads % and _ as wildcards. */
static void append_database_pattern(GString *sql, const char *pattern)
{
    g_autoptr(GString) like = g_string_new(NULL);
    for (; *pattern; pattern++) {
        if (strchr("%_\\", *pattern))
            g_string_append_c(like, '\\');
        g_string_append_c(like, *pattern == '*' ? '%' : *pattern);
    }
    sql_append_name(sql, like->str);
}

static void append_table_grant(GString *sql, const struct table_settings *table, const char *home,
                               const char *account)
{
    const char *database = table->database ? table->database : home;
    if (strchr(table->pattern, '*')) {
        g_string_append(sql,
                        "-- A grant can't name tables by a pattern, so this one covers the whole database.\n"
                        "GRANT " WRITTEN_TABLE_PRIVILEGES " ON ");
        append_database_pattern(sql, database);
        sql_append(sql, ".* TO %s;\n", account);
    } else {
        sql_append(sql, "GRANT " WRITTEN_TABLE_PRIVILEGES " ON %n.%n TO %s;\n", database, table->name,
                   account);
    }
}

static void append_worker_table(GString *sql, const struct worker_table *table, const char *home,
                                const char *account)
{
    sql_append(sql, "\n%sGRANT %s ON %n.%n TO %s;\n", table->sql, table->privileges, home, table->name,
               account);
}

static void append_write_behind(GString *sql, const struct write_behind_settings *settings, const char *home,
                                const char *account)
{
    for (const struct worker_table *table = worker_tables; table->name; table++)
        append_worker_table(sql, table, home, account);
    g_string_append(sql,
                    "\n-- The worker creates no trigger. It needs TRIGGER to be shown those that exist.\n");
    const struct table_settings *tables = settings->apply.tables.items;
    for (size_t i = 0; i < settings->apply.tables.count; i++)
        append_table_grant(sql, &tables[i], home, account);
}

/* A grant on a database is only suggested: MySQL would apply it in place of another that the account has. */
static void append_select_grant(GString *sql, const char *database, const char *table, const char *account)
{
    g_autofree char *name = g_strdup_printf("%s.%s", database, table), *pattern = log_on_one_line(name);
    g_autoptr(GString) line = g_string_new(NULL);
    if (strchr(pattern, '*'))
        g_string_printf(line, "-- Also grant SELECT on the tables %s, unless the account has that.\n",
                        pattern);
    else
        sql_append(line, "GRANT SELECT ON %n.%n TO %s;\n", database, table, account);
    if (!strstr(sql->str, line->str))
        g_string_append(sql, line->str);
}

static void append_lookup_grants(GString *sql, const struct rule_settings *rules, const char *account)
{
    AUTO_ARENA(arena);
    struct select_names names = select_names_new(&arena);
    for (size_t i = 0; i < rules->rules.count; i++) {
        const struct rule *rule = rules_at(rules, i);
        if (rule->lookup_text)
            select_names_add(&names, rule->lookup.outline, arena_copy(&arena, rule->pattern.database).data,
                             &arena);
    }
    size_t start = sql->len;
    for (unsigned i = 0; i < names.tables->len; i++) {
        const struct named_table *table = &g_array_index(names.tables, struct named_table, i);
        append_select_grant(sql, table->database, table->name, account);
    }
    if (sql->len > start)
        g_string_insert(sql, (gssize)start, "\n-- The rules' lookups read these too.\n");
}

static void append_rule_grants(GString *sql, const struct rule_settings *rules, const char *account)
{
    if (rules->rules.count > 0)
        sql_append(sql,
                   "\n-- These show the binlog's filters, and whether the rules' tables change.\n"
                   "GRANT REPLICATION CLIENT ON *.* TO %s;\n",
                   account);
    for (size_t i = 0; i < rules->rules.count; i++) {
        const struct rule *rule = rules_at(rules, i);
        g_autofree char *database = g_strndup(rule->pattern.database.data, rule->pattern.database.size);
        g_autofree char *table = g_strndup(rule->pattern.table.data, rule->pattern.table.size);
        append_select_grant(sql, database, table, account);
    }
}

/* The account is shown a parent only once it may select from the child, so each run can find another level.
 */
static void append_parent_grants(GString *sql, const struct configuration *configuration, const char *account)
{
    const struct rule_settings *rules = rule_settings_of(configuration);
    bool follows_cascades = false;
    for (size_t i = 0; i < rules->rules.count; i++)
        follows_cascades |= !rules_at(rules, i)->allows_cascades;
    if (!follows_cascades)
        return;
    AUTO_ARENA(arena);
    struct error unread;
    struct mysql_connection *connection = mysql_connection_start(configuration->mysql, &arena, &unread);
    const struct foreign_keys *keys =
        connection ? foreign_keys_read(connection, rules, FOREIGN_KEYS_LINKS, &arena, &unread) : NULL;
    if (keys && keys->are_logged)
        return;
    g_string_append(
        sql,
        "\n-- The account also needs SELECT on each table from which a foreign key cascades to the rules' "
        "tables.\n"
        "-- It finds those a level at a time, so repeat setup-sql while `cachewarden check` names any.\n");
    if (!keys || keys->refusal) {
        g_autofree char *reason = log_on_one_line(keys ? keys->refusal : unread.message);
        g_string_append_printf(
            sql, "-- Those grants are missing here, since the foreign keys can't be read (%s).\n", reason);
    }
    for (unsigned i = 0; keys && i < keys->parents->len; i++) {
        const struct linked_table *parent = ((const struct table_link *)keys->parents->pdata[i])->parent;
        if (!parent->is_missing)
            append_select_grant(sql, parent->table.database, parent->table.name, account);
    }
}

static char *name_account(const struct url *url)
{
    GString *account = g_string_new(NULL);
    sql_append(account, "%n@%n", url->user ? url->user : "cachewarden", account_host ? account_host : "%");
    return g_string_free(account, FALSE);
}

/* invalidate.binlog.url may name a second account. MariaDB takes REPLICATION CLIENT for BINLOG MONITOR. */
static void append_binlog_grants(GString *sql, const struct configuration *configuration, const char *account)
{
    const struct mysql_settings server = invalidate_binlog_server(configuration);
    g_autofree char *reader = name_account(&server.url);
    if (strcmp(reader, account) != 0) {
        append_rule_grants(sql, rule_settings_of(configuration), reader);
        append_parent_grants(sql, configuration, reader);
    }
    sql_append(sql,
               "\n-- These let the worker read the binlog, which holds the changes of every table.\n"
               "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO %s;\n",
               reader);
}

static void append_setup(GString *sql, const struct configuration *configuration)
{
    const struct url *url = &configuration->mysql->url;
    const struct write_behind_settings *settings = write_behind_settings_of(configuration);
    g_autofree char *account = name_account(url);
    sql_append(
        sql, "-- Run this as an administrator, once the account exists. It is safe to run again.\nUSE %n;\n",
        url->path);
    append_worker_table(sql, &archive_table, url->path, account);
    if (settings)
        append_write_behind(sql, settings, url->path, account);
    if (invalidate_settings_of(configuration)) {
        append_rule_grants(sql, rule_settings_of(configuration), account);
        append_lookup_grants(sql, rule_settings_of(configuration), account);
    }
    if (invalidate_reads_binlog(configuration))
        append_binlog_grants(sql, configuration, account);
    if (invalidate_settings_of(configuration))
        append_parent_grants(sql, configuration, account);
    /* Last, since a managed server may refuse it. MariaDB skips the comment, and needs no grant. */
    if (invalidate_settings_of(configuration) || configuration_part_settings(configuration, "bloom"))
        sql_append(sql,
                   "\n-- This shows when an XA transaction ends. It only lists them, and is needed only if "
                   "XA is used.\n"
                   "/*!80000 GRANT " PRIMARY_XA_GRANT " ON *.* TO %s */;\n",
                   account);
}

static enum exit_status setup_sql(const struct invocation *invocation)
{
    const struct configuration *configuration = invocation->configuration;
    struct error error;
    if (!write_behind_require_database(configuration, "setup-sql", &error))
        return command_fail(EXIT_USAGE, &error);
    g_autoptr(GString) sql = g_string_new(NULL);
    append_setup(sql, configuration);
    fputs(sql->str, stdout);
    return EXIT_OK;
}

static const GOptionEntry options[] = {
    {"account-host", 0, 0, G_OPTION_ARG_STRING, &account_host,
     "The host part of the worker's account (default: %)", "HOST"},
    {0},
};

COMMAND(setup_sql_command) = {.name = "setup-sql",
                              .summary = "Print the SQL for the worker's own tables and the minimum grants",
                              .options = options,
                              .run = setup_sql};
