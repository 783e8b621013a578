#include "worker/rules/table_rules.h"

#include "common/binlog/input.h"
#include "common/hash_table.h"
#include "common/sql/name.h"

enum { PLANS_MOST_BYTES = 32 * 1024 * 1024 };

struct plans {
    struct table_plan *oldest, *newest;
    const struct rule_settings *settings;
    struct catalog_cache *catalog;
    GHashTable *by_table; /* a set of struct table_plan */
    struct table_plan *last;
    struct arena arena;
};

static unsigned hash_plan(const void *key)
{
    const struct table_plan *plan = key;
    return text_key_hash(&plan->database) * 31 + text_key_hash(&plan->table);
}

static bool is_plan_of(const struct table_plan *plan, struct text database, struct text table)
{
    return text_equal(plan->table, table) && text_equal(plan->database, database);
}

static int equal_plans(const void *left, const void *right)
{
    const struct table_plan *other = right;
    return is_plan_of(left, other->database, other->table);
}

static struct table_plan *make_plan(struct plans *plans, struct text database, struct text table)
{
    struct arena *arena = &plans->arena;
    g_autoptr(GArray) matches = g_array_new(FALSE, FALSE, sizeof(struct planned_rule));
    for (size_t i = 0; i < plans->settings->rules.count; i++) {
        const struct rule *rule = rules_at(plans->settings, i);
        if (!rule_matches_table(rule, database, table))
            continue;
        struct planned_rule planned = {rule, ARENA_NEW(arena, struct column_type, rule->columns.count), 0,
                                       ARENA_NEW(arena, uint32_t, rule->columns.count)};
        g_array_append_val(matches, planned);
    }
    struct table_plan *plan = ARENA_NEW(arena, struct table_plan, 1);
    plan->database = arena_copy(arena, database);
    plan->table = arena_copy(arena, table);
    plan->rule_count = matches->len;
    plan->rules = ARENA_NEW(arena, struct planned_rule, matches->len);
    for (size_t i = 0; i < plan->rule_count; i++)
        plan->rules[i] = g_array_index(matches, struct planned_rule, i);
    return plan;
}

bool plans_have_catalog(const struct plans *plans)
{
    return plans->catalog;
}

struct table_plan *plans_find(struct plans *plans, struct text database, struct text table)
{
    if (plans->last && is_plan_of(plans->last, database, table))
        return plans->last;
    plans->last =
        g_hash_table_lookup(plans->by_table, &(struct table_plan){.database = database, .table = table});
    if (plans->last)
        return plans->last;
    if (plans->arena.reserved > PLANS_MOST_BYTES) {
        g_hash_table_remove_all(plans->by_table);
        arena_reset(&plans->arena);
        plans->oldest = NULL;
    }
    plans->last = make_plan(plans, database, table);
    g_hash_table_add(plans->by_table, plans->last);
    if (plans->oldest)
        plans->newest->next = plans->last;
    else
        plans->oldest = plans->last;
    return plans->newest = plans->last;
}

const struct table_plan *plans_first(const struct plans *plans)
{
    return plans->oldest;
}

static void combine_types(struct table_plan *plan, const struct message_types *message,
                          const struct table_types *catalog)
{
    plan->needs_catalog = false;
    for (size_t i = 0; i < plan->rule_count; i++) {
        struct planned_rule *planned = &plan->rules[i];
        planned->open_columns = 0;
        for (size_t column = 0; column < planned->rule->columns.count; column++) {
            struct text name = planned->rule->columns.items[column].name;
            const struct column_type *configured = table_types_find(&planned->rule->configured_types, name);
            const struct column_type *sent = message ? table_types_find(&message->table, name) : NULL;
            planned->types[column] = column_type_combine(configured, sent, table_types_find(catalog, name));
            if (!configured && !column_type_is_complete(sent))
                planned->open_columns |= UINT64_C(1) << column;
        }
        plan->needs_catalog |= planned->open_columns != 0;
    }
}

static void start_fetching(struct plans *plans, struct table_plan *plan)
{
    if (plan->catalog_entry)
        return;
    plan->catalog_entry = arena_adopt(
        &plans->arena, catalog_cache_add(plans->catalog, plan->database, plan->table), catalog_entry_release);
}

enum catalog_state plans_set_types(struct plans *plans, struct table_plan *plan,
                                   const struct message_types *types, int64_t now_ms)
{
    uint64_t serial = types ? types->serial : 0;
    if (!plan->has_types || plan->message_serial != serial) {
        combine_types(plan, types, NULL);
        plan->has_types = true;
        plan->message_serial = serial;
        plan->catalog_version = 0;
    }
    if (!plan->needs_catalog || !plans->catalog)
        return CATALOG_SETTLED;
    start_fetching(plans, plan);
    struct catalog_view view = catalog_cache_view(plans->catalog, plan->catalog_entry, now_ms);
    if (plan->catalog_version != view.version)
        combine_types(plan, types, view.types);
    plan->catalog_version = view.version;
    return view.state;
}

void plan_note_former_types(struct table_plan *plan, const struct change_event *gap)
{
    AUTO_ARENA(arena);
    struct input input = {.rest = gap->former_types};
    if (input.rest.size > 0) {
        struct text name = input_string(&input);
        struct column_type type;
        struct error unread;
        if (!column_type_parse(input_string(&input), &type, &arena, &unread))
            type.kind = COLUMN_TEXT;
        for (const struct planned_rule *planned = plan->rules; planned < plan->rules + plan->rule_count;
             planned++) {
            for (size_t i = 0; i < planned->rule->columns.count; i++)
                planned->former_kinds[i] =
                    name_equal(planned->rule->columns.items[i].name, name) ? 1U << type.kind : 0;
        }
        plan->former_until_ms = gap->facts.commit_time_ms;
    }
}

void plan_explain_wait(const struct table_plan *plan, struct error *error)
{
    error_write(error, "waiting for the column types of %s.%s from MySQL", plan->database.data,
                plan->table.data);
}

bool plans_recheck_types(struct plans *plans, struct table_plan *plan, int64_t now_ms)
{
    return plan->catalog_entry && catalog_cache_recheck(plans->catalog, plan->catalog_entry, now_ms);
}

void plans_forget_types(struct plans *plans, struct table_plan *plan)
{
    plan->has_types = false;
    if (plan->catalog_entry)
        catalog_cache_forget(plans->catalog, plan->catalog_entry);
}

const struct table_types *plan_catalog_types(struct table_plan *plan, int64_t now_ms)
{
    return plan->catalog_entry ? catalog_cache_peek(plan->catalog_entry, now_ms) : NULL;
}

void plans_refresh(struct plans *plans)
{
    FOR_EACH_KEY (struct table_plan, plan, plans->by_table) {
        plan->learned_serial = 0;
        if (plan->catalog_entry)
            catalog_cache_refresh(plans->catalog, plan->catalog_entry);
    }
}

void plans_forget_all_types(struct plans *plans)
{
    FOR_EACH_KEY (struct table_plan, plan, plans->by_table)
        plans_forget_types(plans, plan);
}

struct plans *plans_new(const struct rule_settings *settings, struct catalog_cache *catalog)
{
    struct plans *plans = g_new(struct plans, 1);
    *plans = (struct plans){
        .settings = settings, .catalog = catalog, .by_table = g_hash_table_new(hash_plan, equal_plans)};
    /* Even if a rule needs no types, an ALTER is compared with them. */
    for (size_t i = 0; catalog && i < settings->rules.count; i++) {
        const struct rule *rule = rules_at(settings, i);
        if (!name_has_wildcard(text_from(rule->table_text)))
            start_fetching(plans, plans_find(plans, rule->pattern.database, rule->pattern.table));
    }
    return plans;
}

void plans_free(struct plans *plans)
{
    g_hash_table_destroy(plans->by_table);
    arena_free(&plans->arena);
    g_free(plans);
}
