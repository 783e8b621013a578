#include "worker/invalidate/checks/filters.h"

static bool renders_column(const struct key_template *template, size_t column,
                           const struct template_input *input, struct error *error)
{
    for (const struct template_part *part = template->parts; part < template->parts + template->part_count;
         part++) {
        if (part->kind == PART_GROUP && !renders_column(part->group, column, input, error))
            return false;
        if (part->kind == PART_COLUMN && part->column == column &&
            !template_render_part(part, input, &(struct text){0}, error))
            return false;
    }
    return true;
}

void filters_check_values(const struct rule *rule, size_t column, const struct column_type *type,
                          const char *subject, struct findings *findings)
{
    const struct text flags[] = {TEXT("0"), TEXT("1")};
    bool is_flag = (type->kind == COLUMN_BIT || type->bits == 8) && type->length == 1;
    size_t count = is_flag ? G_N_ELEMENTS(flags) : type->kind == COLUMN_ENUM ? type->label_count : 0;
    struct text values[TEMPLATE_MOST_COLUMNS] = {0};
    AUTO_ARENA(scratch);
    const struct template_input input = {.values = values, .scratch = &scratch};
    for (size_t i = 0; i < count; i++) {
        values[column] = is_flag ? flags[i] : type->labels[i];
        for (size_t target = 0; target < rule->target_count; target++) {
            struct error error;
            if (renders_column(&rule->lookup.sql, column, &input, &error) &&
                renders_column(&rule->targets[target].key, column, &input, &error) &&
                renders_column(&rule->targets[target].field, column, &input, &error))
                continue;
            findings_warn(findings, "change the filter",
                          "%s, and a change of a row with \"%.*s\" would be a dead letter: %s", subject,
                          TEXT_FORMAT(values[column]), error.message);
            return;
        }
    }
}
