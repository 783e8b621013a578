#include "worker/rules/sparing.h"

#include "common/sql/bytes.h"
#include "worker/rules/java_number.h"

/* A gap is a NUL, which SQL doesn't have; one of these; and the group's number. */
enum gap_kind { GAP_TEXT = 't', GAP_BYTES = 'b', GAP_SIZE = 3 };

/* The number of parts in the key and the field together, and one of them. */
static size_t count_parts(const struct rule_target *target)
{
    return target->key.part_count + target->field.part_count;
}

static const struct template_part *part_at(const struct rule_target *target, size_t index)
{
    return index < target->key.part_count ? &target->key.parts[index]
                                          : &target->field.parts[index - target->key.part_count];
}

static void append_gap(GString *sql, const char *before, enum gap_kind kind, size_t group, const char *after)
{
    g_string_append(sql, before);
    g_string_append_len(sql, (const char[]){'\0', (char)kind, (char)group}, GAP_SIZE);
    g_string_append(sql, after);
}

static bool has_filter(const struct template_part *part, enum filter_kind kind)
{
    return part->filter_count > 0 && part->filters[0].kind == kind;
}

/* Appends the condition that a row gives this part's text. False if the text doesn't lead back to the row. */
static bool append_match(GString *sql, const struct linked_table *table, const struct template_part *part,
                         size_t group)
{
    const struct column_type *type = table_types_find(&table->types, part->text);
    g_autofree char *name = g_strndup(part->text.data, part->text.size);
    const struct mysql_column *column = mysql_table_find_column(&table->table, name);
    if (!type || !column || type->kind == COLUMN_TIMESTAMP || part->filter_count > 2)
        return false;
    bool is_hex = has_filter(part, FILTER_HEX) || has_filter(part, FILTER_UUID);
    bool is_folded = has_filter(part, FILTER_LOWER) || has_filter(part, FILTER_UPPER);
    if (part->filter_count == 2 && (!is_hex || part->filters[1].kind != FILTER_UPPER))
        return false;
    sql_append(sql, " AND %n = ", name);
    if (has_filter(part, FILTER_JAVA_NUMBER)) {
        append_gap(sql, "CAST(CONV(HEX(RIGHT(", GAP_BYTES, group, "");
        sql_append(sql, ", %d)), 16, -10) AS SIGNED)", (int64_t)part->filters[0].java_number->size);
        return type->kind == COLUMN_INTEGER;
    }
    if (type->kind == COLUMN_BINARY) {
        append_gap(sql, is_hex ? "UNHEX(REPLACE(" : "", is_hex ? GAP_TEXT : GAP_BYTES, group,
                   is_hex ? ", '-', ''))" : "");
        return is_hex || part->filter_count == 0;
    }
    /* MySQL finds rows by other spellings too, but those give other keys. */
    append_gap(sql, "", GAP_TEXT, group, "");
    sql_append(sql, " AND CAST(%s(CONVERT(%n USING utf8mb4)) AS BINARY) = ",
               has_filter(part, FILTER_UPPER) ? "UPPER"
               : part->filter_count > 0       ? "LOWER"
                                              : "",
               name);
    append_gap(sql, "", GAP_BYTES, group, "");
    return part->filter_count == 0 || has_filter(part, FILTER_UUID) ||
           (is_folded && g_str_has_suffix(column->collation, "_ci"));
}

static bool append_matches(GString *sql, const struct linked_table *table, const struct rule_target *target)
{
    for (size_t i = 0, group = 0; i < count_parts(target); i++) {
        const struct template_part *part = part_at(target, i);
        if (part->kind == PART_COPY)
            group++;
        else if (part->kind != PART_LITERAL && part->kind != PART_DATABASE && part->kind != PART_TABLE &&
                 (part->kind != PART_COLUMN || !append_match(sql, table, part, group++)))
            return false;
    }
    return true;
}

static bool uses_all(const struct rule_target *target, struct string_list columns)
{
    for (size_t i = 0; i < columns.count; i++) {
        bool is_used = false;
        for (size_t j = 0; j < count_parts(target); j++)
            is_used |= part_at(target, j)->kind == PART_COLUMN &&
                       name_equal(part_at(target, j)->text, text_from(columns.items[i]));
        if (!is_used)
            return false;
    }
    return true;
}

/* The rows that give a key are one, or else all have the same parent and so the same fate. */
bool sparing_is_possible(const struct cascade *cascade, const struct rule_target *target)
{
    const struct mysql_table *table = &cascade->link->child->table;
    bool is_conclusive = uses_all(target, cascade->link->key->columns);
    for (const struct mysql_index *index = table->indexes; index < table->indexes + table->index_count;
         index++)
        is_conclusive |= index->is_unique && !index->is_partial && uses_all(target, index->columns);
    g_autoptr(GString) unused = g_string_new(NULL);
    /* Nothing shows where a value ends that comes last in a prefix. */
    bool is_open =
        target->kind == TARGET_PREFIX && part_at(target, count_parts(target) - 1)->kind != PART_LITERAL;
    return is_conclusive && !is_open && append_matches(unused, cascade->link->child, target);
}

/* A description is in hex: the statement up to its conditions on the foreign key, and then those. */
struct text sparing_describe(const struct cascade *cascade, const struct rule_target *target,
                             const char *const *new_values, struct arena *arena)
{
    const struct linked_table *child = cascade->link->child;
    g_autoptr(GString) sql = g_string_new(NULL);
    sql_append(sql, "EXISTS (SELECT 1 FROM %n.%n WHERE TRUE", child->table.database, child->table.name);
    g_autoptr(GString) untouched = g_string_new(cascade->is_delete ? " AND (TRUE" : " AND (FALSE");
    bool can_tell = cascade->is_delete;
    for (size_t i = 0; !cascade->is_delete && i < cascade->link->key->columns.count; i++) {
        if (new_values[i])
            sql_append(untouched, " OR NOT (%n <=> %s)", cascade->columns[i].name, new_values[i]);
        can_tell |= new_values[i] != NULL;
    }
    if (!can_tell || !append_matches(sql, child, target))
        return TEXT("");
    const struct text head = bytes_to_hex(sql_text(sql), arena),
                      condition = bytes_to_hex(sql_text(g_string_append_c(untouched, ')')), arena);
    return text_from(arena_format(arena, "%.*s:%.*s", TEXT_FORMAT(head), TEXT_FORMAT(condition)));
}

static size_t size_of_head(struct text description)
{
    return (size_t)((const char *)memchr(description.data, ':', description.size) - description.data) + 1;
}

bool sparing_merge(struct text *description, struct text other, struct arena *arena)
{
    enum { LONGEST_DESCRIPTION = 8 * 1024 };
    size_t head = size_of_head(other);
    const struct text condition = {other.data + head, other.size - head};
    if (!text_starts_with(*description, (struct text){other.data, head}))
        return false;
    if (memmem(description->data + head, description->size - head, condition.data, condition.size))
        return true;
    if (description->size + condition.size > LONGEST_DESCRIPTION)
        return false;
    *description =
        text_from(arena_format(arena, "%.*s%.*s", TEXT_FORMAT(*description), TEXT_FORMAT(condition)));
    return true;
}

void sparing_append_question(GString *sql, struct text description, const struct text *groups, size_t count)
{
    AUTO_ARENA(arena);
    size_t start = sql->len, head = size_of_head(description);
    struct text rest = bytes_from_hex((struct text){description.data, head - 1}, &arena);
    for (const char *gap; (gap = memchr(rest.data, '\0', rest.size));) {
        g_string_append_len(sql, rest.data, gap - rest.data);
        rest = (struct text){gap + GAP_SIZE, rest.size - (size_t)(gap + GAP_SIZE - rest.data)};
        size_t group = (unsigned char)gap[2];
        if (group >= count ||
            (gap[1] == GAP_TEXT && !g_utf8_validate_len(groups[group].data, groups[group].size, NULL))) {
            g_string_append_c(g_string_truncate(sql, start), '0');
            return;
        }
        (gap[1] == GAP_TEXT ? sql_append_text : sql_append_bytes)(sql, groups[group]);
    }
    g_string_append_len(sql, rest.data, (gssize)rest.size);
    rest = bytes_from_hex((struct text){description.data + head, description.size - head}, &arena);
    g_string_append_c(g_string_append_len(sql, rest.data, (gssize)rest.size), ')');
}
