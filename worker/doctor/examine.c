#include "worker/doctor/examine.h"

#include "common/clock.h"
#include "common/redis/batch.h"
#include "worker/doctor/census.h"
#include "worker/doctor/diagnosis.h"
#include "worker/doctor/vitals.h"
#include "worker/session/key_scan.h"

enum { RECENT_SECONDS = 3600, NO_SUCH_KEY = -2 };

size_t doctor_list_nodes(struct session *session, struct address **nodes, struct arena *arena,
                         struct error *error)
{
    const struct redis_map *map = redis_client_map(session->redis, error);
    size_t count = map ? map->member_count : 0;
    *nodes = ARENA_NEW(arena, struct address, count);
    for (size_t i = 0; i < count; i++)
        (*nodes)[i] = address_make(map->members[i].host, map->members[i].port, arena);
    return count;
}

/* Only the commands' names are shown: their arguments can hold personal data. */
static void examine_slow_log(struct session *session, struct address node, cJSON *diagnosis)
{
    struct error error;
    g_autoptr(redisReply) log = redis_client_call_node(
        session->redis, node, REDIS_COMMAND(TEXT("SLOWLOG"), TEXT("GET"), TEXT("128")), &error);
    if (!log) {
        error_prepend(&error, "the slow log can't be read");
        diagnosis_skip(diagnosis, "slow_log", error.message);
        return;
    }
    int64_t now_seconds = clock_wall_ms() / 1000;
    size_t recent = 0;
    const redisReply *slowest = NULL;
    for (size_t i = 0; i < log->elements; i++) {
        const redisReply *entry = log->element[i]; /* id, time, microseconds, words */
        if (!redis_reply_is_array(entry, 4) || !redis_reply_is_array(entry->element[3], 1) ||
            entry->element[1]->integer < now_seconds - RECENT_SECONDS)
            continue;
        recent++;
        if (!slowest || entry->element[2]->integer > slowest->element[2]->integer)
            slowest = entry;
    }
    cJSON_AddNumberToObject(diagnosis, "slow_commands", (double)recent);
    if (!slowest) {
        diagnosis_add(diagnosis, "slow_log", NULL, "no slow commands in the last hour");
        return;
    }
    AUTO_ARENA(arena);
    diagnosis_add(diagnosis, "slow_log",
                  "Each one stalls all clients. See SLOWLOG GET; use SCAN for KEYS, UNLINK for DEL, and read "
                  "big keys in parts.",
                  "slow commands in the last hour: %zu; the slowest was %s, at %.1f ms", recent,
                  key_printable(redis_reply_text(slowest->element[3]->element[0]), &arena),
                  (double)slowest->element[2]->integer / 1000);
}

struct sampling {
    struct session *session;
    struct census *census;
    struct redis_batch redis_batch;
    int64_t wanted; /* keys that the sample still lacks */
    int64_t started_ms;
    bool has_frequencies;
};

static bool measure_keys(struct key_scan *scan, const struct text *keys, size_t count, struct error *error)
{
    struct sampling *sampling = scan->context;
    struct redis_batch *redis_batch = &sampling->redis_batch;
    count = MIN(count, (size_t)sampling->wanted);
    redis_batch_reset(redis_batch);
    for (size_t i = 0; i < count; i++) {
        redis_batch_add(redis_batch, keys[i], REDIS_COMMAND(TEXT("PTTL"), keys[i]));
        redis_batch_add(redis_batch, keys[i], REDIS_COMMAND(TEXT("MEMORY"), TEXT("USAGE"), keys[i]));
        if (sampling->has_frequencies)
            redis_batch_add(redis_batch, keys[i], REDIS_COMMAND(TEXT("OBJECT"), TEXT("FREQ"), keys[i]));
    }
    if (!redis_batch_send(redis_batch, sampling->session->redis, error))
        return false;
    int64_t elapsed_ms = clock_monotonic_ms() - sampling->started_ms;
    for (size_t i = 0, at = 0; i < count; i++, at += 2 + sampling->has_frequencies) {
        if (redis_reply_verdict(redis_batch_reply(redis_batch, at)) == REDIS_FAILED)
            return redis_reply_fail(redis_batch_reply(redis_batch, at), error);
        int64_t left_ms = redis_batch_integer(redis_batch, at, NO_SUCH_KEY);
        if (left_ms == NO_SUCH_KEY)
            continue;
        struct key_facts facts = {
            .key = keys[i],
            .bytes = redis_batch_integer(redis_batch, at + 1, CENSUS_UNKNOWN),
            .frequency = sampling->has_frequencies ? redis_batch_integer(redis_batch, at + 2, CENSUS_UNKNOWN)
                                                   : CENSUS_UNKNOWN,
            .expires_in_ms = left_ms < 0 ? CENSUS_UNKNOWN : left_ms + elapsed_ms,
        };
        census_add(sampling->census, &facts);
        sampling->wanted--;
    }
    progress_add(sampling->session->progress, (int64_t)count);
    scan->is_enough = sampling->wanted == 0;
    return true;
}

static bool examine_keys(struct session *session, struct examination *examination, struct address node,
                         const struct vitals *vitals, cJSON *diagnosis, struct error *error)
{
    struct sampling sampling = {.session = session,
                                .census = census_new(examination->big_key_bytes),
                                .wanted = examination->sample,
                                .started_ms = clock_monotonic_ms(),
                                .has_frequencies = g_str_has_suffix(vitals->policy, "-lfu")};
    struct key_scan scan = {
        .node = node, .pacer = &examination->pacer, .visit = measure_keys, .context = &sampling};
    bool is_scanned = key_scan_run(&scan, session, error);
    if (is_scanned)
        census_judge(sampling.census, vitals->keys, diagnosis);
    census_free(sampling.census);
    redis_batch_free(&sampling.redis_batch);
    return is_scanned;
}

bool doctor_examine(struct session *session, struct examination *examination, struct address node,
                    cJSON *diagnosis, struct error *error)
{
    struct vitals vitals;
    if (!vitals_read(session->redis, session->configuration->redis, node, &vitals, error))
        return false;
    vitals_judge(&vitals, diagnosis);
    examine_slow_log(session, node, diagnosis);
    return vitals.is_replica || examination->sample == 0 ||
           examine_keys(session, examination, node, &vitals, diagnosis, error);
}
