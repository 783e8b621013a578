#include "worker/engine/visibility/replica_position.h"

static bool append_binlog_position(struct mysql_connection *primary, GString *condition, struct arena *arena,
                                   struct error *error)
{
    const struct mysql_server *server = mysql_connection_server(primary);
    struct mysql_result status;
    if (!mysql_connection_query(primary, &status, arena, error, "%s", server->binlog_status))
        return false;
    if (status.row_count == 0)
        return error_set(error, "the primary has no binary log");
    /* A timeout of 0 would mean for ever. It gives NULL on a replica that is stopped, or was promoted. */
    sql_append(condition, "@@server_uuid = %t OR %s(%t, %d, 0.001) >= 0", server->uuid,
               server->version >= 80026 ? "SOURCE_POS_WAIT" : "MASTER_POS_WAIT",
               mysql_result_string(&status, 0, 0), mysql_result_integer(&status, 0, 1));
    return true;
}

/* MASTER_GTID_WAIT knows only what a server got as a replica. What it did as a primary, now or formerly, is
 * in its binlog's state, which has the last GTID of each domain and server. On any other server, that state
 * can be ahead of what readers see. */
static void append_mariadb_position(GString *condition, const char *position, int64_t primary_id)
{
    g_string_append(condition, "TRUE");
    g_auto(GStrv) gtids = g_strsplit(position, ",", -1);
    for (char **gtid = gtids; *gtid; gtid++) {
        g_auto(GStrv) parts = g_strsplit(g_strstrip(*gtid), "-", -1); /* domain, server, sequence number */
        if (g_strv_length(parts) != 3) {
            sql_append(condition, " AND MASTER_GTID_WAIT(%t, 0) = 0", *gtid);
            continue;
        }
        g_autofree char *sequence = g_strdup_printf("(?:^|,)%s-%s-\\K[0-9]+", parts[0], parts[1]);
        sql_append(condition,
                   " AND (MASTER_GTID_WAIT(%t, 0) = 0 OR @@server_id IN (%t, %d) AND "
                   "CAST(REGEXP_SUBSTR(@@global.gtid_binlog_state, %t) AS UNSIGNED) >= CAST(%t AS UNSIGNED))",
                   *gtid, parts[1], primary_id, sequence, parts[2]);
    }
}

#define STATUS_SQL(name) \
    "(SELECT VARIABLE_VALUE FROM information_schema.GLOBAL_STATUS WHERE VARIABLE_NAME = '" name "')"

/* MariaDB's Galera nodes number their GTIDs each for itself, but count the cluster's commits alike. Leaves
 * the condition open for a replica outside the cluster. */
static bool append_galera_position(struct mysql_connection *primary, GString *condition, struct arena *arena,
                                   struct error *error)
{
    static const char cluster[] = STATUS_SQL("WSREP_LOCAL_STATE_UUID"),
                      commits[] = STATUS_SQL("WSREP_LAST_COMMITTED");
    struct mysql_result state;
    if (!mysql_connection_query(primary, &state, arena, error, "SELECT %s, %s", cluster, commits))
        return false;
    sql_append(condition, "%s <=> %t AND CAST(%s AS SIGNED) >= %d OR ", cluster,
               mysql_result_string(&state, 0, 0), commits, mysql_result_integer(&state, 0, 1));
    return true;
}

static bool append_position(struct mysql_connection *primary, GString *condition, struct arena *arena,
                            struct error *error)
{
    bool is_mariadb = mysql_connection_server(primary)->is_mariadb;
    struct mysql_result gtid;
    if (!mysql_connection_query(primary, &gtid, arena, error,
                                is_mariadb ? "SELECT @@global.log_bin, @@global.gtid_binlog_pos"
                                           : "SELECT @@global.gtid_mode = 'ON', @@global.gtid_executed"))
        return false;
    if (mysql_result_integer(&gtid, 0, 0) == 0)
        return is_mariadb ? error_set(error, "the primary has no binary log")
                          : append_binlog_position(primary, condition, arena, error);
    if (is_mariadb && mysql_connection_server(primary)->is_galera &&
        !append_galera_position(primary, condition, arena, error))
        return false;
    const char *position = mysql_result_string(&gtid, 0, 1);
    if (is_mariadb)
        append_mariadb_position(condition, position, mysql_connection_server(primary)->id);
    else
        sql_append(condition, "GTID_SUBSET(%t, @@global.gtid_executed)", position);
    return true;
}

char *position_sample(struct mysql_connection *primary, struct error *error)
{
    AUTO_ARENA(arena);
    GString *condition = g_string_new(NULL);
    mysql_connection_set_role(primary, MYSQL_ROLE_PRIMARY_FOR_CACHE);
    bool is_sampled =
        mysql_connection_open(primary, error) && append_position(primary, condition, &arena, error);
    if (!is_sampled)
        mysql_connection_close(primary);
    return g_string_free(condition, !is_sampled);
}

bool position_test(struct mysql_connection *replica, const char *position, bool *is_reached,
                   struct error *error)
{
    AUTO_ARENA(arena);
    struct mysql_result result;
    bool is_answered = mysql_connection_open(replica, error) &&
                       mysql_connection_query(replica, &result, &arena, error, "SELECT %s", position);
    *is_reached = is_answered && mysql_result_integer(&result, 0, 0) == 1;
    if (!is_answered)
        mysql_connection_close(replica);
    return is_answered;
}
