#include "worker/fill/format_guard.h"

#include "common/clock.h"
#include "worker/fill/cached.h"
#include "worker/session/key_scan.h"

enum {
    KEYS_PER_NODE = 100,
    KEYS_PER_READ = 16, /* the values may be big */
    MOST_SCANNED_PER_NODE = 250000,
    MOST_LISTED = 2000,
    REST_MS_PER_KEY = 10,
    SCANNED_PER_REST_MS = 5,
};

struct value_sample {
    struct rule_query *query;
    struct redis_batch reads;
    struct format_tally tally;
    GHashTable *counted; /* of GBytes: a scan that wraps around meets keys twice */
    int64_t scanned, read;
    const char *node; /* the name of the one being scanned */
    int64_t scanned_before_node, read_before_node;
    int64_t listed;
    bool is_partial;
};

static bool has_evidence(const struct value_sample *sample)
{
    return sample->tally.comparable + format_tally_foreign(&sample->tally) > 0;
}

static bool judge_batch(struct value_sample *sample, struct error *error)
{
    struct rule_query *query = sample->query;
    if (!cached_read(&sample->reads, query, error))
        return false;
    for (size_t i = 0; i < query->count; i++) {
        query->entries[i].is_wanted &=
            format_is_foreign(format_of(cached_at(&sample->reads, i).value), query->formats_given, true);
    }
    if (!rule_query_read(query, error))
        return false;
    for (size_t i = 0; i < query->count; i++) {
        struct text key = query->entries[i].key;
        if (g_hash_table_add(sample->counted, g_bytes_new(key.data, key.size)))
            cached_is_foreign(cached_at(&sample->reads, i), query, i, &sample->tally);
    }
    rule_query_clear(query);
    return true;
}

static bool judge_if_full(struct value_sample *sample, struct error *error)
{
    return sample->query->count < KEYS_PER_READ || judge_batch(sample, error);
}

static bool visit_keys(struct key_scan *scan, const struct text *keys, size_t count, struct error *error)
{
    struct value_sample *sample = scan->context;
    if (g_strcmp0(sample->node, scan->node.name) != 0) {
        sample->node = scan->node.name;
        sample->scanned_before_node = sample->scanned;
        sample->read_before_node = sample->read;
    }
    sample->scanned += (int64_t)count;
    for (size_t i = 0; i < count && !scan->is_enough; i++) {
        sample->read += rule_query_add_key(sample->query, keys[i]) != NULL;
        scan->is_enough = sample->read - sample->read_before_node >= KEYS_PER_NODE;
        if (!judge_if_full(sample, error))
            return false;
    }
    if (!judge_batch(sample, error))
        return false;
    if (scan->prefix.size == 0 && sample->scanned - sample->scanned_before_node >= MOST_SCANNED_PER_NODE)
        scan->is_enough = sample->is_partial = true;
    return true;
}

static bool visit_row(void *context, const struct text *identity, struct error *error)
{
    struct value_sample *sample = context;
    sample->read++;
    return rule_query_add_identity(sample->query, identity, error) && judge_if_full(sample, error) &&
           ++sample->listed < MOST_LISTED;
}

static bool take_sample(struct format_guard *guard, struct value_sample *sample, struct error *error)
{
    bool is_thorough = guard->is_thorough && guard->next_sample_ms == 0;
    /* Without a prefix every key comes back, which is how the search is counted and bounded. */
    struct key_scan scan = {.prefix = is_thorough ? refresh_rule_prefix(guard->rule) : TEXT(""),
                            .pacer = &(struct pacer){0},
                            .starts_at_random = true,
                            .visit = visit_keys,
                            .context = sample};
    bool is_scanned = guard->rule->columns.count > 0 && key_scan_run_everywhere(&scan, guard->session, error);
    if (!judge_batch(sample, error))
        return false;
    if (is_scanned && (has_evidence(sample) || !sample->is_partial))
        return true;
    /* The rows name keys too, where Redis is too big to search or the account has no SCAN. */
    return (rule_query_list(sample->query, visit_row, sample, error) || sample->listed == MOST_LISTED) &&
           judge_batch(sample, error);
}

static bool look_again(struct format_guard *guard, struct error *error)
{
    struct value_sample sample = {.query = rule_query_open(guard->session, guard->rule, NULL, error)};
    if (!sample.query)
        return false;
    sample.counted = g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
    sample.query->takes_any_row = true;
    sample.query->formats_given = guard->formats_given;
    bool is_taken = take_sample(guard, &sample, error);
    guard->formats_given = sample.query->formats_given;
    if (is_taken && has_evidence(&sample))
        guard->is_foreign = !format_tally_check(&sample.tally, guard->formats_given, &guard->reason);
    if (is_taken)
        guard->next_sample_ms =
            clock_monotonic_ms() + sample.read * REST_MS_PER_KEY + sample.scanned / SCANNED_PER_REST_MS;
    g_hash_table_destroy(sample.counted);
    redis_batch_free(&sample.reads);
    rule_query_free(sample.query);
    return is_taken;
}

bool format_guard_check(struct format_guard *guard, struct error *error)
{
    if (clock_monotonic_ms() >= guard->next_sample_ms && !look_again(guard, error))
        return false;
    return !guard->is_foreign ||
           error_set(error,
                     "%s, which the application may be unable to read, so the rule writes nothing; make the "
                     "query give what the application stores, or give the rule keys of its own",
                     guard->reason.message);
}
