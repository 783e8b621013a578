#include "worker/fill/settings.h"

#include "common/config/value.h"
#include "common/key_names.h"
#include "worker/rules/protected_keys.h"
#include "worker/session/session.h"

/* A key must lead back to its row. */
static bool check_part(const struct template_part *part, const struct template_part *previous,
                       struct error *error)
{
    if (part->kind == PART_LITERAL)
        return true;
    if (part->kind == PART_GROUP)
        return error_set(
            error, "quoted text can't be reversed to find a key's row; compute it as a column of the query");
    if (part->kind != PART_COLUMN)
        return error_set(error, "it can hold only columns of the query");
    if (!previous || previous->kind != PART_LITERAL)
        return error_set(error, "literal text must come before each column, as in product:{id}");
    for (size_t i = 0; i < part->filter_count; i++) {
        const struct filter *filter = &part->filters[i];
        if (!filter_changes_case(filter) && filter->kind != FILTER_HEX && filter->kind != FILTER_UUID)
            return error_set(
                error,
                "the filter %s can't be reversed to find a key's row; compute that column in the query",
                filter->name);
    }
    return true;
}

static bool compile_key(struct refresh_rule *rule, struct arena *arena, struct error *error)
{
    if (!template_compile(rule->key, &rule->columns, &rule->template, arena, error))
        return false;
    const struct template_part *parts = rule->template.parts;
    for (size_t i = 0; i < rule->template.part_count; i++) {
        if (!check_part(&parts[i], i > 0 ? &parts[i - 1] : NULL, error))
            return false;
    }
    if (protected_keys_role(NULL, refresh_rule_prefix(rule)) != KEY_OF_APPLICATION)
        return error_set(error, "keys under " OWN_KEY_PREFIX " are the worker's own");
    return rule->columns.count <= REFRESH_MOST_COLUMNS ||
           error_set(error, "the limit is %d columns", REFRESH_MOST_COLUMNS);
}

bool refresh_rule_compile_key(struct refresh_rule *rule, struct arena *arena, struct error *error)
{
    return compile_key(rule, arena, error) || error_prefix(error, "the key %s", rule->key);
}

static bool finish_rule(void *object, struct arena *arena, struct error *error)
{
    struct refresh_rule *rule = object;
    if (!rule->name)
        rule->name = rule->key;
    struct text query = text_from(rule->query);
    while (query.size > 0 && strchr("; \t\r\n", query.data[query.size - 1]))
        query.size--;
    rule->query = arena_copy(arena, query).data;
    if (!refresh_rule_may_write(rule) && (rule->every_ms != SETTING_UNSET || rule->stale_for_ms > 0))
        return error_set(error, "every and stale_for need a ttl; without one, a rule is only for audit");
    rule->on_change &= refresh_rule_may_write(rule);
    if (rule->ttl_ms == 0 && rule->stale_for_ms > 0)
        return error_set(error, "stale_for needs a ttl above 0");
    if (rule->ttl_ms > 0 && rule->every_ms >= rule->ttl_ms + rule->stale_for_ms)
        return error_set(error, "every must be shorter than ttl, or the keys expire between refreshes");
    return refresh_rule_compile_key(rule, arena, error);
}

static bool finish(void *object, struct arena *arena, struct error *error)
{
    (void)arena;
    const struct refresh_settings *settings = object;
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < settings->rules.count; i++) {
        if (!g_hash_table_add(names, (char *)refresh_rule_at(settings, i)->name))
            return error_set(error, "two rules are called %s", refresh_rule_at(settings, i)->name);
    }
    return settings->rules.count > 0 || error_set(error, "list at least one rule in rules");
}

static const struct setting rule_settings[] = {
    {SETTING("name", SETTING_STRING, struct refresh_rule, name),
     .help = "For `warm NAME`, `audit NAME` and metric labels. The default is the `key`."},
    {SETTING("key", SETTING_STRING, struct refresh_rule, key), .required = true, .check = template_check,
     .help = "A key template over the query's columns, such as `product:{id}`."},
    {SETTING("query", SETTING_STRING, struct refresh_rule, query), .required = true,
     .help = "A `SELECT` with one row for each key: the key's columns, and the bytes to cache as `value`. "
             "The worker adds the conditions, so those columns need an index."},
    {SETTING("hot", SETTING_STRING, struct refresh_rule, hot_condition),
     .help =
         "An SQL condition on the query's columns, such as `featured = 1`. Only those rows are refreshed and "
         "warmed; `audit` judges every key."},
    {SETTING("ttl", SETTING_DURATION, struct refresh_rule, ttl_ms), .most = "3650d",
     .help = "How long a value lives, plus up to 10% of jitter. 0 is for ever. Without it, the rule is only "
             "for `audit`, and writes nothing."},
    {SETTING("stale_for", SETTING_DURATION, struct refresh_rule, stale_for_ms), .fallback = "0",
     .most = "3650d",
     .help = "Logical expiry: the key lives this long past `ttl`, for readers that pass the same time to "
             "`get.lua`."},
    {SETTING("on_change", SETTING_BOOL, struct refresh_rule, on_change), .fallback = "true",
     .help =
         "Reloads a key after each delete by `invalidate`, at the cost of up to four queries for each batch "
         "of changes. It takes a `ttl`. Turn it off for a rule that is only for `warm` and `audit`."},
    {SETTING("every", SETTING_DURATION, struct refresh_rule, every_ms), .least = "100ms", .most = "30d",
     .help = "Reloads all of the rule's hot keys this often, on one instance at a time."},
    {0},
};
static const struct setting_section rule_section = {sizeof(struct refresh_rule), rule_settings, finish_rule};

static const struct setting settings[] = {
    {SETTING("rules", SETTING_SECTION_LIST, struct refresh_settings, rules), .section = &rule_section,
     .required = true, .help = "The keys and their queries. A reload applies them."},
    {SETTING("keys_per_second", SETTING_INTEGER, struct refresh_settings, keys_per_second),
     .fallback = "10000",
     .help = "The most keys loaded per second, counted separately for changes, schedules and `warm`. 0 is no "
             "limit."},
    {SETTING("lease", SETTING_DURATION, struct refresh_settings, lease_ms), .fallback = "5s",
     .least = "100ms", .most = "10m",
     .help = "How long the query for one batch may take. If the worker dies, readers of a missing key wait "
             "this long."},
    {SETTING("max_pending", SETTING_INTEGER, struct refresh_settings, most_pending), .fallback = "100000",
     .least = "1", .most = "10000000",
     .help = "The most deleted keys that wait for a reload. Further ones stay deleted until a reader loads "
             "them."},
    {0},
};

const struct setting_section refresh_section = {sizeof(struct refresh_settings), settings, finish};

const struct refresh_settings *refresh_settings_of(const struct configuration *configuration)
{
    return configuration_part_settings(configuration, "refresh");
}

bool refresh_require(const struct configuration *configuration, const char *user, char *const *names,
                     struct error *error)
{
    const struct refresh_settings *refresh = refresh_settings_of(configuration);
    if (!configuration_require(refresh, "refresh", user, error) ||
        !session_require_servers(configuration, user, error))
        return false;
    g_autoptr(GPtrArray) list = g_ptr_array_new();
    for (size_t i = 0; i < refresh->rules.count; i++)
        g_ptr_array_add(list, (char *)refresh_rule_at(refresh, i)->name);
    g_ptr_array_add(list, NULL);
    const char *const *known = (const char *const *)list->pdata;
    for (; names && *names; names++) {
        if (g_strv_contains(known, *names))
            continue;
        error_write(error, "no refresh rule is called \"%s\"", *names);
        value_suggest(error, *names, known, "the rules are");
        return false;
    }
    return true;
}

bool refresh_rule_is_named(const struct refresh_rule *rule, char *const *names)
{
    return !*names || g_strv_contains((const char *const *)names, rule->name);
}
