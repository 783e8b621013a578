#include "worker/invalidate/checks/check.h"

#include "common/clock.h"
#include "common/config/setting.h"
#include "common/kafka/check.h"
#include "common/redis/client.h"
#include "common/redis/scan.h"
#include "worker/config/invalidate_settings.h"
#include "worker/database/primary_observer.h"
#include "worker/engine/marker/watermark.h"
#include "worker/engine/visibility/replica_position.h"
#include "worker/rules/rule.h"
#include "worker/sources/kafka/stores.h"

struct redis_trial {
    struct redis_command command;
    const char *consequence;
    const char *advice;
};

static bool has_prefixes(const struct rule_settings *settings)
{
    for (size_t i = 0; i < settings->rules.count; i++) {
        if (rules_at(settings, i)->prefixes.count > 0)
            return true;
    }
    return settings->allowed_prefixes.count > 0;
}

static bool may_sweep(const struct rule_settings *settings)
{
    for (size_t i = 0; i < settings->rules.count; i++) {
        if (rules_at(settings, i)->on_truncate != ON_TRUNCATE_REPORT)
            return true;
    }
    return has_prefixes(settings);
}

static bool check_scan(struct redis_client *client, struct address node, struct findings *findings)
{
    struct error error;
    char cursor[REDIS_CURSOR_SIZE];
    g_autoptr(redisReply) reply = redis_client_call_node(
        client, node, REDIS_COMMAND(TEXT("SCAN"), TEXT("0"), TEXT("COUNT"), TEXT("1")), &error);
    bool is_usable = reply && redis_scan_read(reply, cursor, &error);
    if (!is_usable)
        findings_add(
            findings, reply ? FINDING_FAULT : FINDING_WARNING,
            "Give the account +scan, and point redis.url at Redis if this is a proxy; or do without sweeps: "
            "set `on_truncate: report` on every rule, and use no prefixes",
            "Redis at %s %s, so a sweep would never finish: %s", node.name,
            reply ? "cannot be scanned" : "refuses SCAN", error.message);
    return is_usable;
}

static void check_node(struct redis_client *client, struct address node, int slot, bool sweeps,
                       struct findings *findings)
{
    char key[32];
    g_snprintf(key, sizeof key, "cachewarden:probe:{%s}", redis_tag_for_slot(slot));
    const struct redis_trial trials[] = {
        {REDIS_COMMAND(TEXT("UNLINK"), text_from(key)), "refuses a delete",
         "Point redis.url at the primary, and give the account +unlink, the cache's keys and ~cachewarden:*"},
        {REDIS_COMMAND(TEXT("EVAL"), text_from(watermark_script()), TEXT("1"), text_from(key), TEXT("probe"),
                       TEXT("*"), TEXT("")),
         "refuses the marker, so a failover could bring stale keys back",
         "Give the account +eval +hget +hset +hdel and ~cachewarden:*"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(trials); i++) {
        struct error error;
        g_autoptr(redisReply) reply = redis_client_call_node(client, node, trials[i].command, &error);
        if (!reply) {
            findings_fault(findings, trials[i].advice, "Redis at %s %s: %s", node.name, trials[i].consequence,
                           error.message);
            return;
        }
    }
    if (!sweeps || check_scan(client, node, findings))
        findings_ok(findings, "Redis at %s allows deletes%s and the marker", node.name,
                    sweeps ? ", sweeps" : "");
}

/* On a connection of its own, since the last command leaves it good for nothing else. */
static void check_tracking(const struct redis_settings *settings, struct address node, int slot,
                           struct findings *findings)
{
    g_autoptr(redis_client_t) client = redis_client_new(settings);
    char key[32];
    g_snprintf(key, sizeof key, "cachewarden:probe:{%s}", redis_tag_for_slot(slot));
    const struct redis_command trials[] = {
        REDIS_COMMAND(TEXT("CLIENT"), TEXT("ID")),
        REDIS_COMMAND(TEXT("CLIENT"), TEXT("TRACKING"), TEXT("OFF")),
        REDIS_COMMAND(TEXT("INFO"), TEXT("commandstats")),
        REDIS_COMMAND(TEXT("EXISTS"), text_from(key)),
        REDIS_COMMAND(TEXT("HSCAN"), text_from(key), TEXT("0")),
        REDIS_COMMAND(TEXT("PING")),
        REDIS_COMMAND(TEXT("SUBSCRIBE"), TEXT("__redis__:invalidate")),
    };
    for (size_t i = 0; i < G_N_ELEMENTS(trials); i++) {
        struct error error;
        g_autoptr(redisReply) reply = redis_client_call_node(client, node, trials[i], &error);
        if (!reply) {
            findings_warn(
                findings,
                "Give the account +client|id +client|tracking +subscribe +ping +exists +hscan +info "
                "&__redis__:invalidate, and point redis.url at Redis if this is a proxy; or set "
                "`prefix_index: 0`",
                "Redis at %s refuses what the index of prefixes needs, so every delete of a prefix costs a "
                "scan: %s",
                node.name, error.message);
            return;
        }
    }
    findings_ok(findings, "Redis at %s allows the index of prefixes", node.name);
}

static void check_redis(const struct redis_settings *settings, const struct invalidate_settings *invalidate,
                        struct findings *findings)
{
    g_autoptr(redis_client_t) client = redis_client_new(settings);
    AUTO_ARENA(arena);
    struct error error;
    struct address *nodes;
    size_t count = redis_client_primaries(client, &nodes, &arena, &error);
    const struct redis_map *map = count > 0 ? redis_client_map(client, &error) : NULL;
    int *slots = ARENA_NEW(&arena, int, count);
    for (int slot = 0; map && slot < REDIS_SLOTS; slot++) {
        if (map->owners[slot] != REDIS_NO_OWNER && (size_t)map->owners[slot] < count)
            slots[map->owners[slot]] = slot;
    }
    /* A Redis that can't be reached is reported once for all parts. */
    for (size_t i = 0; i < count; i++) {
        check_node(client, nodes[i], slots[i], may_sweep(&invalidate->rules), findings);
        if (invalidate->prefix_index_bytes > 0 && has_prefixes(&invalidate->rules))
            check_tracking(settings, nodes[i], slots[i], findings);
    }
}

/* Says how exactly the worker can tell when a change can be read. */
static void check_primary(const struct configuration *configuration, struct findings *findings)
{
    AUTO_ARENA(arena);
    struct error error;
    struct primary_state state;
    struct primary_observer observer = {.connection =
                                            mysql_connection_start(configuration->mysql, &arena, &error),
                                        .ignores_xa = !invalidate_reads_kafka(configuration) &&
                                                      !configuration_part_settings(configuration, "bloom")};
    /* A MySQL that can't be reached is reported once for all parts. */
    if (!observer.connection)
        return;
    if (!primary_read_state(&observer, &state, &arena, &error)) {
        findings_fault(findings, "Run check again", "cannot ask MySQL when a change can be read: %s",
                       error.message);
        return;
    }
    const struct blind_spot spot = primary_blind_spot(&state);
    if (spot.cause)
        findings_warn(findings, spot.remedy, "%s", spot.cause);
    else
        findings_ok(findings, "MySQL shows when a change can be read");
    if (!spot.cause && !state.prepared)
        findings_note(findings, PRIMARY_UNLISTED_XA);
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

static void check_kafka(const struct configuration *configuration, struct findings *findings)
{
    const struct invalidate_settings *settings = invalidate_settings_of(configuration);
    AUTO_ARENA(arena);
    const char *group_id = invalidate_group_id(configuration, &arena);
    kafka_check_topics(configuration->kafka, group_id, settings->topics, findings);
    const struct member_store store = member_store_in_redis(configuration);
    members_check(configuration->kafka, group_id, &store,
                  setting_section_fingerprint(&rule_settings_section, &settings->rules), findings);
}

void invalidate_check(const struct configuration *configuration, struct findings *findings)
{
    const struct invalidate_settings *settings = invalidate_settings_of(configuration);
    if (invalidate_reads_kafka(configuration))
        check_kafka(configuration, findings);
    if (settings->binlog)
        binlog_source_check(configuration, findings);
    check_redis(configuration->redis, settings, findings);
    rules_check(configuration, findings);
    if (configuration->mysql)
        check_primary(configuration, findings);
    if (settings->replicas.count > 0)
        check_replicas(configuration, settings->replicas.count, findings);
}
