#include "worker/rules/lookup.h"

#include <inttypes.h>

#include "common/mysql/sql.h"
#include "common/sql/datetime.h"
#include "common/sql/time_zone.h"
#include "worker/rules/rendering.h"

/* The field is the rule's index, and then texts. Each follows its size, or this if it has no data. */
enum { NO_TEXT = -1 };

static enum sql_literal literal_of(enum column_kind kind)
{
    if (kind == COLUMN_INTEGER || kind == COLUMN_DECIMAL || kind == COLUMN_BIT || kind == COLUMN_YEAR)
        return SQL_LITERAL_NUMBER;
    return kind == COLUMN_BINARY ? SQL_LITERAL_BYTES : SQL_LITERAL_TEXT;
}

static bool append_parts(GString *sql, const struct key_template *template, size_t first, size_t end,
                         const struct template_input *input, const struct column_type *types,
                         struct error *error)
{
    for (const struct template_part *part = template->parts + first; part < template->parts + end; part++) {
        struct text text;
        if (!template_render_part(part, input, &text, error))
            return false;
        if (part->kind == PART_LITERAL) {
            g_string_append_len(sql, text.data, (gssize)text.size);
            continue;
        }
        if (text.size > LONGEST_KEY)
            return error_set(error, "{%.*s} has %zu bytes; the limit in a lookup is %d",
                             TEXT_FORMAT(part->text), text.size, LONGEST_KEY);
        bool has_type = part->kind == PART_COLUMN && part->filter_count == 0;
        sql_append_value(g_string_append_c(sql, ' '),
                         has_type ? literal_of(types[part->column].kind) : SQL_LITERAL_TEXT, text);
        g_string_append_c(sql, ' ');
    }
    return true;
}

static void put_number(GString *field, int32_t number)
{
    g_string_append_len(field, (const char *)&number, sizeof number);
}

static void put_text(GString *field, struct text text)
{
    put_number(field, text.data ? (int32_t)text.size : NO_TEXT);
    if (text.size > 0)
        g_string_append_len(field, text.data, (gssize)text.size);
}

static int32_t take_number(const char **at)
{
    int32_t number;
    memcpy(&number, *at, sizeof number);
    *at += sizeof number;
    return number;
}

static struct text take_text(const char **at)
{
    int32_t size = take_number(at);
    if (size == NO_TEXT)
        return (struct text){0};
    *at += size;
    return (struct text){*at - size, (size_t)size};
}

bool lookup_describe(const struct rule *rule, const struct template_input *input,
                     const struct column_type *types, struct effect *effect, struct arena *arena,
                     struct error *error)
{
    enum { USUAL_BYTES = 500 };
    const struct key_template *template = &rule->lookup.sql;
    bool is_batched = rule->lookup.batched_part != LOOKUP_UNBATCHED;
    size_t batched = is_batched ? (size_t)rule->lookup.batched_part : template->part_count;
    struct template_input arguments = *input;
    arguments.null_as = NULL;
    g_autoptr(GString) sql = g_string_sized_new(USUAL_BYTES);
    if (!append_parts(sql, template, 0, batched, &arguments, types, error))
        return false;
    size_t head_end = is_batched ? (size_t)(strrchr(sql->str, '=') - sql->str) : sql->len;
    size_t value_start = sql->len;
    if (!append_parts(sql, template, batched, batched + is_batched, &arguments, types, error))
        return false;
    size_t tail_start = sql->len;
    if (!append_parts(sql, template, batched + 1, template->part_count, &arguments, types, error))
        return false;
    struct text value = text_trim((struct text){sql->str + value_start, tail_start - value_start});
    if (text_is(value, "NULL"))
        return true;

    g_autoptr(GString) field = g_string_sized_new(USUAL_BYTES);
    put_number(field, rule->index);
    put_text(field, input->database);
    put_text(field, input->table);
    put_text(field, (struct text){sql->str, head_end});
    put_text(field,
             is_batched ? (struct text){sql->str + tail_start, sql->len - tail_start} : (struct text){0});
    for (uint64_t columns = rule->columns_beside_found; columns; columns &= columns - 1)
        put_text(field, input->values[__builtin_ctzll(columns)]);
    effect->kind = EFFECT_LOOKUP;
    effect->key = arena_copy(arena, value);
    effect->field = arena_copy(arena, sql_text(field));
    return true;
}

void lookup_read_terms(struct text field, const struct rule_settings *settings, struct lookup_terms *terms)
{
    const char *at = field.data;
    terms->rule = rules_at(settings, (size_t)take_number(&at));
    terms->database = take_text(&at);
    terms->table = take_text(&at);
    terms->head = take_text(&at);
    terms->tail = take_text(&at);
    for (uint64_t columns = terms->rule->columns_beside_found; columns; columns &= columns - 1)
        terms->values[__builtin_ctzll(columns)] = take_text(&at);
}

void lookup_append_select(GString *sql, const struct lookup_terms *terms, const struct text *values,
                          size_t count)
{
    g_string_append_len(sql, terms->head.data, (gssize)terms->head.size);
    if (!terms->tail.data)
        return;
    for (size_t i = 0; i < count; i++)
        g_string_append_len(g_string_append(sql, i > 0 ? "," : " IN ("), values[i].data,
                            (gssize)values[i].size);
    g_string_append_len(g_string_append_c(sql, ')'), terms->tail.data, (gssize)terms->tail.size);
}

/* The session gives it in UTC. A zero date stays as it is. */
static struct text timestamp_in_zone(struct text value, GTimeZone *zone, struct arena *arena)
{
    struct datetime datetime;
    if (!datetime_parse(value, &datetime) || !datetime_is_real_date(&datetime))
        return value;
    int64_t seconds = datetime_seconds(&datetime);
    datetime_set_seconds(&datetime, seconds + time_zone_offset_at(zone, seconds));
    char *moved = (char *)arena_copy(arena, value).data;
    datetime_put_time(datetime_put_date(moved, &datetime) + 1, &datetime, 0);
    return (struct text){moved, value.size};
}

static struct text bits_as_number(struct text bytes, struct arena *arena)
{
    uint64_t number = 0;
    for (size_t i = 0; i < bytes.size; i++)
        number = number << 8 | (unsigned char)bytes.data[i];
    return text_from(arena_format(arena, "%" PRIu64, number));
}

static struct rendering start_rendering(const struct change_event *event, struct effect_list *list,
                                        struct arena *scratch, struct error *error, struct error *later_fault)
{
    return (struct rendering){.event = event,
                              .list = list,
                              .values.arena = scratch,
                              .first_fault = error,
                              .later_fault = later_fault};
}

bool lookup_add_rows(const struct lookup_terms *terms, const struct mysql_result *rows,
                     GTimeZone *application_zone, struct effect_list *list, struct error *error)
{
    AUTO_ARENA(scratch);
    const struct change_event event = {.database = terms->database, .table = terms->table};
    struct error later_fault;
    struct rendering rendering = start_rendering(&event, list, &scratch, error, &later_fault);
    struct found_value found[TEMPLATE_MOST_COLUMNS];
    for (size_t row = 0; row < rows->row_count; row++) {
        for (size_t i = 0; i < terms->rule->columns.found_count; i++) {
            struct text text = mysql_result_text(rows, row, i);
            if (text.data && rows->types[i] == COLUMN_BIT)
                text = bits_as_number(text, &scratch);
            found[i] = (struct found_value){text, text};
            if (text.data && rows->types[i] == COLUMN_TIMESTAMP)
                found[i].text = timestamp_in_zone(text, application_zone, &scratch);
        }
        rendering_add_found_row(&rendering, terms->rule, terms->values, found);
        if (scratch.blocks)
            arena_reset(&scratch);
    }
    return !rendering.is_faulty;
}

bool lookup_can_be_swept(const struct rule *rule, enum gap_handling on_gap)
{
    for (size_t i = 0; i < rule->target_count; i++) {
        const struct rule_target *target = &rule->targets[i];
        if (target->key.uses_lookup && target->key.parts[0].kind != PART_LITERAL)
            return false;
    }
    return on_gap == ON_GAP_SWEEP && rule->on_truncate != ON_TRUNCATE_REPORT;
}

bool lookup_add_sweeps(const struct lookup_terms *terms, enum gap_handling on_gap, struct effect_list *list,
                       struct error *error)
{
    AUTO_ARENA(scratch);
    const struct change_event event = {.database = terms->database, .table = terms->table};
    struct error later_fault;
    struct rendering rendering = start_rendering(&event, list, &scratch, error, &later_fault);
    rendering.on_gap = on_gap;
    rendering_sweep_for_lookup(&rendering, terms->rule, NULL);
    return !rendering.is_faulty;
}
