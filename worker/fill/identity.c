#include "worker/fill/identity.h"

#include "common/sql/bytes.h"
#include "common/sql/datetime.h"
#include "worker/rules/protected_keys.h"

static bool has_filter(const struct template_part *part, enum filter_kind kind)
{
    for (size_t i = 0; i < part->filter_count; i++) {
        if (part->filters[i].kind == kind)
            return true;
    }
    return false;
}

static bool decode_hex(struct text *text, struct arena *arena)
{
    g_autoptr(GString) digits = g_string_new_len(text->data, (gssize)text->size);
    g_string_replace(digits, "-", "", 0);
    *text = bytes_from_hex((struct text){digits->str, digits->len}, arena);
    return text->data;
}

static bool consists_of(struct text text, const char *characters)
{
    for (size_t i = 0; i < text.size; i++) {
        if (!text.data[i] || !strchr(characters, text.data[i]))
            return false;
    }
    return text.size > 0;
}

static bool read_value(const struct template_part *part, enum mysql_value_kind kind, struct text *value,
                       struct arena *arena)
{
    bool is_hex =
        has_filter(part, FILTER_HEX) || (has_filter(part, FILTER_UUID) && kind == MYSQL_VALUE_BYTES);
    if (is_hex && !decode_hex(value, arena))
        return false;
    /* A value of unknown type is deleted as both a number and a date, and MySQL must not get the wrong one.
     */
    if (kind == MYSQL_VALUE_NUMBER)
        return consists_of(*value, "0123456789-.") && !memchr(value->data + 1, '-', value->size - 1);
    struct datetime datetime;
    if (kind == MYSQL_VALUE_TIME)
        return consists_of(*value, "0123456789-.: ") &&
               (datetime_parse(*value, &datetime) || datetime_parse_time(*value, &datetime, &(bool){false}));
    return (kind == MYSQL_VALUE_BYTES || g_utf8_validate_len(value->data, value->size, NULL)) &&
           (is_hex || !memchr(value->data, ':', value->size));
}

/* Where the value of the column at `index` ends in `rest`, or NULL. */
static const char *find_end(const struct key_template *template, size_t index, struct text rest)
{
    if (index + 1 == template->part_count)
        return rest.data + rest.size;
    struct text next = template->parts[index + 1].text;
    if (index + 2 == template->part_count)
        return rest.size >= next.size ? rest.data + rest.size - next.size : NULL;
    return memmem(rest.data, rest.size, next.data, next.size);
}

bool identity_from_key(const struct refresh_rule *rule, const enum mysql_value_kind *kinds, struct text key,
                       struct text *identity, struct arena *arena)
{
    for (size_t i = 0; i < rule->template.part_count; i++) {
        const struct template_part *part = &rule->template.parts[i];
        size_t used = part->text.size;
        if (part->kind == PART_COLUMN) {
            const char *end = find_end(&rule->template, i, key);
            used = end ? (size_t)(end - key.data) : 0;
            identity[part->column] = (struct text){key.data, used};
            if (!end || !read_value(part, kinds[part->column], &identity[part->column], arena))
                return false;
        } else if (!text_starts_with(key, part->text)) {
            return false;
        }
        key = (struct text){key.data + used, key.size - used};
    }
    return key.size == 0;
}

bool identity_is_exact(const struct refresh_rule *rule)
{
    for (size_t i = 0; i < rule->template.part_count; i++) {
        const struct template_part *part = &rule->template.parts[i];
        if (part->kind == PART_COLUMN && (has_filter(part, FILTER_LOWER) || has_filter(part, FILTER_UPPER)))
            return false;
    }
    return true;
}

bool identity_to_key(const struct refresh_rule *rule, const struct text *identity, struct text *key,
                     struct arena *arena, struct error *error)
{
    const struct template_input input = {.values = identity, .scratch = arena};
    return template_render(&rule->template, &input, TEXT(""), arena, key, error) &&
           (!key->data || protected_keys_check(NULL, *key, error));
}
