#include "worker/invalidate/checks/check.h"

#include "common/config/fingerprint.h"
#include "common/kafka/check.h"
#include "common/redis/client.h"
#include "common/redis/scan.h"
#include "worker/config/invalidate_settings.h"
#include "worker/engine/marker/watermark.h"
#include "worker/invalidate/checks/rules.h"
#include "worker/invalidate/checks/visibility.h"
#include "worker/rules/rule.h"
#include "worker/sources/kafka/member_store.h"

struct redis_trial {
    struct redis_command command;
    const char *consequence;
    const char *advice;
};

static bool may_sweep(const struct rule_settings *settings)
{
    for (size_t i = 0; i < settings->rules.count; i++) {
        if (rules_at(settings, i)->on_truncate != ON_TRUNCATE_REPORT)
            return true;
    }
    return settings->allowed_prefixes.count > 0;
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
            "set `on_truncate: report` on every rule, and allow no prefixes",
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

static void check_redis(const struct redis_settings *settings, bool sweeps, struct findings *findings)
{
    struct redis_client *client = redis_client_new(settings);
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
    for (size_t i = 0; i < count; i++)
        check_node(client, nodes[i], slots[i], sweeps, findings);
    redis_client_free(client);
}

void invalidate_check(const struct configuration *configuration, struct findings *findings)
{
    const struct invalidate_settings *settings = invalidate_settings_of(configuration);
    AUTO_ARENA(arena);
    kafka_check_topics(configuration->kafka, invalidate_group_id(configuration, &arena), settings->topics,
                       findings);
    const struct member_store store = member_store_in_redis(configuration);
    members_check(configuration->kafka, invalidate_group_id(configuration, &arena), &store,
                  setting_section_fingerprint(&rule_settings_section, &settings->rules), findings);
    check_redis(configuration->redis, may_sweep(&settings->rules), findings);
    rules_check(configuration, findings);
    visibility_check(configuration, findings);
}
