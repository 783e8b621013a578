#include "worker/doctor/vitals.h"

#include <glib.h>
#include <math.h>

#include "worker/doctor/diagnosis.h"

/* The alert rules use the same three. */
static const double least_hit_ratio = 0.85, most_memory_ratio = 0.75, most_fragmentation_ratio = 1.5;
/* A nearly empty server has a high ratio and wastes nothing. */
static const double least_fragmentation_bytes = 64e6;
static const double most_clients_ratio = 0.8, longest_fork_ms = 200, megabyte = 1024 * 1024;

static double number_of(const redisReply *info, const char *name)
{
    struct text field = redis_info_field(info, name);
    return field.data ? g_ascii_strtod(field.data, NULL) : NAN;
}

static double count_keys(const redisReply *info, int database)
{
    g_autofree char *name = g_strdup_printf("db%d", database);
    struct text field = redis_info_field(info, name);
    if (text_starts_with(field, TEXT("keys=")))
        return g_ascii_strtod(field.data + strlen("keys="), NULL);
    /* An empty database has no line. */
    return strstr(redis_reply_text(info).data, "# Keyspace") ? 0 : NAN;
}

bool vitals_read(struct redis_client *client, const struct redis_settings *settings, struct address node,
                 struct vitals *vitals, struct error *error)
{
    g_autoptr(redisReply) info = redis_client_call_node(client, node, REDIS_COMMAND(TEXT("INFO")), error);
    if (!info)
        return false;
    *vitals = (struct vitals){
        .hits = number_of(info, "keyspace_hits"),
        .misses = number_of(info, "keyspace_misses"),
        .evicted_keys = number_of(info, "evicted_keys"),
        .keys = count_keys(info, settings->database),
        .used_memory = number_of(info, "used_memory"),
        .most_memory = number_of(info, "maxmemory"),
        .fragmentation_ratio = number_of(info, "mem_fragmentation_ratio"),
        .fragmentation_bytes = number_of(info, "mem_fragmentation_bytes"),
        .clients = number_of(info, "connected_clients"),
        .most_clients = number_of(info, "maxclients"),
        .rejected_connections = number_of(info, "rejected_connections"),
        .last_fork_ms = number_of(info, "latest_fork_usec") / 1000,
        .is_replica = text_is(redis_info_field(info, "role"), "slave"),
        .tells_persistence = redis_info_field(info, "rdb_last_bgsave_status").data,
        .has_aof = number_of(info, "aof_enabled") > 0,
        .has_failed_save = text_is(redis_info_field(info, "rdb_last_bgsave_status"), "err") ||
                           text_is(redis_info_field(info, "aof_last_write_status"), "err") ||
                           text_is(redis_info_field(info, "aof_last_bgrewrite_status"), "err"),
        .has_broken_link = text_is(redis_info_field(info, "master_link_status"), "down"),
    };
    struct text policy = redis_info_field(info, "maxmemory_policy");
    g_snprintf(vitals->policy, sizeof vitals->policy, "%.*s",
               TEXT_FORMAT(policy.data ? policy : TEXT("unknown")));
    return true;
}

/* Proxies and managed services leave fields out. */
static bool is_told(bool has_fields, const char *check, cJSON *diagnosis)
{
    g_autofree char *reason =
        g_strdelimit(g_strconcat(check, " is unknown: INFO doesn't give it", NULL), "_", ' ');
    if (!has_fields)
        diagnosis_skip(diagnosis, check, reason);
    return has_fields;
}

static void judge_hit_rate(const struct vitals *vitals, cJSON *diagnosis)
{
    double reads = vitals->hits + vitals->misses;
    if (reads < FEWEST_READS) {
        diagnosis_skip(diagnosis, "hit_rate", "too few reads for a hit rate");
        return;
    }
    const char *advice =
        vitals->evicted_keys > 0
            ? "Keys are being evicted: add memory, or cache less."
            : "Lengthen TTLs, warm hot keys, and put a Bloom filter before reads of absent rows.";
    cJSON_AddNumberToObject(diagnosis, "hit_ratio", vitals->hits / reads);
    diagnosis_add(diagnosis, "hit_rate", vitals->hits / reads < least_hit_ratio ? advice : NULL,
                  "hit rate %.1f%% over %.0f reads", 100 * vitals->hits / reads, reads);
}

static void judge_memory(const struct vitals *vitals, cJSON *diagnosis)
{
    cJSON_AddNumberToObject(diagnosis, "used_memory_bytes", vitals->used_memory);
    if (vitals->most_memory <= 0) {
        diagnosis_add(diagnosis, "memory", "Set maxmemory, or Redis grows until the system kills it.",
                      "memory %.1f MB, with no limit", vitals->used_memory / megabyte);
        return;
    }
    double ratio = vitals->used_memory / vitals->most_memory;
    cJSON_AddNumberToObject(diagnosis, "memory_ratio", ratio);
    diagnosis_add(
        diagnosis, "memory",
        ratio > most_memory_ratio ? "Raise maxmemory, add a shard, shorten TTLs or archive cold keys." : NULL,
        "memory %.1f MB, %.0f%% of the limit", vitals->used_memory / megabyte, 100 * ratio);
}

static void judge_fragmentation(const struct vitals *vitals, cJSON *diagnosis)
{
    const char *advice = NULL;
    if (vitals->fragmentation_ratio > most_fragmentation_ratio &&
        vitals->fragmentation_bytes > least_fragmentation_bytes)
        advice = "Set activedefrag yes, run MEMORY PURGE, or fail over and restart this node.";
    else if (vitals->fragmentation_bytes < -least_fragmentation_bytes)
        advice = "Part of Redis seems to be swapped out: give the host more memory, or lower maxmemory.";
    cJSON_AddNumberToObject(diagnosis, "fragmentation_ratio", vitals->fragmentation_ratio);
    diagnosis_add(diagnosis, "fragmentation", advice, "fragmentation ratio %.2f, which is %.1f MB",
                  vitals->fragmentation_ratio, vitals->fragmentation_bytes / megabyte);
}

static void judge_eviction(const struct vitals *vitals, cJSON *diagnosis)
{
    const char *advice = NULL;
    if (strcmp(vitals->policy, "noeviction") == 0)
        advice = "A full Redis will refuse writes. For a cache alone, set maxmemory-policy allkeys-lfu; "
                 "beside write streams, volatile-lfu.";
    else if (g_str_has_suffix(vitals->policy, "-random"))
        advice = "Hot keys are evicted as readily as cold ones: choose an lfu or lru maxmemory-policy.";
    cJSON_AddStringToObject(diagnosis, "eviction_policy", vitals->policy);
    diagnosis_add(diagnosis, "eviction_policy", advice, "eviction policy %s; %.0f keys evicted",
                  vitals->policy, vitals->evicted_keys);
}

static void judge_persistence(const struct vitals *vitals, cJSON *diagnosis)
{
    if (vitals->has_failed_save)
        diagnosis_add(diagnosis, "persistence",
                      "Check the disk and Redis's log: Redis may refuse writes, deletes too.",
                      "the last snapshot or AOF write failed");
    else if (vitals->last_fork_ms > longest_fork_ms)
        diagnosis_add(diagnosis, "persistence",
                      "Persist on a replica, use smaller shards, and turn off transparent huge pages.",
                      "the last fork stopped Redis for %.0f ms", vitals->last_fork_ms);
    else
        diagnosis_add(diagnosis, "persistence", NULL, "persistence has no failed write; AOF is %s",
                      vitals->has_aof ? "on" : "off");
    if (vitals->has_broken_link)
        diagnosis_add(diagnosis, "replication",
                      "It serves stale values meanwhile: check the network and Redis's log.",
                      "this replica has lost its primary");
}

static void judge_connections(const struct vitals *vitals, cJSON *diagnosis)
{
    bool is_crowded =
        vitals->rejected_connections > 0 ||
        (vitals->most_clients > 0 && vitals->clients > most_clients_ratio * vitals->most_clients);
    cJSON_AddNumberToObject(diagnosis, "connections", vitals->clients);
    diagnosis_add(diagnosis, "connections",
                  is_crowded ? "Pool connections in the applications, look for leaks, or raise maxclients."
                             : NULL,
                  "%.0f connections; %.0f rejected", vitals->clients, vitals->rejected_connections);
}

void vitals_judge(const struct vitals *vitals, cJSON *diagnosis)
{
    cJSON_AddStringToObject(diagnosis, "role", vitals->is_replica ? "replica" : "primary");
    cJSON_AddNumberToObject(diagnosis, "keys", vitals->keys);
    if (is_told(!isnan(vitals->hits + vitals->misses), "hit_rate", diagnosis))
        judge_hit_rate(vitals, diagnosis);
    if (is_told(!isnan(vitals->used_memory + vitals->most_memory), "memory", diagnosis))
        judge_memory(vitals, diagnosis);
    if (is_told(!isnan(vitals->fragmentation_ratio + vitals->fragmentation_bytes), "fragmentation",
                diagnosis))
        judge_fragmentation(vitals, diagnosis);
    if (is_told(strcmp(vitals->policy, "unknown") != 0 && !isnan(vitals->evicted_keys), "eviction_policy",
                diagnosis))
        judge_eviction(vitals, diagnosis);
    if (is_told(vitals->tells_persistence || vitals->has_failed_save || vitals->has_broken_link,
                "persistence", diagnosis))
        judge_persistence(vitals, diagnosis);
    if (is_told(!isnan(vitals->clients + vitals->rejected_connections), "connections", diagnosis))
        judge_connections(vitals, diagnosis);
}
