#include "worker/engine/template_watch.h"

#include <stdatomic.h>

#include "common/background.h"
#include "common/json/output.h"
#include "common/metrics.h"
#include "common/redis/scan.h"
#include "worker/config/invalidate_settings.h"
#include "worker/rules/sweep.h"
#include "worker/session/key_scan.h"

METRIC(
    sent_metric, METRIC_COUNTER, "invalidate_template_keys_sent_total",
    "First deletes, by template. Once a template has found a key, only a sample is counted, unless it is its "
    "rule's only one.",
    "rule", "template");
METRIC(found_metric, METRIC_COUNTER, "invalidate_template_keys_found_total",
       "Counted first deletes that removed a key.", "rule", "template");
METRIC(suspect_metric, METRIC_GAUGE, "invalidate_template_suspect",
       "1 for a template that has never found a key, and is probably mistyped.", "rule", "template");

enum {
    BATCHES_PER_SAMPLE = 32,
    MISSES_BEFORE_SEARCH = 100, /* and again at ten times as many, in case the cache was cold */
    MISSES_THAT_SUFFICE = 100 * 1000,
    LONGEST_EXAMPLE = 200,
};

/* Up to 5,000,000 keys of a node, using about a tenth of its time. A small sample would miss a rare form. */
enum { MOST_PAGES = 5000, PAUSE_US = 5000 };

enum key_sample_result { KEY_SAMPLE_HAS_ONE, KEY_SAMPLE_HAS_NONE, KEY_SAMPLE_UNKNOWN };

struct template_state {
    struct template_watch *watch;
    const char *rule_name, *name;
    const struct rule *rule; /* NULL once a reload has removed it */
    const struct rule_target *target;
    struct rule_tally *tally;
    struct series *sent, *found, *suspect;
    bool has_found;
    double search_at; /* a number of misses */
    const char *example;
    char *complaint; /* NULL unless it is suspect */
};

struct watched_rule {
    struct rule_tally *tally;
    struct template_state **templates; /* by an effect's target; NULL for delete-cache messages */
    bool has_one_template;
};

/* While the job runs, its thread owns the result. */
struct key_search {
    struct background_job *job;
    const struct configuration *configuration;
    struct template_state *state;
    struct arena arena;
    struct effect sweep;
    atomic_bool is_cancelled;
    enum key_sample_result result;
};

struct template_watch {
    struct event_base *base;
    struct tallies *tallies;
    const struct configuration *configuration;
    struct watched_rule *rules; /* by an effect's rule, plus one */
    struct arena rules_arena;
    GPtrArray *states;
    struct arena states_arena;
    unsigned batches;
    struct key_search search;
};

static void clear_suspicion(struct template_state *state)
{
    g_clear_pointer(&state->complaint, g_free);
    series_set(state->suspect, 0);
}

static void suspect(struct template_state *state, const char *evidence)
{
    if (state->complaint)
        return;
    state->complaint = g_strdup_printf("the template \"%s\" has never found a key in %.0f deletes, such as "
                                       "\"%s\"%s; compare that with the keys that the application uses",
                                       state->name, series_value(state->sent), state->example, evidence);
    log_warning("invalidate: rule %s: %s", state->rule_name, state->complaint);
    series_set(state->suspect, 1);
}

/* A tag exists only while an entry carries it, and some are named only to be safe. */
static bool is_unproven(const struct template_state *state)
{
    return state->rule && !state->has_found && state->target->kind != TARGET_TAG;
}

/* False if the template has no form to search for. */
static bool describe_keys(const struct template_state *state, struct effect *sweep, struct arena *arena)
{
    const struct table_pattern *pattern = &state->rule->pattern;
    bool is_one_table = !memchr(pattern->table.data, '*', pattern->table.size);
    bool is_one_database = !memchr(pattern->database.data, '*', pattern->database.size);
    for (size_t i = 0; i < state->target->key.part_count; i++) {
        if (state->target->key.parts[i].kind == PART_DATABASE && !is_one_database)
            return false;
    }
    struct error unused;
    struct swept_table table = {.database = pattern->database,
                                .table = is_one_table ? pattern->table : TEXT("")};
    return sweep_describe_target(state->rule, state->target, &table, sweep, arena, &unused);
}

static enum key_sample_result search_node(const struct key_search *search, struct redis_client *client,
                                          struct address node, const GRegex *form)
{
    char cursor[REDIS_CURSOR_SIZE] = "0";
    enum key_sample_result result = KEY_SAMPLE_HAS_NONE;
    for (int page = 0; page < MOST_PAGES; page++) {
        if (search->is_cancelled)
            return KEY_SAMPLE_UNKNOWN;
        struct error unused;
        g_autoptr(redisReply) reply =
            redis_client_call_node(client, node,
                                   REDIS_COMMAND(TEXT("SCAN"), text_from(cursor), TEXT("MATCH"),
                                                 search->sweep.key, TEXT("COUNT"), TEXT("1000")),
                                   &unused);
        const redisReply *keys = reply ? redis_scan_read(reply, cursor, &unused) : NULL;
        if (!keys)
            result = KEY_SAMPLE_UNKNOWN;
        for (size_t i = 0; keys && i < keys->elements; i++) {
            struct text key = redis_reply_text(keys->element[i]);
            if (g_regex_match_full(form, key.data, (gssize)key.size, 0, 0, NULL, NULL))
                result = KEY_SAMPLE_HAS_ONE;
        }
        if (result != KEY_SAMPLE_HAS_NONE || strcmp(cursor, "0") == 0)
            break;
        g_usleep(PAUSE_US);
    }
    return result;
}

/* Looks at a bounded sample of each primary's keys for one of the sweep's form. It blocks. */
static void run_search(void *context)
{
    struct key_search *search = context;
    const char *expression = arena_copy(&search->arena, sweep_terms_of(search->sweep.field).sure).data;
    g_autoptr(GRegex) form = g_regex_new(expression, G_REGEX_RAW, 0, NULL);
    g_autoptr(redis_client_t) client = redis_client_new(search->configuration->redis);
    struct error unused;
    struct address *nodes;
    size_t count = form ? redis_client_primaries(client, &nodes, &search->arena, &unused) : 0;
    search->result = count > 0 ? KEY_SAMPLE_HAS_NONE : KEY_SAMPLE_UNKNOWN;
    for (size_t i = 0; i < count && search->result == KEY_SAMPLE_HAS_NONE; i++)
        search->result = search_node(search, client, nodes[i], form);
}

static void clear_search(struct key_search *search)
{
    configuration_release(search->configuration);
    arena_free(&search->arena);
    *search = (struct key_search){0};
}

static void search_next(struct template_watch *watch);

static void finish_search(void *context)
{
    struct key_search *search = context;
    struct template_state *state = search->state;
    if (search->result == KEY_SAMPLE_HAS_NONE && is_unproven(state))
        suspect(state, ", and a search of Redis met no key of that form");
    if (search->result == KEY_SAMPLE_HAS_ONE && series_value(state->sent) < MISSES_THAT_SUFFICE) {
        clear_suspicion(state);
        state->search_at = MISSES_THAT_SUFFICE;
    }
    clear_search(search);
    search_next(state->watch);
}

static bool is_search_due(const struct template_state *state)
{
    return is_unproven(state) && state->search_at < MISSES_THAT_SUFFICE &&
           series_value(state->sent) >= state->search_at;
}

static void search_next(struct template_watch *watch)
{
    struct key_search *search = &watch->search;
    for (unsigned i = 0; !search->job && i < watch->states->len; i++) {
        struct template_state *state = watch->states->pdata[i];
        if (!is_search_due(state))
            continue;
        state->search_at = 10 * series_value(state->sent);
        if (!describe_keys(state, &search->sweep, &search->arena))
            continue;
        search->state = state;
        search->configuration = configuration_hold(watch->configuration);
        search->job = background_start(watch->base, run_search, finish_search, search);
    }
}

static void on_counted(void *context, const struct deletes *deletes)
{
    struct template_state *state = context;
    if (!deletes->is_second) {
        series_add(state->sent, (double)deletes->count);
        series_add(state->found, (double)deletes->found);
    }
    if (deletes->found > 0 && !state->has_found) {
        state->has_found = true;
        if (state->complaint)
            log_info("invalidate: rule %s: the template \"%s\" has found a key", state->rule_name,
                     state->name);
        clear_suspicion(state);
    }
    if (!is_unproven(state) || deletes->count == 0)
        return;
    if (!state->example)
        state->example =
            key_printable((struct text){deletes->key.data, MIN(deletes->key.size, LONGEST_EXAMPLE)},
                          &state->watch->states_arena);
    if (series_value(state->sent) >= MISSES_THAT_SUFFICE)
        suspect(state, "");
    else if (is_search_due(state))
        search_next(state->watch);
}

static struct template_state *find_state(struct template_watch *watch, struct rule_tally *rule,
                                         const char *name)
{
    for (unsigned i = 0; i < watch->states->len; i++) {
        struct template_state *state = watch->states->pdata[i];
        if (state->rule_name == rule->name && strcmp(state->name, name) == 0)
            return state;
    }
    struct template_state *state = ARENA_NEW(&watch->states_arena, struct template_state, 1);
    *state = (struct template_state){.watch = watch,
                                     .rule_name = rule->name,
                                     .name = arena_copy(&watch->states_arena, text_from(name)).data,
                                     .tally = tally_new_part(rule, on_counted, state, &watch->states_arena),
                                     .sent = metric_series(&sent_metric, rule->name, name),
                                     .found = metric_series(&found_metric, rule->name, name),
                                     .suspect = metric_series(&suspect_metric, rule->name, name),
                                     .search_at = MISSES_BEFORE_SEARCH};
    g_ptr_array_add(watch->states, state);
    return state;
}

static const char *name_of(const struct rule_target *target, struct arena *arena)
{
    if (target->kind == TARGET_HASH_FIELD)
        return arena_format(arena, "%s, field %s", target->key.source, target->field.source);
    if (target->kind == TARGET_PREFIX)
        return arena_format(arena, "%s*", target->key.source);
    return target->kind == TARGET_TAG ? arena_format(arena, TAG_KEY_PREFIX "%s", target->key.source)
                                      : target->key.source;
}

static void load_rule(struct template_watch *watch, const struct rule *rule, struct watched_rule *watched)
{
    watched->tally->is_trusted = true;
    watched->has_one_template = rule->target_count == 1;
    watched->templates = ARENA_NEW(&watch->rules_arena, struct template_state *, rule->target_count);
    for (size_t i = 0; i < rule->target_count; i++) {
        struct template_state *state =
            find_state(watch, watched->tally, name_of(&rule->targets[i], &watch->rules_arena));
        state->rule = rule;
        state->target = &rule->targets[i];
        watched->templates[i] = state;
    }
}

void template_watch_load(struct template_watch *watch, const struct configuration *configuration)
{
    const struct rule_settings *rules = &invalidate_settings_of(configuration)->rules;
    for (unsigned i = 0; i < watch->states->len; i++)
        ((struct template_state *)watch->states->pdata[i])->rule = NULL;
    arena_reset(&watch->rules_arena);
    watch->rules = ARENA_NEW(&watch->rules_arena, struct watched_rule, rules->rules.count + 1);
    for (int rule = EFFECT_NO_RULE; rule < (int)rules->rules.count; rule++) {
        watch->rules[rule + 1] =
            (struct watched_rule){.tally = tallies_get(watch->tallies, rules_name(rules, rule))};
        if (rule != EFFECT_NO_RULE)
            load_rule(watch, rules_at(rules, (size_t)rule), &watch->rules[rule + 1]);
    }
    for (unsigned i = 0; i < watch->states->len; i++) {
        struct template_state *state = watch->states->pdata[i];
        if (!state->rule) {
            clear_suspicion(state);
            state->search_at = series_value(state->sent) + MISSES_BEFORE_SEARCH;
        }
    }
    configuration_hold(configuration);
    configuration_release(watch->configuration);
    watch->configuration = configuration;
}

struct rule_tally *template_watch_tally(const struct template_watch *watch, const struct effect *effect)
{
    const struct watched_rule *rule = &watch->rules[effect->rule + 1];
    if (!rule->templates || effect->kind == EFFECT_SWEEP || effect->kind == EFFECT_LOOKUP)
        return rule->tally;
    const struct template_state *state = rule->templates[effect->target];
    struct rule_tally *tally =
        rule->has_one_template || watch->batches % BATCHES_PER_SAMPLE == 0 || is_unproven(state)
            ? state->tally
            : rule->tally;
    return effect->reading == READING_FURTHER ? tally->further : tally;
}

void template_watch_end_batch(struct template_watch *watch)
{
    watch->batches++;
}

cJSON *template_watch_describe(const struct template_watch *watch)
{
    cJSON *list = cJSON_CreateArray();
    for (unsigned i = 0; i < watch->states->len; i++) {
        const struct template_state *state = watch->states->pdata[i];
        if (!state->rule)
            continue;
        cJSON *entry = json_append_object(list);
        cJSON_AddStringToObject(entry, "rule", state->rule_name);
        cJSON_AddStringToObject(entry, "template", state->name);
        cJSON_AddNumberToObject(entry, "keys_sampled", series_value(state->sent));
        cJSON_AddNumberToObject(entry, "keys_found", series_value(state->found));
        if (state->complaint)
            cJSON_AddStringToObject(entry, "error", state->complaint);
    }
    return list;
}

struct template_watch *template_watch_new(struct event_base *base, struct tallies *tallies)
{
    struct template_watch *watch = g_new(struct template_watch, 1);
    *watch = (struct template_watch){.base = base, .tallies = tallies, .states = g_ptr_array_new()};
    return watch;
}

void template_watch_free(struct template_watch *watch)
{
    watch->search.is_cancelled = true;
    background_join(watch->search.job);
    clear_search(&watch->search);
    for (unsigned i = 0; i < watch->states->len; i++)
        clear_suspicion(watch->states->pdata[i]);
    g_ptr_array_free(watch->states, TRUE);
    arena_free(&watch->states_arena);
    arena_free(&watch->rules_arena);
    configuration_release(watch->configuration);
    g_free(watch);
}
