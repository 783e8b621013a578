#include "worker/rules/cascade_rendering.h"

#include "common/hash_table.h"
#include "worker/rules/sparing.h"
#include "worker/rules/table_sweeps.h"
#include "worker/rules/unswept.h"

/* After this many in a message, sweeps leave the parents' values out, so that all further rows share them. */
enum { MOST_SWEEPS_WITH_VALUES = 256 };

struct cascade_rendering {
    struct rendering *rendering;
    const struct change_row *row; /* NULL if unknown */
    const struct cascade *cascade;
    struct planned_rule planned; /* the rule at hand, with the types of the cascade's columns */
    size_t sweeps_with_values;
    GHashTable *shared_sweeps; /* a name for each that has been added */
    struct arena *arena;       /* reset for each row */
};

bool cascade_concerns_rule(const struct cascade *cascade, const struct rule *rule)
{
    bool matters = cascade->is_delete;
    for (size_t i = 0; i < cascade->link->key->columns.count; i++)
        matters |=
            cascade->columns[i].is_changed && !rule_ignores_column(rule, text_from(cascade->columns[i].name));
    return matters && foreign_keys_concern_rule(rule, &cascade->link->child->table);
}

/* Whether values for these columns give all of the target's keys. MySQL compares a lookup's inputs as it did
 * the foreign key, so their spelling doesn't matter. */
static bool needs_only(const struct rule *rule, const struct rule_target *target, uint64_t given,
                       uint64_t exact)
{
    return !(target->columns & ~exact) &&
           !(rule_target_uses_lookup(target) && rule->lookup_target.columns & ~given);
}

static bool needs_sweep(const struct cascade *cascade, const struct rule *rule,
                        const struct rule_target *target, uint64_t given, uint64_t exact)
{
    return !needs_only(rule, target, given, exact) &&
           !(rule_target_uses_lookup(target) && cascade_empties_lookup(cascade, rule));
}

static bool names_parent(const struct cascade *cascade, const struct rule *rule, uint64_t columns)
{
    for (size_t i = 0; i < cascade->link->key->columns.count; i++) {
        bool is_named = false;
        for (size_t j = 0; j < rule->columns.count; j++)
            is_named |= columns >> j & 1 &&
                        name_equal(rule->columns.items[j].name, text_from(cascade->columns[i].name));
        if (!is_named)
            return false;
    }
    return true;
}

static enum cascade_cost choose_sweep(const struct cascade *cascade, const struct rule *rule,
                                      const struct rule_target *target, uint64_t exact)
{
    if (!names_parent(cascade, rule, exact & target->columns) && sparing_is_possible(cascade, target))
        return CASCADE_SPARING;
    return exact & target->columns ? CASCADE_NARROWED : CASCADE_WHOLE;
}

enum cascade_cost cascade_cost_of(const struct cascade *cascade, const struct rule *rule,
                                  const struct rule_target *target)
{
    uint64_t given = 0, exact = 0;
    for (size_t i = 0; i < rule->columns.count; i++) {
        const struct cascaded_column *column = cascade_find_column(cascade, rule->columns.items[i].name);
        given |= (uint64_t)(column && column->origin) << i;
        exact |= (uint64_t)(column && column->origin && !column->is_inexact) << i;
    }
    return needs_sweep(cascade, rule, target, given, exact) ? choose_sweep(cascade, rule, target, exact)
                                                            : CASCADE_EXACT;
}

static struct column_type type_of(const struct cascade_rendering *work, const struct rule *rule,
                                  struct text name)
{
    const struct message_types *sent = work->rendering->event->types;
    const struct cascaded_column *column = cascade_find_column(work->cascade, name);
    return column_type_combine(
        rule ? table_types_find(&rule->configured_types, name) : NULL,
        sent && column && column->origin ? table_types_find(&sent->table, text_from(column->origin)) : NULL,
        table_types_find(&work->cascade->link->child->types, name));
}

/* True if it has exactly one reading, which has no data for NULL. */
static bool read_value(const struct cascade_rendering *work, const struct column_type *type,
                       enum value_use use, const struct datum *node, struct text *text)
{
    struct value_source source = work->rendering->values;
    source.arena = work->arena;
    struct value value;
    struct error unread;
    *text = (struct text){0};
    if (!node || node->kind == DATUM_NULL)
        return node;
    if (type->kind == COLUMN_TIMESTAMP || !value_decode(&source, type, use, node, &value, &unread) ||
        value.count != 1 || value.certainty == VALUE_DOUBTFUL)
        return false;
    *text = value.readings[0];
    return true;
}

/* One version of the rows that the cascade has reached: NULL stands in for each value that isn't known. */
struct child_row {
    struct datum *row;
    struct text *texts;
    /* Sets of the rule's columns. */
    uint64_t given; /* the parent's row has a value for them */
    uint64_t exact; /* and every child spells it in that way */
    uint64_t read;  /* and it is in `texts` */
    uint64_t changed;
};

static struct child_row make_child_row(const struct cascade_rendering *work, bool is_new)
{
    const struct template_columns *columns = &work->planned.rule->columns;
    uint32_t count = (uint32_t)columns->count;
    struct child_row child = {ARENA_NEW(work->arena, struct datum, 1 + count),
                              .texts = ARENA_NEW(work->arena, struct text, count)};
    child.row[0] = (struct datum){.span = 1 + count, .count = count, .kind = DATUM_OBJECT};
    for (size_t i = 0; i < count; i++) {
        const struct cascaded_column *column = cascade_find_column(work->cascade, columns->items[i].name);
        const struct datum *node =
            column ? cascade_value(column, work->rendering->event, work->row, is_new) : NULL;
        bool is_given = node && node->span == 1;
        bool is_exact = is_given && (!column->is_inexact || node->kind == DATUM_NULL);
        child.row[1 + i] = is_given ? *node : (struct datum){.span = 1, .kind = DATUM_NULL};
        child.row[1 + i].name = columns->items[i].name;
        child.given |= (uint64_t)is_given << i;
        child.exact |= (uint64_t)is_exact << i;
        child.changed |= (uint64_t)(column && column->is_changed) << i;
        child.read |= (uint64_t)(is_exact && read_value(work, &work->planned.types[i], columns->items[i].use,
                                                        node, &child.texts[i]))
                      << i;
    }
    return child;
}

/* The rule with only these targets, which is all that rendering needs to see. */
static struct rule narrow_rule(const struct rule *rule, struct rule_target *targets, size_t count)
{
    struct rule narrowed = *rule;
    narrowed.targets = targets;
    narrowed.target_count = count;
    narrowed.ignored_columns.count = 0;
    narrowed.lookup_text = NULL;
    for (size_t i = 0; i < count; i++) {
        if (rule_target_uses_lookup(&targets[i]))
            narrowed.lookup_text = rule->lookup_text;
    }
    return narrowed;
}

static void add_named_keys(struct cascade_rendering *work, const struct child_row *child)
{
    const struct rule *rule = work->planned.rule;
    struct rule_target *targets = ARENA_NEW(work->arena, struct rule_target, rule->target_count);
    size_t count = 0;
    for (size_t i = 0; i < rule->target_count; i++) {
        if (needs_only(rule, &rule->targets[i], child->given, child->given))
            targets[count++] = rule->targets[i];
    }
    if (count == 0)
        return;
    const struct rule narrowed = narrow_rule(rule, targets, count);
    struct planned_rule planned = work->planned;
    planned.rule = &narrowed;
    struct change_event event = *work->rendering->event;
    event.operation = CHANGE_DELETE;
    event.database = text_from(work->cascade->link->child->table.database);
    event.table = text_from(work->cascade->link->child->table.name);
    event.rows = &(struct change_row){.current = child->row};
    event.row_count = 1;
    /* A dead letter would be of the parent's table, which no rule need cover. */
    struct error fault;
    struct rendering own = *work->rendering;
    own.event = &event;
    own.first_fault = &fault;
    own.is_faulty = false;
    rendering_add_rows(&own, &planned);
    work->rendering->step = own.step;
    if (own.is_faulty)
        unswept_report(rule->name, fault.message);
}

/* Turns the placeholders of these columns into literal text. False if a NULL leaves no key. */
static bool fill_in(const struct cascade_rendering *work, struct key_template *template,
                    const struct text *texts, uint64_t columns)
{
    struct template_part *parts = ARENA_NEW(work->arena, struct template_part, template->part_count);
    const struct mysql_table *child = &work->cascade->link->child->table;
    const struct template_input input = {.values = texts,
                                         .database = text_from(child->database),
                                         .table = text_from(child->name),
                                         .null_as = work->planned.rule->null_as,
                                         .scratch = work->arena};
    for (size_t i = 0; i < template->part_count; i++) {
        struct text text;
        struct error unread;
        parts[i] = template->parts[i];
        bool is_known = parts[i].kind == PART_COLUMN
                            ? columns >> parts[i].column & 1
                            : parts[i].kind == PART_GROUP && !(parts[i].group->columns & ~columns) &&
                                  !parts[i].group->uses_copy && !parts[i].group->uses_lookup;
        if (!is_known || template_is_java_number(template) ||
            !template_render_part(&parts[i], &input, &text, &unread))
            continue;
        if (!text.data)
            return false;
        parts[i] = (struct template_part){.kind = PART_LITERAL, .text = text};
    }
    template->parts = template->parts ? parts : NULL;
    return true;
}

static void add_sweep(struct cascade_rendering *work, struct rule_target target, struct text sparing)
{
    const struct rule *rule = work->planned.rule;
    struct rendering *rendering = work->rendering;
    if (rendering->on_gap == ON_GAP_REPORT || rule->on_truncate == ON_TRUNCATE_REPORT) {
        unswept_report(
            rule->name,
            "a foreign key may have cascaded to its rows, and `on_gap` or `on_truncate` is `report`");
        return;
    }
    const struct mysql_table *child = &work->cascade->link->child->table;
    const struct swept_table table = {.database = text_from(child->database),
                                      .table = text_from(child->name),
                                      .types = work->planned.types,
                                      .is_paced = true,
                                      .sparing = sparing};
    const struct rule narrowed = narrow_rule(rule, &target, 1);
    table_sweeps_add_paced(rendering, &narrowed, &table);
}

/* Returns whether any depends on the parent's row. */
static bool list_new_values(const struct cascade_rendering *work, bool uses_values, const char **values)
{
    bool depends_on_row = false;
    for (size_t i = 0; i < work->cascade->link->key->columns.count; i++) {
        const struct cascaded_column *column = &work->cascade->columns[i];
        struct column_type type = type_of(work, NULL, text_from(column->name));
        bool is_comparable = type.kind == COLUMN_INTEGER || type.kind == COLUMN_DECIMAL ||
                             type.kind == COLUMN_DATE || type.kind == COLUMN_TEXT ||
                             type.kind == COLUMN_BINARY;
        struct text text;
        if (!column->is_changed || (!column->is_nulled && !(uses_values && is_comparable)) ||
            !read_value(work, &type, VALUE_USE_TEXT,
                        cascade_value(column, work->rendering->event, work->row, true), &text))
            continue;
        g_autoptr(GString) sql = g_string_new(NULL);
        sql_append_value(sql, type.kind == COLUMN_BINARY ? SQL_LITERAL_BYTES : SQL_LITERAL_TEXT, text);
        values[i] = arena_copy(work->arena, sql_text(sql)).data;
        depends_on_row |= !column->is_nulled;
    }
    return depends_on_row;
}

static void sweep_target(struct cascade_rendering *work, const struct child_row *child, bool is_new,
                         struct rule_target target)
{
    const struct cascade *cascade = work->cascade;
    const struct rule *rule = work->planned.rule;
    bool uses_values = work->sweeps_with_values < MOST_SWEEPS_WITH_VALUES;
    if (!needs_sweep(cascade, rule, &target, child->given, child->exact))
        return;
    uint64_t known = uses_values ? child->read & target.columns : 0;
    enum cascade_cost cost = choose_sweep(cascade, rule, &target, known);
    struct text sparing = TEXT("");
    bool has_values = cost == CASCADE_NARROWED;
    if (cost == CASCADE_SPARING) {
        const char **values = ARENA_NEW(work->arena, const char *, cascade->link->key->columns.count);
        has_values = list_new_values(work, uses_values, values);
        sparing = sparing_describe(cascade, &target, values, work->arena);
    }
    if (cost == CASCADE_NARROWED) {
        if ((is_new && !(target.columns & child->changed)) ||
            !fill_in(work, &target.key, child->texts, known) ||
            !fill_in(work, &target.field, child->texts, known))
            return;
    } else if (!g_hash_table_add(work->shared_sweeps,
                                 g_strdup_printf("%p %d %d %.*s", (const void *)cascade->link->child,
                                                 rule->index, target.index, TEXT_FORMAT(sparing)))) {
        return;
    }
    work->sweeps_with_values += has_values;
    add_sweep(work, target, sparing);
}

static void apply_rule(struct cascade_rendering *work, const struct rule *rule)
{
    work->planned = (struct planned_rule){
        .rule = rule, .types = ARENA_NEW(work->arena, struct column_type, rule->columns.count)};
    for (size_t i = 0; i < rule->columns.count; i++)
        work->planned.types[i] = type_of(work, rule, rule->columns.items[i].name);
    for (int is_new = 0; is_new <= !work->cascade->is_delete; is_new++) {
        const struct child_row child = make_child_row(work, is_new);
        add_named_keys(work, &child);
        for (size_t i = 0; i < rule->target_count; i++)
            sweep_target(work, &child, is_new, rule->targets[i]);
    }
}

void cascade_render(struct rendering *rendering, const struct rule_settings *rules,
                    const struct foreign_keys *keys, const struct table_link *links, GHashTable *reached)
{
    const struct change_event *event = rendering->event;
    AUTO_ARENA(arena);
    g_autoptr(GHashTable) shared_sweeps = string_table_new(NULL);
    g_autoptr(GArray) cascades = g_array_new(false, false, sizeof(struct cascade));
    struct cascade_rendering work = {rendering, .shared_sweeps = shared_sweeps, .arena = &arena};
    for (size_t row = 0; row < MAX(event->row_count, 1) && !effect_list_has_ended(rendering->list); row++) {
        work.row = event->row_count > 0 ? &event->rows[row] : NULL;
        arena_reset(&arena);
        cascade_follow(keys, links, event, work.row, g_array_set_size(cascades, 0), &arena);
        for (unsigned i = 0; i < cascades->len; i++) {
            work.cascade = &g_array_index(cascades, struct cascade, i);
            g_hash_table_add(reached, (void *)work.cascade->link->child);
            for (size_t j = 0; j < rules->rules.count; j++) {
                if (cascade_concerns_rule(work.cascade, rules_at(rules, j)))
                    apply_rule(&work, rules_at(rules, j));
            }
        }
    }
}
