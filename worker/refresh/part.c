#include "common/backoff.h"
#include "common/clock.h"
#include "common/hash_table.h"
#include "common/key_names.h"
#include "common/metrics.h"
#include "common/redis/batch.h"
#include "worker/config/invalidate_settings.h"
#include "worker/engine/observer.h"
#include "worker/fill/loader.h"

METRIC(keys_metric, METRIC_COUNTER, "refresh_keys_total",
       "Keys that a refresh rule set out to load, by result: filled, present, revoked, no_row, foreign or "
       "failed.",
       "rule", "result");
METRIC(dropped_metric, METRIC_COUNTER, "refresh_dropped_total",
       "Deleted keys that were not reloaded because `refresh.max_pending` were waiting.", NULL);

enum { IDLE_WAIT_MS = 60000, RETRY_WAIT_MS = 1000, MOST_KEY_BYTES = 64 * 1024 * 1024 };

/* What a thread keeps of a rule until the next reload. */
struct rule_state {
    struct format_guard guard;
    struct rule_query *query; /* NULL until it is needed, and after a failure */
    int64_t due_ms;           /* on schedule: when to try the rule again */
    bool is_failing, is_owed; /* on schedule; the second keeps a turn whose pass has failed */
};

/* One thread. There are two, so that a long scheduled pass holds up no reload after a change. */
struct runner {
    struct session *session;
    struct pacer pacer;
    bool dry_run;
};

struct key_set {
    GHashTable *keys; /* of struct text */
    struct arena arena;
};

struct refresher {
    struct runner changes, schedule;
    const struct configuration *latest; /* the main thread's */
    struct series *dropped;
    struct key_set taken; /* the keys that `changes` is working on */

    GMutex lock;                             /* guards the rest */
    struct key_set pending;                  /* the deleted keys that wait for a reload; it is bounded */
    const struct refresh_settings *settings; /* of `latest`: they say which keys are wanted */
};

static void clear_state(void *state)
{
    rule_query_free(((struct rule_state *)state)->query);
}

/* Makes `states` have one for each of the latest rules. It may start empty. */
static void take_rules(struct session *session, GArray *states)
{
    if (!session_take_offer(session) && states->len > 0)
        return;
    const struct refresh_settings *settings = refresh_settings_of(session->latest);
    g_array_set_clear_func(states, clear_state);
    g_array_set_size(states, 0);
    for (size_t i = 0; i < settings->rules.count; i++) {
        struct rule_state state = {.guard = {.session = session, .rule = refresh_rule_at(settings, i)}};
        g_array_append_val(states, state);
    }
}

static void publish_counts(struct loader *loader)
{
    for (int result = 0; result < LOAD_RESULTS; result++) {
        series_add(metric_series(&keys_metric, loader->query->rule->name, load_result_names[result]),
                   (double)loader->counts[result]);
        loader->counts[result] = 0;
    }
}

static struct loader make_loader(struct runner *runner, struct rule_query *query, struct format_guard *guard)
{
    const struct refresh_settings *settings = refresh_settings_of(runner->session->latest);
    runner->pacer.per_second = settings->keys_per_second;
    return (struct loader){.query = query,
                           .guard = guard,
                           .pacer = &runner->pacer,
                           .lease_ms = settings->lease_ms,
                           .dry_run = runner->dry_run,
                           .counted = publish_counts};
}

static bool is_wanted(const struct refresh_settings *settings, struct text key)
{
    for (size_t i = 0; i < settings->rules.count; i++) {
        const struct refresh_rule *rule = refresh_rule_at(settings, i);
        if (rule->on_change && text_starts_with(key, refresh_rule_prefix(rule)))
            return true;
    }
    return false;
}

/* Quick, for the invalidation thread. True if the key is the first to wait. */
static bool add_pending(struct refresher *refresher, struct text key)
{
    MUTEX_HOLD(&refresher->lock);
    struct key_set *set = &refresher->pending;
    if (!is_wanted(refresher->settings, key) || g_hash_table_contains(set->keys, &key))
        return false;
    unsigned count = g_hash_table_size(set->keys);
    if (count >= refresher->settings->most_pending || set->arena.reserved > MOST_KEY_BYTES) {
        series_add(refresher->dropped, 1);
        return false;
    }
    struct text *copy = ARENA_NEW(&set->arena, struct text, 1);
    *copy = arena_copy(&set->arena, key);
    g_hash_table_add(set->keys, copy);
    return count == 0;
}

/* Takes all the keys. They last until the next call. */
static const struct key_set *take_pending(struct refresher *refresher)
{
    struct key_set emptied = refresher->taken;
    g_hash_table_remove_all(emptied.keys);
    arena_reset(&emptied.arena);
    MUTEX_HOLD(&refresher->lock);
    refresher->taken = refresher->pending;
    refresher->pending = emptied;
    return &refresher->taken;
}

/* The first delete is answered too, so that the key isn't empty until the second; that one then removes
 * whatever was loaded too early. */
static void notice_delete(void *context, struct text key)
{
    struct refresher *refresher = context;
    if (add_pending(refresher, key))
        session_wake(refresher->changes.session);
}

/* After a failure the keys stay deleted, which is safe. */
static bool reload_keys(struct runner *runner, struct rule_state *state, const struct key_set *set,
                        struct error *error)
{
    const struct refresh_rule *rule = state->guard.rule;
    struct loader loader = make_loader(runner, state->query, &state->guard);
    /* It looks while idle too, since a delete may take the only key that shows the format. */
    bool is_sound = (g_hash_table_size(set->keys) > 0 && !state->guard.is_foreign) ||
                    format_guard_check(&state->guard, error);
    int64_t left_out = 0;
    FOR_EACH_KEY (struct text, key, set->keys) {
        if (!text_starts_with(*key, refresh_rule_prefix(rule)))
            continue;
        if (is_sound && !loader.query) {
            loader.query = state->query = rule_query_open(runner->session, rule, rule->hot_condition, error);
            is_sound = loader.query;
        }
        left_out += !is_sound;
        is_sound = is_sound && loader_add_key(&loader, *key, error);
    }
    if (is_sound && (!loader.query || loader_flush(&loader, error)))
        return true;
    enum load_result result = state->guard.is_foreign ? LOAD_FOREIGN : LOAD_FAILED;
    series_add(metric_series(&keys_metric, rule->name, load_result_names[result]), (double)left_out);
    g_clear_pointer(&state->query, rule_query_free);
    return error_prefix(error, "rule %s", rule->name);
}

/* False if a server has failed. A rule that mustn't write is no reason to delay the others. */
static bool reload_for_all_rules(struct runner *runner, GArray *states, const struct key_set *set)
{
    struct error error, failure;
    bool is_sound = true, are_servers_sound = true;
    for (size_t i = 0; i < states->len; i++) {
        struct rule_state *state = &g_array_index(states, struct rule_state, i);
        if (!state->guard.rule->on_change || reload_keys(runner, state, set, &error))
            continue;
        failure = error;
        is_sound = false;
        are_servers_sound &= state->guard.is_foreign;
    }
    session_report(runner->session, is_sound ? NULL : &failure);
    return are_servers_sound;
}

static void *follow_changes(void *context)
{
    struct refresher *refresher = context;
    struct runner *runner = &refresher->changes;
    g_autoptr(GArray) states = g_array_new(false, false, sizeof(struct rule_state));
    struct backoff backoff = {0};
    do {
        const struct key_set *set = take_pending(refresher);
        take_rules(runner->session, states);
        if (!rule_settings_of(runner->session->latest) || reload_for_all_rules(runner, states, set))
            backoff_reset(&backoff);
        else
            session_sleep(runner->session, backoff_next_ms(&backoff));
    } while (session_wait(runner->session, IDLE_WAIT_MS));
    return NULL;
}

/* The instances share a key that lives for the interval. If Redis loses it, the pass is due anyway. */
static bool claim_turn(struct runner *runner, const struct refresh_rule *rule, bool *is_ours,
                       int64_t *wait_ms, struct error *error)
{
    AUTO_REDIS_BATCH(redis_batch);
    struct text key = text_from(arena_format(&redis_batch.arena, OWN_KEY_PREFIX "refresh:%s", rule->name));
    redis_batch_add(&redis_batch, key,
                    REDIS_COMMAND(TEXT("SET"), key, TEXT("1"), TEXT("NX"), TEXT("PX"),
                                  redis_batch_number(&redis_batch, rule->every_ms)));
    redis_batch_add(&redis_batch, key, REDIS_COMMAND(TEXT("PTTL"), key));
    bool is_sound = redis_batch_run(&redis_batch, runner->session->redis, error);
    if (is_sound) {
        *is_ours = redis_batch_reply(&redis_batch, 0)->type != REDIS_REPLY_NIL;
        *wait_ms = CLAMP(redis_batch_integer(&redis_batch, 1, 0) + 1, 10, rule->every_ms + 1);
    }
    return is_sound;
}

static bool keep_appointment(struct runner *runner, struct rule_state *state, struct error *error)
{
    const struct refresh_rule *rule = state->guard.rule;
    int64_t wait_ms = rule->every_ms, started_ms = clock_monotonic_ms();
    bool is_ours = runner->dry_run;
    bool is_sound = runner->dry_run || claim_turn(runner, rule, &is_ours, &wait_ms, error);
    state->is_owed |= is_ours;
    if (is_sound && state->is_owed) {
        struct loader loader = make_loader(
            runner, rule_query_open(runner->session, rule, rule->hot_condition, error), &state->guard);
        loader.overwrites = true;
        is_sound = loader.query && loader_load_all(&loader, error);
        rule_query_free(loader.query);
        state->is_owed = !is_sound;
    }
    state->due_ms =
        is_sound ? started_ms + wait_ms : clock_monotonic_ms() + MAX(RETRY_WAIT_MS, rule->every_ms / 10);
    return is_sound || error_prefix(error, "rule %s", rule->name);
}

/* Returns how long to wait. */
static int64_t keep_appointments(struct runner *runner, GArray *states)
{
    int64_t next_ms = clock_monotonic_ms() + IDLE_WAIT_MS;
    bool is_any_failing = false;
    for (size_t i = 0; i < states->len; i++) {
        struct rule_state *state = &g_array_index(states, struct rule_state, i);
        struct error error;
        if (state->guard.rule->every_ms == SETTING_UNSET)
            continue;
        if (state->due_ms <= clock_monotonic_ms()) {
            state->is_failing = !keep_appointment(runner, state, &error);
            if (state->is_failing)
                session_report(runner->session, &error);
        }
        is_any_failing |= state->is_failing;
        next_ms = MIN(next_ms, state->due_ms);
    }
    if (!is_any_failing)
        session_report(runner->session, NULL);
    return next_ms - clock_monotonic_ms();
}

static void *follow_schedule(void *context)
{
    struct runner *runner = context;
    g_autoptr(GArray) states = g_array_new(false, false, sizeof(struct rule_state));
    do
        take_rules(runner->session, states);
    while (session_wait(runner->session, keep_appointments(runner, states)));
    return NULL;
}

static bool validate(const struct configuration *configuration, struct error *error)
{
    return refresh_require(configuration, "refresh", NULL, error);
}

static void check(const struct configuration *configuration, struct findings *findings)
{
    const struct refresh_settings *settings = refresh_settings_of(configuration);
    g_autoptr(session_t) session = session_new("refresh", configuration);
    for (size_t i = 0; i < settings->rules.count; i++) {
        const struct refresh_rule *rule = refresh_rule_at(settings, i);
        struct error error;
        struct rule_query *query = rule_query_open(session, rule, rule->hot_condition, &error);
        bool writes = rule->on_change || rule->every_ms != SETTING_UNSET;
        if (query)
            findings_ok(findings, "refresh rule %s: the query runs, and the service %s", rule->name,
                        writes ? "writes its keys" : "writes none of its keys");
        else
            findings_fault(findings,
                           "The query must select the key's columns, those of `hot`, and one called value.",
                           "refresh rule %s: %s", rule->name, error.message);
        if (query && writes &&
            !format_guard_check(&(struct format_guard){.session = session, .rule = rule}, &error))
            findings_fault(findings, "To keep the rule for `audit` alone, remove its ttl.",
                           "refresh rule %s: %s", rule->name, error.message);
        rule_query_free(query);
    }
    session_check_primary(session, findings);
}

static void *start(const struct configuration *configuration, bool dry_run, struct error *error)
{
    (void)error;
    struct refresher *refresher = g_new(struct refresher, 1);
    *refresher = (struct refresher){
        .changes = {.session = session_new("refresh on change", configuration), .dry_run = dry_run},
        .schedule = {.session = session_new("refresh on schedule", configuration), .dry_run = dry_run},
        .latest = configuration_hold(configuration),
        .settings = refresh_settings_of(configuration),
        .pending.keys = g_hash_table_new(text_key_hash, text_key_equal),
        .taken.keys = g_hash_table_new(text_key_hash, text_key_equal),
        .dropped = metric_series(&dropped_metric),
    };
    g_mutex_init(&refresher->lock);
    session_start(refresher->changes.session, follow_changes, refresher);
    session_start(refresher->schedule.session, follow_schedule, &refresher->schedule);
    observer_set(notice_delete, refresher);
    return refresher;
}

static void describe(void *running, cJSON *status)
{
    struct refresher *refresher = running;
    g_mutex_lock(&refresher->lock);
    unsigned count = g_hash_table_size(refresher->pending.keys);
    g_mutex_unlock(&refresher->lock);
    cJSON_AddNumberToObject(status, "pending_keys", count);
    session_describe(refresher->changes.session, status);
    session_describe(refresher->schedule.session, status);
}

static void reload(void *running, const struct configuration *configuration)
{
    struct refresher *refresher = running;
    session_offer(refresher->changes.session, configuration);
    session_offer(refresher->schedule.session, configuration);
    g_mutex_lock(&refresher->lock);
    refresher->settings = refresh_settings_of(configuration);
    g_mutex_unlock(&refresher->lock);
    configuration_release(refresher->latest);
    refresher->latest = configuration_hold(configuration);
}

static void stop(void *running, int64_t deadline_ms)
{
    (void)deadline_ms;
    struct refresher *refresher = running;
    observer_set(NULL, NULL);
    session_stop(refresher->schedule.session);
    session_free(refresher->changes.session);
    session_free(refresher->schedule.session);
    g_hash_table_destroy(refresher->pending.keys);
    g_hash_table_destroy(refresher->taken.keys);
    arena_free(&refresher->pending.arena);
    arena_free(&refresher->taken.arena);
    g_mutex_clear(&refresher->lock);
    configuration_release(refresher->latest);
    g_free(refresher);
}

PART(refresh_part) = {
    .name = "refresh",
    .help = "Keys whose values a query gives. The service reloads them; `warm` fills them, and `audit` "
            "compares them.",
    .section = &refresh_section,
    .validate = validate,
    .check = check,
    .start = start,
    .describe = describe,
    .reload = reload,
    .stop = stop,
};
