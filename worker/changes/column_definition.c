#include "worker/changes/column_definition.h"

#include "common/sql/name.h"
#include "common/sql/type.h"

enum { MOST_BYTES_PER_CHARACTER = 4, DEFAULT_PRECISION = 10 };

/* The longest value of a string type, which depends on the characters where the limit is in bytes. */
struct capacity {
    int64_t characters, bytes; /* both 0 if unknown */
};

static struct capacity capacity_of(const struct column_type *type)
{
    if (type->most_bytes > 0)
        return (struct capacity){type->most_bytes, type->most_bytes};
    int64_t length = MAX(type->length, 0);
    return (struct capacity){length, type->kind == COLUMN_TEXT ? length * MOST_BYTES_PER_CHARACTER : length};
}

/* CHAR drops trailing spaces, and BINARY adds zeros. */
static bool keeps_strings(const struct column_type *from, const struct column_type *to)
{
    struct capacity needed = capacity_of(from);
    if (needed.bytes == 0 ||
        (to->is_fixed_length && (!from->is_fixed_length || to->padded_to != from->padded_to)))
        return false;
    return to->most_bytes > 0 ? to->most_bytes >= needed.bytes : to->length >= needed.characters;
}

static bool keeps_labels(const struct column_type *from, const struct column_type *to)
{
    bool is_prefix = from->label_count > 0 && from->label_count <= to->label_count;
    for (size_t i = 0; is_prefix && i < from->label_count; i++)
        is_prefix = text_equal(from->labels[i], to->labels[i]);
    return is_prefix;
}

static int whole_digits(const struct column_type *type)
{
    return type->length < 0 ? DEFAULT_PRECISION : type->length - type->scale;
}

static bool keeps_type(const struct column_type *from, const struct column_type *to)
{
    bool keeps_form = from->padded_to == to->padded_to && from->is_unsigned >= to->is_unsigned;
    switch (from->kind == to->kind ? from->kind : COLUMN_UNKNOWN) {
    case COLUMN_INTEGER:
        return keeps_form && to->bits >= from->bits + (from->is_unsigned && !to->is_unsigned);
    case COLUMN_DECIMAL: /* some producers leave out the sizes */
        return keeps_form && from->length >= 0 && MAX(to->scale, 0) >= from->scale &&
               whole_digits(to) >= whole_digits(from);
    case COLUMN_FLOAT:
    case COLUMN_DOUBLE:
        return keeps_form && from->scale == to->scale && (from->scale < 0 || to->length >= from->length);
    case COLUMN_BIT:
        return from->length >= 0 && to->length >= from->length;
    case COLUMN_DATETIME:
    case COLUMN_TIMESTAMP:
    case COLUMN_TIME:
        return MAX(to->scale, 0) >= from->scale;
    case COLUMN_TEXT:
    case COLUMN_BINARY:
        return keeps_strings(from, to);
    case COLUMN_ENUM:
    case COLUMN_SET:
        return keeps_labels(from, to);
    case COLUMN_DATE:
    case COLUMN_YEAR:
    case COLUMN_JSON:
        return true;
    default:
        return false;
    }
}

bool column_definition_keeps_values(const struct column_definition *from, const struct column_definition *to)
{
    bool keeps_characters =
        (to->inherits_character_set && from->inherits_character_set) ||
        (to->character_set.size > 0 && name_equal(from->character_set, to->character_set));
    if (!keeps_characters || from->is_generated || to->is_generated || to->is_required > from->is_required ||
        to->is_auto_increment > from->is_auto_increment)
        return false;
    AUTO_ARENA(scratch);
    struct column_type old, new;
    struct error unread;
    return column_type_parse(from->type, &old, &scratch, &unread) &&
           column_type_parse(to->type, &new, &scratch, &unread) && keeps_type(&old, &new);
}

bool column_definition_takes_default_character_set(const struct column_definition *definition)
{
    AUTO_ARENA(scratch);
    struct column_type type;
    struct error unread;
    bool has_characters = !column_type_parse(definition->type, &type, &scratch, &unread) ||
                          type.kind == COLUMN_TEXT || type.kind == COLUMN_ENUM || type.kind == COLUMN_SET;
    return has_characters && definition->inherits_character_set;
}
