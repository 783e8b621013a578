#include "worker/audit/audit.h"

#include <xxhash.h>

#include "common/clock.h"
#include "common/hash_table.h"
#include "worker/config/write_behind_settings.h"
#include "worker/engine/deleter.h"
#include "worker/fill/cached.h"
#include "worker/fill/identity.h"
#include "worker/session/key_scan.h"

enum { MOST_SUSPECTS = 100000, LARGEST_RANDOM_SAMPLE = 1000000 };

struct suspect {
    struct text key; /* first, so that a suspect is its own key */
    uint64_t digest; /* of what was cached */
};

struct auditor {
    struct session *session;
    struct audit *audit;
    struct rule_query *query;
    struct json_parser *parsers[2];
    struct redis_batch reads;
    struct format_tally formats;

    int64_t share_left;  /* of the sample, on this node */
    GHashTable *sampled; /* of GBytes; NULL if the scan doesn't wrap around */
    GHashTable *suspects;
    struct arena suspect_arena;
    int64_t last_suspected_ms;
    GArray *stale_keys; /* of struct text: those of the suspects that wait for repair */
};

static uint64_t digest_of(struct cached cached)
{
    return XXH3_64bits_withSeed(cached.value.data, cached.value.size, cached.kind);
}

static bool read_both_sides(struct auditor *auditor, struct error *error)
{
    return cached_read(&auditor->reads, auditor->query, error) &&
           session_open_mysql(auditor->session, error) && rule_query_read(auditor->query, error);
}

enum comparison { COMPARED_SAME, COMPARED_DIFFERENT, COMPARED_UNKNOWN };

static enum comparison compare(const struct auditor *auditor, struct cached cached, struct text truth)
{
    if (cached.kind == CACHED_NOTHING)
        return COMPARED_UNKNOWN;
    if (truth.data)
        return cached.kind == CACHED_VALUE && values_are_same(auditor->parsers, cached.value, truth)
                   ? COMPARED_SAME
                   : COMPARED_DIFFERENT;
    /* Applications without the scripts mark an absent row in these two ways. */
    if (cached.value.size == 0 || text_is(cached.value, "null"))
        return COMPARED_SAME;
    return identity_is_exact(auditor->audit->rule) ? COMPARED_DIFFERENT : COMPARED_UNKNOWN;
}

static bool find_suspects(struct auditor *auditor, struct error *error)
{
    struct rule_query *query = auditor->query;
    if (!read_both_sides(auditor, error))
        return false;
    for (size_t i = 0; i < query->count; i++) {
        struct cached cached = cached_at(&auditor->reads, i);
        if (cached_is_foreign(cached, query, i, &auditor->formats))
            continue;
        enum comparison comparison = compare(auditor, cached, query->entries[i].value);
        auditor->audit->checked += comparison != COMPARED_UNKNOWN;
        if (comparison != COMPARED_DIFFERENT)
            continue;
        struct suspect *suspect = ARENA_NEW(&auditor->suspect_arena, struct suspect, 1);
        *suspect =
            (struct suspect){arena_copy(&auditor->suspect_arena, query->entries[i].key), digest_of(cached)};
        g_hash_table_add(auditor->suspects, suspect);
        auditor->last_suspected_ms = clock_monotonic_ms();
    }
    progress_add(auditor->session->progress, (int64_t)query->count);
    rule_query_clear(query);
    return true;
}

static bool convict_batch(struct auditor *auditor, struct error *error)
{
    struct rule_query *query = auditor->query;
    struct audit *audit = auditor->audit;
    if (!read_both_sides(auditor, error))
        return false;
    for (size_t i = 0; i < query->count; i++) {
        const struct query_entry *entry = &query->entries[i];
        const struct suspect *suspect = g_hash_table_lookup(auditor->suspects, &entry->key);
        struct cached cached = cached_at(&auditor->reads, i);
        if (digest_of(cached) != suspect->digest ||
            compare(auditor, cached, entry->value) != COMPARED_DIFFERENT)
            continue;
        audit->stale++;
        if (audit->found_stale)
            audit->found_stale(audit->context, entry->key);
        if (audit->settings.repairs)
            g_array_append_vals(auditor->stale_keys, &suspect->key, 1);
    }
    rule_query_clear(query);
    return true;
}

static bool is_stopping(void *session)
{
    return !session_sleep(session, 0);
}

static bool repair(struct auditor *auditor, struct error *error)
{
    GArray *keys = auditor->stale_keys;
    const struct deleter_options options = {"audit", is_stopping, auditor->session};
    /* By the time of a second delete, the key could hold a write that MySQL lacks. */
    bool is_once = write_behind_settings_of(auditor->session->configuration) != NULL;
    if (keys->len > 0 && !deleter_delete_keys(auditor->session->configuration, &options,
                                              (const struct text *)keys->data, keys->len, is_once, error))
        return false;
    auditor->audit->repaired += keys->len;
    g_array_set_size(keys, 0);
    return true;
}

static bool await_writes(struct session *session, struct error *error)
{
    for (const struct part *const *part = parts_all(); *part; part++) {
        if ((*part)->await_writes && !(*part)->await_writes(session, error))
            return false;
    }
    return true;
}

static bool try_suspects(struct auditor *auditor, struct error *error)
{
    if (g_hash_table_size(auditor->suspects) == 0)
        return true;
    if (!session_sleep(auditor->session,
                       auditor->last_suspected_ms + auditor->audit->settings.grace_ms - clock_monotonic_ms()))
        return error_set(error, "interrupted");
    if (auditor->audit->settings.repairs && !await_writes(auditor->session, error))
        return false;
    FOR_EACH_KEY (struct suspect, suspect, auditor->suspects) {
        rule_query_add_key(auditor->query, suspect->key);
        if (rule_query_is_full(auditor->query) && !convict_batch(auditor, error))
            return false;
    }
    bool is_sound = convict_batch(auditor, error) && repair(auditor, error);
    g_hash_table_remove_all(auditor->suspects);
    arena_reset(&auditor->suspect_arena);
    return is_sound;
}

static bool visit_keys(struct key_scan *scan, const struct text *keys, size_t count, struct error *error)
{
    struct auditor *auditor = scan->context;
    for (size_t i = 0; i < count && auditor->share_left > 0; i++) {
        g_autoptr(GBytes) key = auditor->sampled ? g_bytes_new(keys[i].data, keys[i].size) : NULL;
        if ((key && g_hash_table_contains(auditor->sampled, key)) ||
            !rule_query_add_key(auditor->query, keys[i]))
            continue;
        if (key)
            g_hash_table_add(auditor->sampled, g_steal_pointer(&key));
        auditor->share_left--;
        if (rule_query_is_full(auditor->query) && !find_suspects(auditor, error))
            return false;
    }
    scan->is_enough = auditor->share_left == 0;
    return find_suspects(auditor, error) &&
           (g_hash_table_size(auditor->suspects) < MOST_SUSPECTS || try_suspects(auditor, error));
}

static bool sample_nodes(struct auditor *auditor, struct error *error)
{
    const struct audit_settings *settings = &auditor->audit->settings;
    AUTO_ARENA(arena);
    struct address *nodes;
    int64_t count = (int64_t)redis_client_primaries(auditor->session->redis, &nodes, &arena, error);
    struct pacer pacer = {.per_second = settings->keys_per_second};
    int64_t sample_left = settings->sample > 0 ? settings->sample : INT64_MAX;
    for (int64_t i = 0; i < count && sample_left > 0; i++) {
        struct key_scan scan = {.node = nodes[i],
                                .prefix = refresh_rule_prefix(auditor->audit->rule),
                                .pacer = &pacer,
                                .starts_at_random = auditor->sampled != NULL,
                                .visit = visit_keys,
                                .context = auditor};
        int64_t share = auditor->share_left = MAX(sample_left / (count - i), 1);
        if (!key_scan_run(&scan, auditor->session, error))
            return false;
        sample_left -= share - auditor->share_left;
    }
    return count > 0;
}

bool audit_run(struct session *session, struct audit *audit, struct error *error)
{
    struct rule_query *query = rule_query_open(session, audit->rule, NULL, error);
    if (!query)
        return error_prefix(error, "rule %s", audit->rule->name);
    bool is_random = audit->settings.sample > 0 && audit->settings.sample <= LARGEST_RANDOM_SAMPLE;
    g_autoptr(GHashTable) sampled =
        is_random ? g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL)
                  : NULL;
    g_autoptr(GHashTable) suspects = g_hash_table_new(text_key_hash, text_key_equal);
    g_autoptr(GArray) stale_keys = g_array_new(false, false, sizeof(struct text));
    struct auditor auditor = {.session = session,
                              .audit = audit,
                              .query = query,
                              .parsers = {json_parser_new(), json_parser_new()},
                              .sampled = sampled,
                              .suspects = suspects,
                              .stale_keys = stale_keys};
    bool is_done = sample_nodes(&auditor, error) && try_suspects(&auditor, error);
    audit->uncomparable = format_tally_foreign(&auditor.formats);
    audit->is_complete = is_done;
    is_done =
        is_done && (format_tally_check(&auditor.formats, query->formats_given, error) ||
                    error_prefix(error, "can't compare %" G_GINT64_FORMAT " keys", audit->uncomparable));
    arena_free(&auditor.suspect_arena);
    redis_batch_free(&auditor.reads);
    json_parser_free(auditor.parsers[0]);
    json_parser_free(auditor.parsers[1]);
    rule_query_free(query);
    return is_done || error_prefix(error, "rule %s", audit->rule->name);
}
