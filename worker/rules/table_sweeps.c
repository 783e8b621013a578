#include "worker/rules/table_sweeps.h"

#include "common/log_position.h"
#include "common/sql/name.h"
#include "worker/rules/definitions.h"
#include "worker/rules/unswept.h"

struct table_sweeps {
    const struct rule_settings *settings;
    struct plans *plans;
    const struct notices *notices;
    struct definitions definitions;
    struct seen_values *seen; /* by rule */
};

/* One rule to sweep. An empty name stands for any. */
struct duty {
    const struct rule *rule;
    struct text database, table;
    bool is_paced;
    const struct table_change *change; /* the DDL that it is for, if any */
    bool may_hide_ddl;                 /* and no catalog tells the types since */
};

static GArray *new_duties(void)
{
    return g_array_new(FALSE, FALSE, sizeof(struct duty));
}

static void add_duty(GArray *duties, struct duty duty)
{
    g_array_append_val(duties, duty);
}

static void add_table(struct table_sweeps *sweeps, GArray *duties, struct text database, struct text table,
                      const struct table_change *change)
{
    bool is_paced = !change || change->kind != TABLE_REPLACED;
    const struct table_plan *plan = plans_find(sweeps->plans, database, table);
    for (size_t i = 0; table.size > 0 && i < plan->rule_count; i++)
        add_duty(duties, (struct duty){plan->rules[i].rule, database, table, is_paced, .change = change});
    for (size_t i = 0; table.size == 0 && i < sweeps->settings->rules.count; i++) {
        const struct rule *rule = rules_at(sweeps->settings, i);
        if (name_matches(rule->pattern.database, database) &&
            !rule_excludes(rule, database, rule->pattern.table))
            add_duty(duties, (struct duty){rule, database, table, is_paced, .change = change});
    }
}

static struct text only_name(struct text pattern)
{
    return name_has_wildcard(pattern) ? TEXT("") : pattern;
}

static void add_whole_rule(GArray *duties, const struct rule *rule)
{
    add_duty(duties, (struct duty){rule, only_name(rule->pattern.database), only_name(rule->pattern.table),
                                   .is_paced = true});
}

static struct table_plan *plan_of(struct table_sweeps *sweeps, const struct duty *duty)
{
    return duty->database.size > 0 && duty->table.size > 0
               ? plans_find(sweeps->plans, duty->database, duty->table)
               : NULL;
}

static const struct planned_rule *find_planned(const struct table_plan *plan, const struct rule *rule)
{
    for (size_t i = 0; plan && i < plan->rule_count; i++) {
        if (plan->rules[i].rule == rule)
            return &plan->rules[i];
    }
    return NULL;
}

static const struct column_type *types_of(const struct table_plan *plan, const struct rule *rule)
{
    const struct planned_rule *planned = find_planned(plan, rule);
    return planned ? planned->types : NULL;
}

static bool lacks_types(const struct table_plan *plan, const struct rule *rule)
{
    const struct column_type *types = types_of(plan, rule);
    for (size_t i = 0; types && i < rule->columns.count; i++) {
        if (types[i].kind == COLUMN_UNKNOWN)
            return true;
    }
    return false;
}

/* Types narrow a sweep. Those of the table's last rows will do, if this message has none. */
static enum catalog_state find_types(struct table_sweeps *sweeps, const struct rendering *rendering,
                                     const struct duty *duty)
{
    const struct change_event *event = rendering->event;
    struct table_plan *plan = plan_of(sweeps, duty);
    if (!plan || duty->rule->on_truncate == ON_TRUNCATE_REPORT ||
        (plan->has_types && plan->message_serial != 0))
        return CATALOG_SETTLED;
    enum catalog_state state = plans_set_types(
        sweeps->plans, plan, event->table_change_count == 1 ? event->types : NULL, rendering->now_ms);
    if (state == CATALOG_SETTLED || (state == CATALOG_AWAY && !lacks_types(plan, duty->rule)))
        return CATALOG_SETTLED;
    plan_explain_wait(plan, rendering->first_fault);
    return state;
}

void table_sweeps_add_paced(struct rendering *rendering, const struct rule *rule,
                            const struct swept_table *table)
{
    struct error fault;
    struct rendering own = *rendering;
    own.is_faulty = false;
    own.first_fault = &fault;
    rendering_add_sweeps(&own, rule, table);
    rendering->step = own.step;
    if (own.is_faulty)
        unswept_report(rule->name, fault.message);
}

static bool has_column(const struct column_change *column, struct text name)
{
    while (column && !name_equal(column->name, name))
        column = column->next;
    return column;
}

static bool has_other_column(const struct column_change *column, struct text name)
{
    while (column && name_equal(column->name, name))
        column = column->next;
    return column;
}

/* A former type was found by the column's position, which another column may have had before this DDL. */
static void forget_shifted_types(struct table_plan *plan, const struct table_change *change)
{
    for (size_t r = 0; change->displaced && r < plan->rule_count; r++) {
        const struct planned_rule *planned = &plan->rules[r];
        for (size_t i = 0; i < planned->rule->columns.count; i++) {
            struct text name = planned->rule->columns.items[i].name;
            if (has_other_column(change->displaced, name) || has_other_column(change->columns, name))
                planned->former_kinds[i] = 0;
        }
    }
}

/* In a backlog, the types at hand are from after the DDL, and the keys from before it. The DDL tells which
 * columns may have had other types, and rows that no longer fit tell which types. */
static void find_retyped(struct table_plan *plan, const struct rendering *rendering, const struct duty *duty,
                         struct swept_table *table)
{
    enum { CLOCK_MARGIN_MS = 2000 };
    const struct message_facts *facts = &rendering->event->facts;
    const struct table_change *change = duty->change;
    const struct planned_rule *planned = find_planned(plan, duty->rule);
    if (!planned || !change)
        return;
    const struct table_types *catalog = plan_catalog_types(plan, rendering->now_ms);
    bool has_former = facts->commit_time_ms <= plan->former_until_ms + CLOCK_MARGIN_MS;
    if (!has_former && catalog && catalog->read_at_ms + CLOCK_MARGIN_MS < facts->commit_time_ms)
        return;
    bool is_other_table =
        change->kind == TABLE_MIGRATED || (change->kind == TABLE_REPLACED && !change->keeps_columns);
    uint32_t *kinds = ARENA_NEW(rendering->values.arena, uint32_t, duty->rule->columns.count);
    for (size_t i = 0; i < duty->rule->columns.count; i++) {
        struct text name = duty->rule->columns.items[i].name;
        if (is_other_table || has_column(change->displaced, name) || has_column(change->columns, name))
            table->retyped |= UINT64_C(1) << i;
        if (has_former)
            kinds[i] = planned->former_kinds[i];
    }
    table->former_kinds = kinds;
}

static void add_sweeps(struct table_sweeps *sweeps, struct rendering *rendering, const struct duty *duty,
                       bool awaits_types)
{
    const struct rule *rule = duty->rule;
    struct table_plan *plan = plan_of(sweeps, duty);
    struct swept_table table = {duty->database, duty->table,    types_of(plan, rule),
                                awaits_types,   duty->is_paced, .seen = sweeps->seen[rule->index]};
    for (size_t i = 0; duty->may_hide_ddl && i < rule->columns.count; i++)
        table.retyped |= (uint64_t)!table_types_find(&rule->configured_types, rule->columns.items[i].name)
                         << i;
    if (plans_have_catalog(sweeps->plans))
        find_retyped(plan, rendering, duty, &table);
    if (rule->on_truncate != ON_TRUNCATE_REPORT)
        (duty->is_paced ? table_sweeps_add_paced : rendering_add_sweeps)(rendering, rule, &table);
    else if (duty->is_paced)
        unswept_report(rule->name,
                       "changes were missed or values rewritten, and the rule has `on_truncate: report`");
    else if (effect_list_takes_step(rendering->list, rendering->step++) && !awaits_types)
        notices_report(sweeps->notices, NOTICE_NOT_SWEPT,
                       plans_find(sweeps->plans, duty->database, duty->table), TEXT(""), NULL);
}

static enum decode_result carry_out(struct table_sweeps *sweeps, struct rendering *rendering,
                                    const GArray *duties)
{
    enum catalog_state worst = CATALOG_SETTLED;
    for (unsigned i = 0; i < duties->len; i++) {
        enum catalog_state state = find_types(sweeps, rendering, &g_array_index(duties, struct duty, i));
        worst = worst == CATALOG_PENDING || state == CATALOG_SETTLED ? worst : state;
    }
    for (unsigned i = 0; worst != CATALOG_PENDING && i < duties->len; i++)
        add_sweeps(sweeps, rendering, &g_array_index(duties, struct duty, i), worst == CATALOG_AWAY);
    return worst != CATALOG_SETTLED ? DECODE_WAIT : rendering->is_faulty ? DECODE_FAULTY : DECODE_DONE;
}

/* For the copy that an online schema change makes, that of the table itself. */
static struct table_plan *plan_of_change(struct table_sweeps *sweeps, const struct table_change *change)
{
    return plans_find(sweeps->plans, change->database, name_of_original_table(change->table));
}

static void apply_change(struct table_sweeps *sweeps, const struct table_change *change,
                         int64_t changed_at_ms, int64_t now_ms)
{
    struct table_plan *plan = plan_of_change(sweeps, change);
    if (plan->rule_count > 0 || change->table.size == 0)
        definitions_apply(&sweeps->definitions, change, plan_catalog_types(plan, now_ms), changed_at_ms);
    plan = plans_find(sweeps->plans, change->database, change->table);
    plan->learned_serial = 0;
    plans_forget_types(sweeps->plans, plan);
    for (size_t i = 0; i < plan->rule_count; i++)
        sweeps->seen[plan->rules[i].rule->index].events = 0;
}

enum decode_result table_sweeps_add_for_ddl(struct table_sweeps *sweeps, struct rendering *rendering)
{
    const struct change_event *event = rendering->event;
    const struct table_change *changes = event->table_changes, *end = changes + event->table_change_count;
    int64_t changed_at_ms = event->facts.commit_time_ms;
    g_autoptr(GArray) duties = new_duties();
    for (const struct table_change *change = changes; !event->is_snapshot && change < end; change++) {
        forget_shifted_types(plan_of_change(sweeps, change), change);
        if (change->kind == TABLE_REPLACED ||
            definitions_suspect(&sweeps->definitions, change,
                                plan_catalog_types(plan_of_change(sweeps, change), rendering->now_ms),
                                changed_at_ms))
            add_table(sweeps, duties, change->database, change->table, change);
    }
    return carry_out(sweeps, rendering, duties);
}

void table_sweeps_apply_ddl(struct table_sweeps *sweeps, const struct change_event *event, int64_t now_ms)
{
    for (size_t i = 0; i < event->table_change_count; i++)
        apply_change(sweeps, &event->table_changes[i], event->facts.commit_time_ms, now_ms);
}

enum decode_result table_sweeps_add_for_statement(struct table_sweeps *sweeps, struct rendering *rendering)
{
    const struct change_event *event = rendering->event;
    g_autoptr(GArray) duties = new_duties();
    if (event->table.size > 0)
        add_table(sweeps, duties, event->database, event->table, NULL);
    for (size_t i = 0; event->table.size == 0 && i < sweeps->settings->rules.count; i++)
        add_whole_rule(duties, rules_at(sweeps->settings, i));
    return carry_out(sweeps, rendering, duties);
}

static bool has_rule_named(const struct rule_settings *settings, struct text database, struct text table)
{
    for (size_t i = 0; i < settings->rules.count; i++) {
        const struct table_pattern *pattern = &rules_at(settings, i)->pattern;
        if (name_equal(pattern->database, database) && name_equal(pattern->table, table))
            return true;
    }
    return false;
}

static bool starts_with_name(const struct rule *rule)
{
    for (size_t i = 0; i < rule->target_count; i++) {
        if (rule->targets[i].key.parts[0].kind == PART_TABLE ||
            rule->targets[i].key.parts[0].kind == PART_DATABASE)
            return true;
    }
    return false;
}

/* A topic named prefix.database.table holds that table, or its shards. Since a topic can have any name, that
 * spares the other rules only if one names the table in full. */
static void add_topic(struct table_sweeps *sweeps, GArray *duties, const struct topic *topic)
{
    if (topic->feed->table_text) {
        add_table(sweeps, duties, topic->feed->database, topic->feed->table, NULL);
        return;
    }
    struct text prefix = topic->name;
    struct text table = name_take_last_part(&prefix), database = name_take_last_part(&prefix);
    bool is_named = has_rule_named(sweeps->settings, database, table);
    for (size_t i = 0; i < sweeps->settings->rules.count; i++) {
        const struct rule *rule = rules_at(sweeps->settings, i);
        if (!is_named || name_matches(rule->pattern.table, table))
            add_whole_rule(duties, rule);
        /* A template that starts with the table's name can be swept only for a table that is known. */
        if (name_has_wildcard(text_from(rule->table_text)) && database.size > 0 &&
            rule_matches_table(rule, database, table) && starts_with_name(rule))
            add_duty(duties, (struct duty){rule, database, table, .is_paced = true});
    }
}

/* For the templates that start with a name. The oldest come first, so that the steps of a sweep that is
 * rendered in parts keep their numbers. */
static void add_known_tables(struct table_sweeps *sweeps, GArray *duties, struct arena *arena)
{
    for (const struct table_plan *plan = plans_first(sweeps->plans); plan; plan = plan->next) {
        for (size_t i = 0; plan->table.size > 0 && i < plan->rule_count; i++) {
            const struct rule *rule = plan->rules[i].rule;
            if (name_has_wildcard(text_from(rule->table_text)) && starts_with_name(rule))
                add_duty(duties, (struct duty){rule, arena_copy(arena, plan->database),
                                               arena_copy(arena, plan->table), .is_paced = true});
        }
    }
}

static enum decode_result add_for_table_gap(struct table_sweeps *sweeps, struct rendering *rendering)
{
    const struct change_event *event = rendering->event;
    plan_note_former_types(plans_find(sweeps->plans, event->database, event->table), event);
    if (sweeps->settings->on_gap == ON_GAP_SWEEP)
        return table_sweeps_add_for_statement(sweeps, rendering);
    g_autofree char *name =
        g_strdup_printf("%.*s.%.*s", TEXT_FORMAT(event->database), TEXT_FORMAT(event->table));
    unswept_report(name, "a change had no event, and `on_gap` is `report`");
    return DECODE_DONE;
}

enum decode_result table_sweeps_add_for_gap(struct table_sweeps *sweeps, struct rendering *rendering,
                                            const struct topic *topic)
{
    if (rendering->event->table.size > 0)
        return add_for_table_gap(sweeps, rendering);
    if (topic->role == TOPIC_UNLISTED || text_starts_with(topic->name, TEXT(HEARTBEAT_TOPIC_PREFIX)))
        return DECODE_DONE;
    g_autoptr(GArray) duties = new_duties();
    if (topic->role == TOPIC_MESSAGES || topic->role == TOPIC_BOTH)
        unswept_report(topic->name.data,
                       "the topic has a gap: delete-cache messages were lost, and their keys are unknown");
    else if (sweeps->settings->on_gap == ON_GAP_REPORT)
        unswept_report(log_is_binlog(topic->name) ? "the binlog" : topic->name.data,
                       "it has a gap, and `on_gap` is `report`");
    if (topic->role != TOPIC_MESSAGES && sweeps->settings->on_gap == ON_GAP_SWEEP)
        add_topic(sweeps, duties, topic);
    if (log_is_binlog(topic->name) && sweeps->settings->on_gap == ON_GAP_SWEEP)
        add_known_tables(sweeps, duties, rendering->values.arena);
    for (unsigned i = 0; i < duties->len; i++)
        g_array_index(duties, struct duty, i).may_hide_ddl = !plans_have_catalog(sweeps->plans);
    return carry_out(sweeps, rendering, duties);
}

void table_sweeps_learn(struct table_sweeps *sweeps, struct table_plan *plan,
                        const struct change_event *event)
{
    if (event->types && event->types->serial != plan->learned_serial) {
        plan->learned_serial = event->types->serial;
        definitions_learn(&sweeps->definitions, plan->database, plan->table, &event->types->table,
                          event->facts.commit_time_ms);
    }
    for (size_t i = 0; event->row_count > 0 && i < plan->rule_count; i++)
        sweep_learn_values(&sweeps->seen[plan->rules[i].rule->index], plan->rules[i].rule,
                           plan->rules[i].types, event->rows[0].current);
}

void table_sweeps_distrust_columns(struct table_sweeps *sweeps)
{
    definitions_forget(&sweeps->definitions);
    plans_refresh(sweeps->plans);
}

void table_sweeps_forget_types(struct table_sweeps *sweeps)
{
    if (!plans_have_catalog(sweeps->plans)) /* without types, a sweep would take the application's keys */
        return;
    plans_forget_all_types(sweeps->plans);
    for (size_t i = 0; i < sweeps->settings->rules.count; i++) /* a number may have become text */
        sweeps->seen[i] = (struct seen_values){.texts = sweeps->seen[i].texts};
}

struct table_sweeps *table_sweeps_new(const struct rule_settings *settings, struct plans *plans,
                                      const struct notices *notices)
{
    struct table_sweeps *sweeps = g_new(struct table_sweeps, 1);
    *sweeps = (struct table_sweeps){settings, plans, notices,
                                    .seen = g_new0(struct seen_values, settings->rules.count)};
    return sweeps;
}

void table_sweeps_free(struct table_sweeps *sweeps)
{
    definitions_forget(&sweeps->definitions);
    g_free(sweeps->seen);
    g_free(sweeps);
}
