#include "worker/database/primary_observer.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/problems.h"

static const char problem_kind[] = "change_not_visible";

/* None of these needs a grant. Those that a server lacks count as 0, and those of one field are added up. */
static const struct counter {
    const char *name;
    size_t offset;
} counters[] = {
    {"Ongoing_anonymous_transaction_count", offsetof(struct primary_state, anonymous_commits)},
    {"Binlog_cache_use", offsetof(struct primary_state, logged_transactions)},
    {"Rpl_semi_sync_master_wait_sessions", offsetof(struct primary_state, semi_sync_waiters)},
    {"Binlog_group_commits", offsetof(struct primary_state, finished_groups)},
    {"Com_xa_start", offsetof(struct primary_state, xa_started)},
    {"Com_xa_prepare", offsetof(struct primary_state, xa_prepared)},
    {"Com_xa_commit", offsetof(struct primary_state, xa_ended)},
    {"Com_xa_rollback", offsetof(struct primary_state, xa_ended)},
    /* Only on MySQL, which counts these by the group. MariaDB counts them by the transaction. */
    {"Rpl_semi_sync_source_yes_tx", offsetof(struct primary_state, finished_groups)},
    {"Rpl_semi_sync_master_yes_tx", offsetof(struct primary_state, finished_groups)},
};

static void append_questions(GString *sql, const struct mysql_server *server)
{
    /* On a Galera node, any SELECT first waits for the other nodes' commits. */
    g_string_append(sql, server->is_mariadb
                             ? "SELECT NULL"
                             : "SELECT IF(@@global.gtid_mode LIKE 'ON%', @@global.gtid_owned, NULL)");
    g_string_append(sql, "; SHOW GLOBAL STATUS WHERE Variable_name IN ('Rpl_semi_sync_source_status', "
                         "'Rpl_semi_sync_master_status'");
    for (size_t i = 0; i < G_N_ELEMENTS(counters); i++) {
        if (!server->is_mariadb || !g_str_has_suffix(counters[i].name, "_yes_tx"))
            sql_append(sql, ", %t", counters[i].name);
    }
    g_string_append_c(sql, ')');
}

static void read_counters(struct primary_state *state, const struct mysql_result *status)
{
    for (size_t row = 0; row < status->row_count; row++) {
        state->is_semi_sync |= strcmp(mysql_result_string(status, row, 1), "ON") == 0;
        for (size_t i = 0; i < G_N_ELEMENTS(counters); i++) {
            if (g_ascii_strcasecmp(counters[i].name, mysql_result_string(status, row, 0)) == 0)
                G_STRUCT_MEMBER(int64_t, state, counters[i].offset) += mysql_result_integer(status, row, 1);
        }
    }
}

/* As XA COMMIT takes it, in hex unless it is plain text. */
static void append_id_part(GString *xid, struct text part)
{
    bool is_plain = true;
    for (size_t i = 0; i < part.size; i++)
        is_plain &= g_ascii_isprint(part.data[i]);
    (is_plain ? sql_append_text : sql_append_bytes)(xid, part);
}

static char *xid_of(const struct mysql_result *listing, size_t row)
{
    struct text data = mysql_result_text(listing, row, 3);
    size_t global_size = MIN((size_t)mysql_result_integer(listing, row, 1), data.size);
    GString *xid = g_string_new(NULL);
    append_id_part(xid, (struct text){data.data, global_size});
    g_string_append_c(xid, ',');
    append_id_part(xid, (struct text){data.data + global_size, data.size - global_size});
    sql_append(xid, ",%d", mysql_result_integer(listing, row, 0));
    return g_string_free(xid, false);
}

/* The counters miss what survived a restart, and what a MariaDB replicates. After a refusal, it asks again
 * only while there is a sign of XA. */
static bool list_prepared(struct primary_observer *observer, struct primary_state *state, struct arena *arena,
                          struct error *error)
{
    struct mysql_result listing = {0};
    if (!observer->ignores_xa &&
        (!observer->is_xa_refused || observer->has_obstacle || state->xa_started > 0)) {
        observer->is_xa_refused =
            !mysql_connection_query(observer->connection, &listing, arena, error, "XA RECOVER");
        if (!mysql_connection_is_open(observer->connection))
            return false;
    }
    if (observer->is_xa_refused)
        return true;
    state->prepared = ARENA_ADOPT(arena, g_ptr_array_new_with_free_func(g_free), g_ptr_array_unref);
    for (size_t row = 0; row < listing.row_count; row++)
        g_ptr_array_add(state->prepared, xid_of(&listing, row));
    return true;
}

bool primary_read_state(struct primary_observer *observer, struct primary_state *state, struct arena *arena,
                        struct error *error)
{
    const struct mysql_server *server = mysql_connection_server(observer->connection);
    g_autoptr(GString) sql = g_string_new(NULL);
    g_autoptr(GArray) results = g_array_new(false, false, sizeof(struct mysql_result));
    append_questions(sql, server);
    bool is_answered = mysql_connection_send(observer->connection, sql_text(sql), results, arena, error);
    if (!is_answered && mysql_failure_is_passing(mysql_connection_failure(observer->connection)))
        return false;
    *state = (struct primary_state){.server = g_str_hash(server->uuid) ^ server->host_hash,
                                    .is_mariadb = server->is_mariadb,
                                    .hides_commits = server->is_read_only || !is_answered};
    if (is_answered) {
        state->owned_gtids = mysql_result_text(&g_array_index(results, struct mysql_result, 0), 0, 0).data;
        read_counters(state, &g_array_index(results, struct mysql_result, 1));
    }
    observer->is_xa_refused &= is_answered;
    return list_prepared(observer, state, arena, error);
}

static void report_obstacle(struct primary_observer *observer, int64_t now_ms)
{
    const struct obstacle obstacle = visibility_tracker_obstacle(observer->tracker, now_ms);
    const char *address = mysql_connection_settings(observer->connection)->url.address.name;
    observer->has_obstacle = obstacle.kind != OBSTACLE_NONE;
    if (!observer->has_obstacle)
        problem_clear(problem_kind, observer->subject);
    else if (obstacle.kind == OBSTACLE_XA)
        problem_raise(
            problem_kind, observer->subject,
            "MySQL at %s has kept the XA transaction %s prepared for a long time, so its rows can't be "
            "read yet, and the last deletes wait. End it with XA COMMIT or XA ROLLBACK",
            address, obstacle.xid);
    else if (obstacle.kind == OBSTACLE_UNLISTED_XA)
        problem_raise(
            problem_kind, observer->subject,
            "MySQL at %s has XA transactions that the worker may not list, so the last deletes are late, "
            "and may miss their changes. Grant its account " PRIMARY_XA_GRANT,
            address);
    else
        problem_raise(
            problem_kind, observer->subject,
            "MySQL at %s has logged a commit and not finished it for a long time, so its rows can't be "
            "read yet, and the last deletes wait. Check the semi-sync replicas and the disk",
            address);
}

struct blind_spot primary_blind_spot(const struct primary_state *state)
{
    if (state->hides_commits)
        return (struct blind_spot){
            "MySQL is read-only or refuses to show its status, so the worker can't tell when a commit "
            "finishes; each key gets a last delete after 11 s instead, and a longer stall leaves it stale",
            "Point mysql.url at the primary, and let the account run SHOW GLOBAL STATUS"};
    if (!state->prepared && (state->xa_prepared > 0 || state->xa_ended > state->xa_started))
        return (struct blind_spot){
            "XA transactions are in use, and the account may not list them, so it has to estimate when their "
            "changes can be read",
            "Grant " PRIMARY_XA_GRANT " on *.*, which only lists them"};
    return (struct blind_spot){0};
}

static void report_blind_spot(struct primary_observer *observer, const struct primary_state *state)
{
    const struct blind_spot spot = primary_blind_spot(state);
    if (spot.cause && spot.cause != observer->warned_of)
        log_warning("%s: %s. %s", observer->subject, spot.cause, spot.remedy);
    observer->warned_of = spot.cause;
    observer->limit = spot.cause ? spot.cause : state->prepared ? NULL : PRIMARY_UNLISTED_XA;
}

bool primary_look(struct primary_observer *observer, struct error *error)
{
    AUTO_ARENA(arena);
    struct primary_state state;
    bool is_read = primary_read_state(observer, &state, &arena, error);
    if (is_read) {
        int64_t now_ms = clock_monotonic_ms();
        visibility_tracker_advance(observer->tracker, &state, now_ms);
        report_obstacle(observer, now_ms);
        report_blind_spot(observer, &state);
    }
    observer->is_xa_refused &= is_read;
    return is_read;
}

void primary_observer_clear(struct primary_observer *observer)
{
    problem_clear(problem_kind, observer->subject);
    g_clear_pointer(&observer->tracker, visibility_tracker_free);
}
