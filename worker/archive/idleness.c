#include "worker/archive/idleness.h"

#include "common/clock.h"
#include "common/key_names.h"
#include "common/redis/batch.h"

enum { RECHECK_MS = 1000, MINUTE_MS = 60000 };

static const int64_t note_life_ms = INT64_C(3650) * 24 * 3600 * 1000;

static int64_t field_or(const redisReply *info, const char *name, int64_t fallback)
{
    struct text field = redis_info_field(info, name);
    return field.data ? g_ascii_strtoll(field.data, NULL, 10) : fallback;
}

/* Redis doesn't say when it was promoted, so the first archive to see it notes the time, as a key's TTL. Each
 * promotion or restart changes the key's name, and losing the key only prolongs the wait. */
static bool time_since_first_seen(const struct idleness *idleness, const redisReply *info, int64_t *seen_ms,
                                  struct error *error)
{
    struct text id = redis_info_field(info, "master_replid");
    if (!id.data)
        return error_set(error, "INFO gives no master_replid, so a failover would go unseen");
    AUTO_REDIS_BATCH(redis_batch);
    struct text key =
        text_from(arena_format(&redis_batch.arena, OWN_KEY_PREFIX "primary:%.*s", TEXT_FORMAT(id)));
    redis_batch_add(&redis_batch, key, REDIS_COMMAND(TEXT("PTTL"), key));
    if (!idleness->dry_run)
        redis_batch_add(&redis_batch, key,
                        REDIS_COMMAND(TEXT("SET"), key, TEXT("seen by archive"), TEXT("NX"), TEXT("PX"),
                                      redis_batch_number(&redis_batch, note_life_ms)));
    bool is_known = redis_batch_run(&redis_batch, idleness->session->redis, error);
    int64_t left_ms = redis_batch_integer(&redis_batch, 0, -1);
    *seen_ms = left_ms < 0 ? 0 : note_life_ms - left_ms;
    return is_known;
}

/* A field that is missing counts against the node. */
static bool check_history(const struct idleness *idleness, const redisReply *info, struct error *error)
{
    bool may_be_promoted =
        field_or(info, "second_repl_offset", 0) != -1 || field_or(info, "total_net_repl_input_bytes", 1) != 0;
    if (!may_be_promoted && field_or(info, "rdb_last_load_keys_loaded", 1) == 0)
        return true;
    int64_t witnessed_ms = 1000 * field_or(info, "uptime_in_seconds", 0);
    if (may_be_promoted && !time_since_first_seen(idleness, info, &witnessed_ms, error))
        return false;
    return witnessed_ms >= idleness->least_ms ||
           error_set(error,
                     "%s, and doesn't know which keys were read before that; %s in %" G_GINT64_FORMAT
                     " minutes",
                     may_be_promoted ? "it may have been promoted from a replica lately"
                                     : "it has restarted from a snapshot",
                     may_be_promoted && idleness->dry_run && witnessed_ms == 0
                         ? "run archive without --dry-run to note the time, and again"
                         : "run archive again",
                     (idleness->least_ms - witnessed_ms + MINUTE_MS - 1) / MINUTE_MS);
}

/* A use leaves a counter of at least 1, which falls after lfu-decay-time turns of the minute. So 0 shows that
 * much idleness less a minute, and no other count shows any. */
static bool check_decay(const struct idleness *idleness, struct address node, struct error *error)
{
    g_autoptr(redisReply) reply =
        redis_client_call_node(idleness->session->redis, node,
                               REDIS_COMMAND(TEXT("CONFIG"), TEXT("GET"), TEXT("lfu-decay-time")), error);
    if (!reply)
        return error_prefix(error, "under an lfu maxmemory-policy, idleness depends on lfu-decay-time");
    int64_t minutes = redis_reply_is_array(reply, 2)
                          ? g_ascii_strtoll(redis_reply_text(reply->element[1]).data, NULL, 10)
                          : 0;
    int64_t needed = (idleness->least_ms + MINUTE_MS - 1) / MINUTE_MS + 1;
    return minutes >= needed ||
           error_set(error,
                     "under an lfu maxmemory-policy with lfu-decay-time %" G_GINT64_FORMAT
                     ", a recently read key can look unused; this --idle needs an lru policy, or an "
                     "lfu-decay-time of %" G_GINT64_FORMAT " or more",
                     minutes, needed);
}

static bool check_node(struct idleness *idleness, struct address node, struct error *error)
{
    g_autoptr(redisReply) info =
        redis_client_call_node(idleness->session->redis, node, REDIS_COMMAND(TEXT("INFO")), error);
    if (!info)
        return error_prefix(error, "archive needs INFO, to tell whether idle times can be trusted");
    struct text policy = redis_info_field(info, "maxmemory_policy");
    idleness->is_counted = policy.data && memmem(policy.data, policy.size, "lfu", 3);
    bool is_trusted =
        (!idleness->is_counted || check_decay(idleness, node, error)) && check_history(idleness, info, error);
    return is_trusted || error_prefix(error, "Redis at %s can't show which keys are idle", node.name);
}

bool idleness_check(struct idleness *idleness, struct error *error)
{
    struct redis_client *redis = idleness->session->redis;
    if (idleness->checked_ms > 0 && clock_monotonic_ms() - idleness->checked_ms < RECHECK_MS &&
        redis_client_epoch(redis) == idleness->checked_epoch)
        return true;
    AUTO_ARENA(arena);
    struct address *primaries;
    size_t count = redis_client_primaries(redis, &primaries, &arena, error);
    idleness->checked_epoch = redis_client_epoch(redis);
    bool is_trusted = count > 0;
    /* All of them, so that their waits run together. */
    for (size_t i = 0; i < count; i++)
        is_trusted &= check_node(idleness, primaries[i], is_trusted ? error : &(struct error){0});
    idleness->checked_ms = is_trusted ? clock_monotonic_ms() : 0;
    return is_trusted;
}

struct text idleness_measure(const struct idleness *idleness)
{
    return idleness->is_counted ? TEXT("FREQ") : TEXT("IDLETIME");
}

static bool ask_replica(const struct idleness *idleness, struct address replica, GArray *keys,
                        struct error *error)
{
    struct redis_client *redis = idleness->session->redis;
    const struct redis_map *map = redis_client_map(redis, error);
    if (!map)
        return false;
    if (map->is_cluster) {
        g_autoptr(redisReply) reply =
            redis_client_call_node(redis, replica, REDIS_COMMAND(TEXT("READONLY")), error);
        if (!reply)
            return false;
    }
    for (unsigned i = keys->len; i-- > 0;) {
        g_autoptr(redisReply) reply = redis_client_call_node(
            redis, replica,
            REDIS_COMMAND(TEXT("OBJECT"), idleness_measure(idleness), g_array_index(keys, struct text, i)),
            error);
        if (!reply)
            return false;
        if (reply->type != REDIS_REPLY_INTEGER ||
            (idleness->is_counted ? reply->integer > 0 : reply->integer * 1000 < idleness->least_ms))
            g_array_remove_index_fast(keys, i);
    }
    return true;
}

bool idleness_ask_replicas(const struct idleness *idleness, struct address primary, GArray *keys,
                           struct error *error)
{
    if (!idleness->asks_replicas || keys->len == 0)
        return true;
    g_autoptr(redisReply) info = redis_client_call_node(
        idleness->session->redis, primary, REDIS_COMMAND(TEXT("INFO"), TEXT("replication")), error);
    if (!info)
        return false;
    g_autoptr(GRegex) line =
        g_regex_new("^slave\\d+:ip=([^,]+),port=(\\d+)", G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    AUTO_ARENA(arena);
    bool is_asked = true;
    for (g_regex_match(line, redis_reply_text(info).data, 0, &match); is_asked && g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_autofree char *host = g_match_info_fetch(match, 1), *port = g_match_info_fetch(match, 2);
        struct address replica = address_make(host, (int)g_ascii_strtoll(port, NULL, 10), &arena);
        is_asked =
            ask_replica(idleness, replica, keys, error) ||
            error_prefix(error,
                         "can't ask the replica %s which keys it has served (pass --ignore-replicas if "
                         "nothing reads from replicas)",
                         replica.name);
    }
    return is_asked;
}
