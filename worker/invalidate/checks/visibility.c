#include "worker/invalidate/checks/visibility.h"

#include "common/clock.h"
#include "worker/config/invalidate_settings.h"
#include "worker/database/primary_observer.h"
#include "worker/engine/visibility/replica_position.h"

static void judge_primary(const struct primary_state *state, struct findings *findings)
{
    const struct blind_spot spot = primary_blind_spot(state);
    if (spot.cause)
        findings_warn(findings, spot.remedy, "%s", spot.cause);
    else
        findings_ok(findings, "MySQL shows when a change can be read");
    if (!spot.cause && !state->prepared)
        findings_note(findings, PRIMARY_UNLISTED_XA);
}

static void check_primary(const struct mysql_settings *settings, struct findings *findings)
{
    AUTO_ARENA(arena);
    struct error error;
    struct primary_state state;
    struct primary_observer observer = {.connection = mysql_connection_start(settings, &arena, &error)};
    /* A MySQL that can't be reached is reported once for all parts. */
    if (observer.connection && primary_read_state(&observer, &state, &arena, &error))
        judge_primary(&state, findings);
    else if (observer.connection)
        findings_fault(findings, "Run check again", "cannot ask MySQL when a change can be read: %s",
                       error.message);
}

/* A sound replica of a busy primary is always a little behind. */
static bool await_position(struct mysql_connection *replica, const char *position, bool *is_reached,
                           struct error *error)
{
    enum { PATIENCE_MS = 3000, POLL_US = 50000 };
    for (int64_t deadline_ms = clock_monotonic_ms() + PATIENCE_MS;
         position_test(replica, position, is_reached, error); g_usleep(POLL_US)) {
        if (*is_reached || clock_monotonic_ms() > deadline_ms)
            return true;
    }
    return false;
}

static void check_replicas(const struct configuration *configuration, size_t count, struct findings *findings)
{
    struct error error;
    struct mysql_connection *primary = mysql_connection_new(configuration->mysql);
    g_autofree char *position = position_sample(primary, &error);
    mysql_connection_free(primary);
    if (!position)
        findings_fault(findings,
                       "Point mysql.url at the primary and turn on its binary log; without GTIDs, also grant "
                       "REPLICATION CLIENT",
                       "cannot read the primary's position, which invalidate.replicas needs: %s",
                       error.message);
    for (size_t i = 0; position && i < count; i++) {
        struct mysql_settings settings = invalidate_replica_settings(configuration, i);
        struct mysql_connection *replica = mysql_connection_new(&settings);
        const char *name = settings.url.address.name;
        bool is_reached;
        if (!await_position(replica, position, &is_reached, &error))
            findings_fault(findings, "Check its address and account in invalidate.replicas", "replica %s: %s",
                           name, error.message);
        else if (!is_reached)
            findings_warn(findings,
                          "If it stays so, make sure that it replicates from the server in mysql.url",
                          "replica %s is more than three seconds behind the primary", name);
        else
            findings_ok(findings, "replica %s is up to date", name);
        mysql_connection_free(replica);
    }
}

void visibility_check(const struct configuration *configuration, struct findings *findings)
{
    size_t replicas = invalidate_settings_of(configuration)->replicas.count;
    if (configuration->mysql)
        check_primary(configuration->mysql, findings);
    if (replicas > 0)
        check_replicas(configuration, replicas, findings);
}
