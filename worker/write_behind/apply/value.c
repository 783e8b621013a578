#include "worker/write_behind/apply/value.h"

#include "common/sql/bytes.h"
#include "common/write/message.h"

enum {
    SAFE_FLOAT_DIGITS = 37, /* on either side of the point, for a FLOAT as for a DOUBLE */
    SAFE_JSON_DEPTH = 30,   /* MariaDB allows 32 */
};

static bool fill(struct cell *cell, enum cell_form form, enum cell_fit fit, struct text text)
{
    cell->form = form;
    cell->fit = fit;
    cell->text = text;
    return true;
}

static bool explain_misfit(const struct cell *cell, const char *problem, const struct column *column,
                           struct error *error)
{
    if (cell->fit == FIT_NEVER)
        error_write(error, "%s %.100s", problem, column->catalog->declared_type);
    return true;
}

static bool has_digit(struct text text)
{
    for (size_t i = 0; i < text.size; i++) {
        if (g_ascii_isdigit(text.data[i]))
            return true;
    }
    return false;
}

static bool read_exact(const struct column *column, const struct decimal *number, struct cell *cell,
                       struct arena *arena, struct error *error)
{
    if (decimal_to_units(number, column->scale, &cell->units)) {
        bool is_in_range = cell->units >= column->least && cell->units <= column->most;
        cell->form = CELL_UNITS;
        cell->fit = is_in_range || cell_is_added(cell) ? FIT_CERTAIN : FIT_NEVER;
    } else {
        cell->is_rounded = decimal_fraction_digits(number) > column->scale;
        fill(cell, CELL_NUMERAL, cell->is_rounded || cell_is_added(cell) ? FIT_IRREGULAR : FIT_NEVER,
             decimal_format(number, arena));
    }
    if (column->class == CLASS_BIT && cell->fit == FIT_NEVER) /* a BIT(64) takes negative numbers too */
        cell->fit = FIT_IRREGULAR;
    return explain_misfit(cell, "the value is out of range for", column, error);
}

static bool read_wide_decimal(const struct column *column, const struct decimal *number, struct cell *cell,
                              struct arena *arena)
{
    const struct mysql_column *catalog = column->catalog;
    cell->is_rounded = decimal_fraction_digits(number) > catalog->scale;
    bool is_regular =
        !cell->is_rounded && decimal_whole_digits(number) <= catalog->precision - catalog->scale;
    return fill(cell, CELL_NUMERAL, is_regular ? FIT_UNTESTED : FIT_IRREGULAR, decimal_format(number, arena));
}

/* As a string, which the server reads as a DOUBLE whatever stands beside it. */
static bool read_float(const struct column *column, const struct decimal *number, struct text text,
                       struct cell *cell, struct arena *arena)
{
    const struct mysql_column *catalog = column->catalog;
    bool is_plain = catalog->scale < 0;
    bool fits = is_plain && !(catalog->is_unsigned && number->is_negative) &&
                decimal_whole_digits(number) <= SAFE_FLOAT_DIGITS &&
                decimal_fraction_digits(number) <= SAFE_FLOAT_DIGITS;
    enum cell_fit fit = fits ? FIT_CERTAIN : FIT_UNTESTED;
    /* A statement for many rows would round the step to the column's type before adding it. */
    if (cell_is_added(cell))
        fit = is_plain && strcmp(catalog->type, "double") == 0 ? FIT_UNTESTED : FIT_IRREGULAR;
    return fill(cell, CELL_TEXT, fit, arena_copy(arena, text));
}

static bool read_number(const struct column *column, const struct datum *node, struct cell *cell,
                        struct arena *arena, struct error *error)
{
    struct text text = node->kind == DATUM_TRUE    ? TEXT("1")
                       : node->kind == DATUM_FALSE ? TEXT("0")
                                                   : node->text;
    struct decimal number;
    if (!decimal_parse(text, &number)) {
        if (node->kind != DATUM_STRING || column->class == CLASS_BIT)
            return error_set(error, "%.*s is not a number that it can hold", TEXT_EXCERPT(text));
        cell->is_rounded = true;
        bool is_hopeless =
            column->class == CLASS_EXACT && !has_digit(text) && !memchr(text.data, '.', text.size);
        fill(cell, CELL_TEXT, is_hopeless ? FIT_NEVER : FIT_IRREGULAR, arena_copy(arena, text));
        return explain_misfit(cell, "the value is not a number, as it must be for", column, error);
    }
    if (column->class == CLASS_FLOAT)
        return read_float(column, &number, text, cell, arena);
    if (column->class == CLASS_WIDE_DECIMAL)
        return read_wide_decimal(column, &number, cell, arena);
    return read_exact(column, &number, cell, arena, error);
}

static enum cell_fit judge_text(const struct column *column, struct text text)
{
    int64_t characters = 0;
    unsigned char highest = 0;
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        characters += (byte & 0xc0) != 0x80;
        highest = MAX(highest, byte);
    }
    /* The server may drop white space from the end, to make a string fit or to pad it. */
    bool ends_blank = text.size > 0 && (unsigned char)text.data[text.size - 1] <= ' ';
    if (characters > column->catalog->most_characters)
        return ends_blank || column->repertoire == REPERTOIRE_UNKNOWN ? FIT_IRREGULAR : FIT_NEVER;
    enum repertoire needed = highest < 0x80   ? REPERTOIRE_ASCII
                             : highest < 0xf0 ? REPERTOIRE_BASIC_PLANE
                                              : REPERTOIRE_UNICODE;
    return needed <= column->repertoire && (int64_t)text.size <= column->catalog->most_bytes &&
                   !(ends_blank && column->is_fixed_width)
               ? FIT_CERTAIN
               : FIT_UNTESTED;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most SAFE_JSON_DEPTH deep */
static bool is_safe_json(const struct datum *node, int depth)
{
    if (node->kind == DATUM_NUMBER)
        return node->text.size < SAFE_FLOAT_DIGITS && !memchr(node->text.data, 'e', node->text.size) &&
               !memchr(node->text.data, 'E', node->text.size);
    DATUM_FOR_EACH (child, node) {
        if (depth == SAFE_JSON_DEPTH || child->name.size > G_MAXUINT16 || !is_safe_json(child, depth + 1))
            return false;
    }
    return true;
}

static bool read_bytes(const struct column *column, const struct datum *node, struct cell *cell,
                       struct arena *arena, struct error *error)
{
    const struct datum *encoded = write_message_binary_member(node);
    struct text bytes;
    if (encoded) {
        bool is_hex = text_is(encoded->name, "hex");
        bytes = is_hex ? bytes_from_hex(encoded->text, arena) : bytes_from_base64(encoded->text, arena);
        if (!bytes.data)
            return error_set(error, is_hex ? "\"hex\" must hold pairs of hexadecimal digits"
                                           : "\"base64\" must hold standard base64, with its padding");
    } else if (node->kind == DATUM_STRING || node->kind == DATUM_NUMBER) {
        bytes = arena_copy(arena, node->text);
    } else {
        return error_set(error, "write bytes as {\"hex\": \"...\"}, {\"base64\": \"...\"} or a string");
    }
    if (column->class == CLASS_SPATIAL)
        return fill(cell, CELL_BYTES, FIT_IRREGULAR, bytes);

    size_t most = (size_t)column->catalog->most_bytes;
    if (column->is_fixed_width && bytes.size < most) /* as the server would, so that a key finds its row */
        bytes = (struct text){memcpy(ARENA_NEW(arena, char, most), bytes.data, bytes.size), most};
    fill(cell, CELL_BYTES, bytes.size <= most ? FIT_CERTAIN : FIT_NEVER, bytes);
    return explain_misfit(cell, "the value is too long for", column, error);
}

static bool read_null(const struct column *column, struct cell *cell, struct error *error)
{
    bool may_be_replaced = column->catalog->is_auto_increment || column->class == CLASS_TIMESTAMP;
    fill(cell, CELL_NULL,
         column->catalog->is_nullable ? FIT_CERTAIN
         : may_be_replaced            ? FIT_IRREGULAR
                                      : FIT_NEVER,
         TEXT(""));
    return explain_misfit(cell, "it cannot be null: it is a NOT NULL", column, error);
}

static bool read_by_class(const struct column *column, const struct datum *node,
                          const struct time_zones *zones, struct cell *cell, struct arena *arena,
                          struct error *error)
{
    if (node->kind == DATUM_NULL)
        return read_null(column, cell, error);
    if (column_is_numeric(column))
        return read_number(column, node, cell, arena, error);
    if (cell_is_added(cell))
        return error_set(error, "\"add\" needs a numeric column, not a %s", column->catalog->type);
    switch (column->class) {
    case CLASS_BIT:
        return read_number(column, node, cell, arena, error);
    case CLASS_BINARY:
    case CLASS_SPATIAL:
        return read_bytes(column, node, cell, arena, error);
    case CLASS_DATE:
    case CLASS_DATETIME:
    case CLASS_TIMESTAMP:
        if (node->kind != DATUM_STRING)
            return error_set(error,
                             "write a time as a string, such as 2027-01-31 18:30:00 or 2027-01-31T17:30:00Z");
        return time_value_read(column, node->text, zones, cell, arena, error);
    case CLASS_TEXT:
        fill(cell, CELL_TEXT, judge_text(column, node->text), arena_copy(arena, node->text));
        return explain_misfit(cell, "the value is too long for", column, error);
    default:
        break;
    }
    bool fits = column->class == CLASS_JSON
                    ? node->kind != DATUM_STRING && is_safe_json(node, 0)
                    : column->class == CLASS_ENUM && g_hash_table_contains(column->members, &node->text);
    return fill(cell, CELL_TEXT, fits ? FIT_CERTAIN : FIT_UNTESTED, arena_copy(arena, node->text));
}

/* The server might compare anything else as 0, and drop it in silence. */
static bool check_extreme(const struct column *column, const struct datum *node, const struct cell *cell,
                          struct error *error)
{
    const char *change = write_change_name(cell->change);
    struct decimal number;
    struct datetime time;
    bool is_negative;
    if (column_is_numeric(column) || column->class == CLASS_YEAR)
        return decimal_parse(node->text, &number) ||
               error_set(error, "\"%s\" needs a number, not %.*s", change, TEXT_EXCERPT(node->text));
    if (column->class == CLASS_TIME)
        return datetime_parse_time(node->text, &time, &is_negative) ||
               error_set(error, "\"%s\" needs a time such as 18:30:00, not %.*s", change,
                         TEXT_EXCERPT(node->text));
    if (column_is_dated(column))
        return time_value_parse(node->text, &time) ||
               error_set(error, "\"%s\" needs a time such as 2027-01-31 18:30:00, not %.*s", change,
                         TEXT_EXCERPT(node->text));
    return error_set(error, "\"%s\" needs a column of numbers or times, not a %s", change,
                     column->catalog->type);
}

bool value_read(const struct column *column, const struct datum *node, const struct time_zones *zones,
                struct cell *cell, struct arena *arena, struct error *error)
{
    if (!cell_is_extreme(cell))
        return read_by_class(column, node, zones, cell, arena, error);
    if (!check_extreme(column, node, cell, error) || !read_by_class(column, node, zones, cell, arena, error))
        return false;
    /* A value out of range does no harm if it loses. A YEAR's two digits are read only as a constant. */
    if (cell->fit == FIT_NEVER || column->class == CLASS_YEAR)
        cell->fit = FIT_IRREGULAR;
    return true;
}
