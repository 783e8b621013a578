#include "worker/rules/rendering.h"

#include "common/key_names.h"
#include "common/sql/datetime.h"
#include "worker/rules/lookup.h"
#include "worker/rules/prefix.h"
#include "worker/rules/unswept.h"

/* Of the readings of one target's columns. */
enum { MOST_COMBINATIONS = 1024 };

/* The values of a rule's columns in one version of a row. */
struct row_values {
    const struct datum *nodes[TEMPLATE_MOST_COLUMNS];
    struct text texts[TEMPLATE_MOST_COLUMNS]; /* the readings being rendered */
    struct readings {
        const struct text *items;
        size_t count;
    } readings[TEMPLATE_MOST_COLUMNS]; /* only of the ambiguous columns */
    uint64_t unusable, ambiguous;
    uint64_t lost; /* those of the unusable ones that the binlog doesn't give */
};

static struct error *next_fault(const struct rendering *rendering)
{
    return rendering->is_faulty ? rendering->later_fault : rendering->first_fault;
}

/* Call it after writing to next_fault. */
static void keep_fault(struct rendering *rendering, const struct rule *rule)
{
    if (!rendering->is_faulty)
        error_prepend(rendering->first_fault, "rule %s", rule->name);
    rendering->is_faulty = true;
}

static bool is_same_value(const struct datum *left, const struct datum *right)
{
    return left == right ||
           (left && right && left->kind == right->kind && text_equal(left->text, right->text));
}

static void explain_missing_column(const struct rendering *rendering, struct text column)
{
    const struct change_event *event = rendering->event;
    bool is_key_alone = event->operation == CHANGE_DELETE && event->key_columns;
    error_write(
        next_fault(rendering), "the event of %.*s.%.*s has no column %.*s; %s", TEXT_FORMAT(event->database),
        TEXT_FORMAT(event->table), TEXT_FORMAT(column),
        is_key_alone
            ? "a flattened delete holds only the primary key, unless delete.tombstone.handling.mode=rewrite"
            : "check its name, that binlog_row_image=FULL, and that the producer doesn't exclude it");
}

/* Debezium sends a zero date as NULL if the column allows that. */
static void add_zero_dates(const struct column_type *type, enum value_use use, struct value *value)
{
    static const char zeros[] = "0000-00-00 00:00:00.000000";
    enum { DATE_SIZE = 10, SECONDS_SIZE = 19, MOST_DIGITS = 6 };
    if (type->kind != COLUMN_DATE && type->kind != COLUMN_DATETIME && type->kind != COLUMN_TIMESTAMP)
        return;
    value->readings[value->count++] = (struct text){0};
    int scale = type->kind == COLUMN_DATE || value_use_is_date(use) ? 0
                : type->is_declared                                 ? CLAMP(type->scale, 0, MOST_DIGITS)
                                                                    : SCALE_UNSTATED;
    for (int digits = 0; digits <= MOST_DIGITS; digits++) {
        size_t size = type->kind == COLUMN_DATE ? DATE_SIZE : (size_t)(SECONDS_SIZE + (digits > 0) + digits);
        if (scale == SCALE_UNSTATED || digits == scale)
            value->readings[value->count++] = (struct text){zeros, size};
    }
}

/* The binlog is the only account of a change, so a sweep has to stand in for a value that it lacks. */
static void lose_value(struct rendering *rendering, const struct rule *rule, struct text column,
                       bool is_logged)
{
    const struct change_event *event = rendering->event;
    if (!is_logged && !table_types_find(&event->types->table, column)) {
        error_write(next_fault(rendering),
                    "%.*s.%.*s has no column %.*s; check its name, and that the account may select it",
                    TEXT_FORMAT(event->database), TEXT_FORMAT(event->table), TEXT_FORMAT(column));
        keep_fault(rendering, rule);
    } else if (!rendering->lost_column.data) {
        rendering->lost_column = column;
        rendering->loss =
            is_logged ? arena_copy(event->values.arena, text_from(next_fault(rendering)->message)).data
                      : "the event leaves it out; set binlog_row_image=FULL";
    }
}

static void read_column(struct rendering *rendering, const struct planned_rule *planned, size_t index,
                        struct row_values *values)
{
    const struct template_column *column = &planned->rule->columns.items[index];
    const struct datum *node = values->nodes[index];
    uint64_t bit = UINT64_C(1) << index;
    bool is_open = planned->open_columns & bit;
    struct value value;
    values->unusable |= bit;
    values->ambiguous &= ~bit;
    values->lost &= ~bit;
    const struct value_source *source = &rendering->values;
    struct value_source in_own_zone;
    if (column->zone) {
        in_own_zone = *source;
        in_own_zone.application_zone = column->zone;
        source = &in_own_zone;
    }
    bool is_read = node && value_decode(source, &planned->types[index], column->use, node, &value,
                                        next_fault(rendering));
    if (!is_read && rendering->event->facts.format == MESSAGE_BINLOG) {
        values->lost |= bit;
        lose_value(rendering, planned->rule, column->name, node);
        return;
    }
    if (!node) {
        explain_missing_column(rendering, column->name);
        keep_fault(rendering, planned->rule);
        return;
    }
    if (!is_read) {
        error_prepend(next_fault(rendering), "column %.*s", TEXT_FORMAT(column->name));
        keep_fault(rendering, planned->rule);
        rendering->wants_types |= is_open;
        return;
    }
    if (node->kind == DATUM_NULL && rendering->values.dialect == DIALECT_DEBEZIUM) {
        add_zero_dates(&planned->types[index], column->use, &value);
        if (planned->types[index].kind == COLUMN_UNKNOWN)
            rendering->null_column = column->name;
    }
    if (is_open && column_type_may_hide_zerofill(&planned->types[index]))
        rendering->number_column = column->name;
    if (value.certainty > rendering->certainty) {
        rendering->certainty = value.certainty;
        rendering->uncertain_column = column->name;
        rendering->doubt = value.doubt;
    }
    bool is_guess = is_open && value.certainty != VALUE_CERTAIN;
    rendering->wants_types |= is_guess && !column_type_is_complete(&planned->types[index]);
    values->texts[index] = value.count > 0 ? value.readings[0] : (struct text){0};
    if (value.count > 1) {
        size_t size = value.count * sizeof *value.readings;
        values->readings[index] = (struct readings){
            memcpy(arena_allocate(rendering->values.arena, size), value.readings, size), value.count};
        values->ambiguous |= bit;
    }
    if (!is_guess || rendering->lists_guesses)
        values->unusable &= ~bit;
}

static bool add_key(struct rendering *rendering, const struct rule *rule, struct effect effect, bool is_tag)
{
    struct error *error = next_fault(rendering);
    struct arena *arena = rendering->list->arena;
    bool is_encoded = effect.kind == EFFECT_PREFIX
                          ? prefix_encode(rule->key_encoding, &effect.key, arena, error)
                          : is_tag || key_encode(rule->key_encoding, &effect.key, arena, error);
    return is_encoded && effect_list_add(rendering->list, &effect, error);
}

static bool add_copies(struct rendering *rendering, const struct rule *rule, const struct rule_target *target,
                       struct template_input input, struct effect effect, size_t step)
{
    struct arena *arena = rendering->list->arena;
    struct text original = effect.key;
    if (effect.kind == EFFECT_PREFIX && !target->key.uses_copy) /* it covers them */
        return true;
    for (int copy = target->key.uses_copy; copy < rule->copies; copy++) {
        if (!effect_list_takes_step(rendering->list, step + (size_t)copy))
            continue;
        char digits[16];
        input.copy = (struct text){digits, (size_t)(datetime_put_digits(digits, copy, 1) - digits)};
        if (!target->key.uses_copy)
            effect.key = copies_name(original, copy, arena);
        else if (!template_render(&target->key, &input, TEXT(""), arena, &effect.key, next_fault(rendering)))
            return false;
        if (!add_key(rendering, rule, effect, false))
            return false;
    }
    return true;
}

/* For one reading of a target in one version of a row: the key, then its copies. */
static size_t steps_per_target(const struct rule *rule)
{
    return 1 + (size_t)rule->copies;
}

static size_t steps_per_version(const struct rule *rule)
{
    return MOST_COMBINATIONS * steps_per_target(rule);
}

static bool add_lookup(struct rendering *rendering, const struct rule *rule,
                       const struct template_input *input, size_t step)
{
    struct effect effect = {.rule = rule->index};
    struct error *error = next_fault(rendering);
    return !effect_list_takes_step(rendering->list, step) ||
           (lookup_describe(rule, input, rendering->types, &effect, rendering->list->arena, error) &&
            (!effect.key.data || effect_list_add(rendering->list, &effect, error)));
}

/* `last` is the effect of the row's other version or the last reading, which a filter may have made the same.
 */
static bool add_target(struct rendering *rendering, const struct rule *rule, const struct rule_target *target,
                       const struct template_input *input, struct effect *last, size_t step)
{
    if (effect_list_has_ended(rendering->list))
        return true;
    if (target == &rule->lookup_target)
        return add_lookup(rendering, rule, input, step);
    struct arena *arena = rendering->list->arena;
    struct error *error = next_fault(rendering);
    bool is_tag = target->kind == TARGET_TAG;
    struct effect effect = {.kind = target->kind == TARGET_PREFIX ? EFFECT_PREFIX : EFFECT_DELETE,
                            .rule = rule->index,
                            .target = target->index,
                            .reading = rendering->reading,
                            .second_delete_after_ms = rule->second_delete_after_ms};
    if (!template_render(&target->key, input, is_tag ? TEXT(TAG_KEY_PREFIX) : TEXT(""), arena, &effect.key,
                         error))
        return false;
    if (!effect.key.data)
        return true;
    if (target->field.parts) {
        effect.kind = EFFECT_DELETE_FIELD;
        if (!template_render(&target->field, input, TEXT(""), arena, &effect.field, error))
            return false;
        if (!effect.field.data)
            return true;
        if (!key_encode(rule->field_encoding, &effect.field, arena, error))
            return false;
    }
    if (last->key.data && text_equal(last->key, effect.key) && text_equal(last->field, effect.field))
        return true;
    *last = effect;
    return (!effect_list_takes_step(rendering->list, step) || add_key(rendering, rule, effect, is_tag)) &&
           (is_tag || rule->copies == 1 || add_copies(rendering, rule, target, *input, effect, step + 1));
}

static size_t count_combinations(const struct row_values *values, uint64_t columns)
{
    size_t count = 1;
    for (; columns && count <= MOST_COMBINATIONS; columns &= columns - 1)
        count *= values->readings[__builtin_ctzll(columns)].count;
    return count;
}

static void choose_combination(struct row_values *values, uint64_t columns, size_t number)
{
    for (; columns; columns &= columns - 1) {
        int column = __builtin_ctzll(columns);
        values->texts[column] = values->readings[column].items[number % values->readings[column].count];
        number /= values->readings[column].count;
    }
}

/* Adds the target under every combination of its columns' readings. One that a filter or an encoding refuses
 * can't be the row's, so that is a fault only if all are refused. */
static bool add_readings(struct rendering *rendering, const struct rule *rule,
                         const struct rule_target *target, struct template_input *input,
                         struct row_values *values, struct effect *last, size_t step)
{
    if (effect_list_has_ended(rendering->list))
        return true;
    uint64_t ambiguous = target->columns & values->ambiguous;
    input->values = values->texts;
    if (!ambiguous)
        return add_target(rendering, rule, target, input, last, step);
    size_t count = count_combinations(values, ambiguous);
    /* Of too many, the first is still added: it is the right one for integers and text. */
    bool has_too_many = count > MOST_COMBINATIONS;
    if (has_too_many)
        count = 1;
    bool is_any_added = false;
    for (size_t i = 0; i < count && !effect_list_has_ended(rendering->list); i++) {
        choose_combination(values, ambiguous, i);
        rendering->reading = is_any_added ? READING_FURTHER : READING_FIRST;
        is_any_added |= add_target(rendering, rule, target, input, last, step + i * steps_per_target(rule));
        is_any_added &= !rendering->list->is_full;
    }
    rendering->reading = READING_ONLY;
    if (has_too_many)
        return error_set(next_fault(rendering),
                         "the values in \"%.200s\" have more than the limit of %d possible decodings "
                         "together; give their types under the rule's `columns`, or configure `mysql`",
                         target->key.source, MOST_COMBINATIONS);
    return is_any_added;
}

/* Producers list the old values in the row's order, so the search goes on from the last match. */
static const struct datum *find_from(const struct datum *row, const struct datum *start, struct text name)
{
    for (const struct datum *value = start; value != datum_end(row); value += value->span) {
        if (text_equal(value->name, name))
            return value;
    }
    return name_find_column(row, name);
}

/* An update with no visible change isn't ignored: what changed may be a column that the producer leaves out.
 */
static bool changes_only_ignored_columns(const struct change_event *event, const struct rule *rule,
                                         const struct change_row *row)
{
    if (rule->ignored_columns.count == 0 || !row->previous ||
        (!event->previous_is_partial && row->previous->count != row->current->count))
        return false;
    bool changes_any = false;
    const struct datum *next = datum_first(row->current);
    DATUM_FOR_EACH (old, row->previous) {
        const struct datum *new = find_from(row->current, next, old->name);
        if (new)
            next = new + new->span;
        if (is_same_value(old, new))
            continue;
        if (!rule_ignores_column(rule, old->name))
            return false;
        changes_any = true;
    }
    return changes_any;
}

/* Returns the columns whose old value differs. */
static uint64_t read_previous(struct rendering *rendering, const struct planned_rule *planned,
                              const struct change_row *row, const struct row_values *current,
                              struct row_values *previous)
{
    const struct change_event *event = rendering->event;
    const struct template_columns *columns = &planned->rule->columns;
    uint64_t changed = 0;
    previous->unusable = current->unusable;
    previous->ambiguous = current->ambiguous;
    previous->lost = 0;
    for (size_t i = 0; i < columns->count; i++) {
        if (!row->previous) {
            rendering->lacks_old_row |= !name_find_column(event->key_columns, columns->items[i].name);
            continue;
        }
        const struct datum *old = name_find_column(row->previous, columns->items[i].name);
        previous->nodes[i] = old || !event->previous_is_partial ? old : current->nodes[i];
        previous->texts[i] = current->texts[i];
        if (current->ambiguous >> i & 1)
            previous->readings[i] = current->readings[i];
        if (!is_same_value(previous->nodes[i], current->nodes[i])) {
            changed |= UINT64_C(1) << i;
            read_column(rendering, planned, i, previous);
        }
    }
    return changed;
}

static struct template_input input_for(const struct rendering *rendering, const struct rule *rule)
{
    const struct change_event *event = rendering->event;
    return (struct template_input){.null_as = rule->null_as,
                                   .database = event->database,
                                   .table = event->table,
                                   .copy = TEXT("0"),
                                   .scratch = rendering->values.arena};
}

static bool may_be_any_field(const struct key_template *field)
{
    const struct filter *form = template_part_form(&field->parts[0]);
    return field->part_count == 1 && !template_is_java_number(field) && !(form && form->entries);
}

static bool add_sweep(struct rendering *rendering, const struct rule *rule, struct rule_target target,
                      const struct swept_table *table)
{
    bool has_many_fields = sweep_template_varies(&target.field, table);
    if (has_many_fields && may_be_any_field(&target.field) && table->sparing.size == 0) {
        target.field = (struct key_template){0};
        has_many_fields = false;
    }
    struct template_input input = input_for(rendering, rule);
    input.database = table->database;
    input.table = table->table;
    if (!has_many_fields && !sweep_template_varies(&target.key, table))
        return add_target(rendering, rule, &target, &input, &(struct effect){0}, rendering->step);
    if (!effect_list_takes_step(rendering->list, rendering->step))
        return true;

    struct arena *arena = rendering->list->arena;
    struct error *error = next_fault(rendering);
    struct effect effect = {.rule = rule->index, .second_delete_after_ms = rule->second_delete_after_ms};
    if (!sweep_describe_target(rule, &target, table, &effect, arena, error))
        return false;
    if (has_many_fields) {
        if (!sweep_limit_to_fitting_fields(rule, &target.field, table, &effect, arena, error))
            return false;
    } else if (target.field.parts) {
        struct text field;
        if (!template_render(&target.field, &input, TEXT(""), arena, &field, error) ||
            !key_encode(rule->field_encoding, &field, arena, error))
            return false;
        sweep_limit_to_field(&effect, field, arena);
    }
    return effect_list_add(rendering->list, &effect, error);
}

static void sweep_in_place_of_key(struct rendering *rendering, const struct rule *rule,
                                  const struct rule_target *target, const struct column_type *types)
{
    const struct swept_table table = {rendering->event->database, rendering->event->table, types,
                                      .is_paced = true};
    if (rendering->on_gap == ON_GAP_REPORT || rule->on_truncate == ON_TRUNCATE_REPORT) {
        unswept_report(
            rule->name,
            "a column value that a key needs is unavailable, and `on_gap` or `on_truncate` is `report`");
    } else if (!add_sweep(rendering, rule, *target, &table)) {
        unswept_report(rule->name, next_fault(rendering)->message);
        keep_fault(rendering, rule);
    }
}

void rendering_sweep_for_lookup(struct rendering *rendering, const struct rule *rule,
                                const struct column_type *types)
{
    for (size_t i = 0; i < rule->target_count; i++, rendering->step += steps_per_target(rule)) {
        if (rule_target_uses_lookup(&rule->targets[i]))
            sweep_in_place_of_key(rendering, rule, &rule->targets[i], types);
    }
}

/* It takes the step of the key that can't be made. */
static void sweep_for_lost_value(struct rendering *rendering, const struct planned_rule *planned,
                                 const struct rule_target *target, size_t step)
{
    size_t row_step = rendering->step;
    rendering->step = step;
    if (target == &planned->rule->lookup_target)
        rendering_sweep_for_lookup(rendering, planned->rule, planned->types);
    else
        sweep_in_place_of_key(rendering, planned->rule, target, planned->types);
    rendering->step = row_step;
}

/* The lookup comes after the others. */
static size_t count_targets(const struct rule *rule)
{
    return rule->target_count + (rule->lookup_text != NULL);
}

static void add_row(struct rendering *rendering, const struct planned_rule *planned,
                    const struct change_row *row)
{
    const struct rule *rule = planned->rule;
    struct row_values current;
    struct row_values previous;
    current.unusable = previous.unusable = current.ambiguous = previous.ambiguous = 0;
    current.lost = previous.lost = 0;
    if (rendering->values.arena->blocks)
        arena_reset(rendering->values.arena);
    for (size_t i = 0; i < rule->columns.count; i++) {
        current.nodes[i] = name_find_column(row->current, rule->columns.items[i].name);
        current.texts[i] = (struct text){0};
        read_column(rendering, planned, i, &current);
    }
    bool is_update = rendering->event->operation == CHANGE_UPDATE;
    uint64_t changed = is_update ? read_previous(rendering, planned, row, &current, &previous) : 0;

    struct template_input input = input_for(rendering, rule);
    for (size_t i = 0; i < count_targets(rule); i++) {
        const struct rule_target *target = i < rule->target_count ? &rule->targets[i] : &rule->lookup_target;
        if (rule_target_uses_lookup(target))
            continue;
        struct effect last = {0};
        size_t step = rendering->step + 2 * i * steps_per_version(rule);
        uint64_t unswept = target->columns & ~rendering->swept_columns;
        if (unswept & previous.lost && !(unswept & current.lost))
            sweep_for_lost_value(rendering, planned, target, step);
        if (target->columns & changed && !(target->columns & previous.unusable) &&
            !add_readings(rendering, rule, target, &input, &previous, &last, step))
            keep_fault(rendering, rule);
        if (!(target->columns & current.unusable) &&
            !add_readings(rendering, rule, target, &input, &current, &last, step + steps_per_version(rule)))
            keep_fault(rendering, rule);
        if (unswept & current.lost)
            sweep_for_lost_value(rendering, planned, target, step + steps_per_version(rule));
    }
    rendering->swept_columns |= current.lost | previous.lost;
}

void rendering_add_rows(struct rendering *rendering, const struct planned_rule *planned)
{
    const struct change_event *event = rendering->event;
    struct effect_list *list = rendering->list;
    rendering->swept_columns = 0;
    rendering->types = planned->types;
    size_t steps = 2 * count_targets(planned->rule) * steps_per_version(planned->rule);
    for (size_t i = 0; i < event->row_count && !effect_list_has_ended(list); i++, rendering->step += steps) {
        if (rendering->step + steps > list->cursor.next_step &&
            effect_list_takes_step(list, MAX(rendering->step, list->cursor.next_step)) &&
            !changes_only_ignored_columns(event, planned->rule, &event->rows[i]))
            add_row(rendering, planned, &event->rows[i]);
    }
}

void rendering_add_sweeps(struct rendering *rendering, const struct rule *rule,
                          const struct swept_table *table)
{
    for (size_t i = 0; i < rule->target_count; i++, rendering->step += steps_per_target(rule)) {
        if (rendering->step + steps_per_target(rule) > rendering->list->cursor.next_step &&
            !add_sweep(rendering, rule, rule->targets[i], table))
            keep_fault(rendering, rule);
    }
}

void rendering_add_found_row(struct rendering *rendering, const struct rule *rule, const struct text *values,
                             const struct found_value *found)
{
    struct template_input input = input_for(rendering, rule);
    input.values = values;
    input.found = found;
    for (const struct rule_target *target = rule->targets; target < rule->targets + rule->target_count;
         target++) {
        if (rule_target_uses_lookup(target) &&
            !add_target(rendering, rule, target, &input, &(struct effect){0}, 0))
            keep_fault(rendering, rule);
    }
}
