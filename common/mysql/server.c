#include "common/mysql/server.h"

#include "common/mysql/sql.h"

enum { PACKET_HEADROOM = 1024 };

static const char *const date_modes[] = {"NO_ZERO_DATE", "NO_ZERO_IN_DATE", "ALLOW_INVALID_DATES",
                                         "TIME_TRUNCATE_FRACTIONAL", "TIME_ROUND_FRACTIONAL"};

static const char *value_of(const struct mysql_result *variables, const char *name)
{
    const char *value = mysql_result_variable(variables, name);
    return value ? value : "";
}

static int64_t number_of(const struct mysql_result *variables, const char *name)
{
    return g_ascii_strtoll(value_of(variables, name), NULL, 10);
}

/* From MariaDB 12, read_only has several ways to be on. */
static bool is_on(const struct mysql_result *variables, const char *name)
{
    return !g_strv_contains((const char *const[]){"", "0", "OFF", NULL}, value_of(variables, name));
}

struct mysql_server mysql_server_describe(const struct mysql_result *comment,
                                          const struct mysql_result *variables)
{
    struct mysql_server server = {
        .is_mariadb = strstr(value_of(variables, "version"), "MariaDB") != NULL,
        .folds_table_names = is_on(variables, "lower_case_table_names"),
        .largest_request = (size_t)MAX(number_of(variables, "max_allowed_packet") - PACKET_HEADROOM, 0),
        .is_read_only = is_on(variables, "read_only") || is_on(variables, "innodb_read_only"),
        .is_galera = is_on(variables, "wsrep_on"),
        .is_cluster_member = is_on(variables, "wsrep_on") || is_on(variables, "group_replication_group_name"),
        .is_behind_proxysql =
            comment->row_count > 0 && strstr(mysql_result_string(comment, 0, 0), "ProxySQL"),
        .id = number_of(variables, "server_id"),
    };
    g_strlcpy(server.uuid, value_of(variables, "server_uuid"), sizeof server.uuid);
    if (server.is_mariadb)
        server.host_hash =
            g_str_hash(value_of(variables, "hostname")) ^ (unsigned)number_of(variables, "port");
    /* MySQL's library takes every MariaDB before 11 for 5.5.5. */
    char *part = (char *)value_of(variables, "version");
    for (int i = 0; i < 3; i++, part += *part == '.')
        server.version = server.version * 100 + strtoul(part, &part, 10);
    server.binlog_status =
        !server.is_mariadb && server.version >= 80200 ? "SHOW BINARY LOG STATUS" : "SHOW MASTER STATUS";
    for (size_t i = 0; i < G_N_ELEMENTS(date_modes); i++)
        server.date_modes |= strstr(value_of(variables, "sql_mode"), date_modes[i]) ? 1U << i : 0;
    return server;
}

bool mysql_server_is_same(const struct mysql_server *left, const struct mysql_server *right)
{
    return left->id == right->id && left->host_hash == right->host_hash &&
           strcmp(left->uuid, right->uuid) == 0;
}

void mysql_server_append_setup(GString *sql, const struct mysql_server *server, int64_t lock_wait_seconds)
{
    /* Strict, with the server's own rules for dates, and none of the modes that change how SQL is read. */
    g_string_append(sql, "SET NAMES utf8mb4; SET SESSION sql_mode = 'STRICT_ALL_TABLES,"
                         "ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION");
    for (size_t i = 0; i < G_N_ELEMENTS(date_modes); i++) {
        if (server->date_modes & 1U << i)
            sql_append(sql, ",%s", date_modes[i]);
    }
    sql_append(sql,
               "', time_zone = '+00:00', autocommit = 1, completion_type = 0, sql_safe_updates = 0, "
               "sql_select_limit = 18446744073709551615, sql_quote_show_create = 1, foreign_key_checks = 1, "
               "unique_checks = 1, innodb_lock_wait_timeout = %d, lock_wait_timeout = %d",
               lock_wait_seconds, lock_wait_seconds);
    /* A Galera node applies the others' commits late, and a read must not miss them. */
    if (server->is_galera)
        g_string_append(sql, ", wsrep_sync_wait = @@wsrep_sync_wait | 1");
    g_string_append(sql, "; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED");
}
