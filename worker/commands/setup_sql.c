#include <stdio.h>

#include "worker/command.h"
#include "worker/invalidate/visibility/primary.h"
#include "worker/write_behind/apply/worker_tables.h"
#include "worker/write_behind/settings.h"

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

static void append_setup(GString *sql, const struct configuration *configuration)
{
    const struct url *url = &configuration->mysql->url;
    const struct write_behind_settings *settings = write_behind_settings_of(configuration);
    g_autoptr(GString) account = g_string_new(NULL);
    sql_append(account, "%n@%n", url->user ? url->user : "cachewarden", account_host ? account_host : "%");
    sql_append(
        sql, "-- Run this as an administrator, once the account exists. It is safe to run again.\nUSE %n;\n",
        url->path);
    append_worker_table(sql, &archive_table, url->path, account->str);
    if (configuration_part_settings(configuration, "invalidate") ||
        configuration_part_settings(configuration, "bloom"))
        sql_append(
            sql,
            "\n-- If your applications use XA on MySQL 8 or later, the worker needs this to see when such a\n"
            "-- transaction ends. It only lists them.\n"
            "-- GRANT " PRIMARY_XA_GRANT " ON *.* TO %s\n",
            account->str);
    if (!settings)
        return;
    for (const struct worker_table *table = worker_tables; table->name; table++)
        append_worker_table(sql, table, url->path, account->str);
    g_string_append(sql,
                    "\n-- The worker creates no trigger. It needs TRIGGER to be shown those that exist.\n");
    const struct table_settings *tables = settings->apply.tables.items;
    for (size_t i = 0; i < settings->apply.tables.count; i++)
        append_table_grant(sql, &tables[i], url->path, account->str);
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
                              .summary = "Print the SQL for the worker's own tables and its least grants",
                              .options = options,
                              .run = setup_sql};
