#include "common/binlog/cell.h"

#include <arpa/inet.h>
#include <inttypes.h>

#include "common/binlog/character_set.h"
#include "common/binlog/compression.h"

/* Not printf, which would take as long as all the rest of a row. */
static struct text spell_integer(uint64_t number, bool is_negative, struct arena *arena)
{
    enum { ROOM = 24 };
    char *end = (char *)arena_allocate(arena, ROOM) + ROOM, *start = end;
    do
        *--start = (char)('0' + number % 10);
    while (number /= 10);
    if (is_negative)
        *--start = '-';
    return (struct text){start, (size_t)(end - start)};
}

static struct text read_integer(struct text bytes, bool is_unsigned, struct arena *arena)
{
    uint64_t number = little_endian(bytes), mask = UINT64_MAX >> (64 - 8 * bytes.size) % 64;
    bool is_negative = !is_unsigned && number > mask / 2;
    return spell_integer(is_negative ? -number & mask : number, is_negative, arena);
}

static const char *read_float(struct text bytes, struct arena *arena)
{
    const union {
        uint32_t bits;
        float value;
    } single = {(uint32_t)little_endian(bytes)};
    const union {
        uint64_t bits;
        double value;
    } twice = {little_endian(bytes)};
    return arena_format(arena, "%.17g", bytes.size == sizeof single ? single.value : twice.value);
}

static void append_digits(GString *out, struct input *input, unsigned digits)
{
    if (digits > 0)
        g_string_append_printf(out, "%0*" PRIu64, (int)digits,
                               big_endian(input_take(input, layout_decimal_size(digits))));
}

/* Groups of nine digits, with the short ones outermost. The first bit is set unless it is negative, and then
 * all the others are inverted. */
static const char *read_decimal(const struct stored_column *column, struct text bytes, struct arena *arena)
{
    char *plain = (char *)arena_copy(arena, bytes).data;
    bool is_negative = !(plain[0] & 0x80);
    plain[0] ^= (char)0x80;
    for (size_t i = 0; is_negative && i < bytes.size; i++)
        plain[i] = (char)~plain[i];
    struct input input = {.rest = {plain, bytes.size}};
    g_autoptr(GString) digits = g_string_new("0");
    unsigned whole = column->length - column->scale;
    append_digits(digits, &input, whole % 9);
    for (unsigned i = 0; i < whole / 9 + column->scale / 9; i++)
        append_digits(digits, &input, 9);
    append_digits(digits, &input, column->scale % 9);
    size_t point = digits->len - column->scale, zeros = MIN(strspn(digits->str, "0"), point - 1);
    return arena_format(arena, "%s%.*s%s%s", is_negative ? "-" : "", (int)(point - zeros),
                        digits->str + zeros, column->scale > 0 ? "." : "", digits->str + point);
}

/* The three types with fractions are big-endian numbers, whose last bytes each hold two digits of it. */
static const char *read_time(const struct stored_column *column, struct text bytes, struct arena *arena)
{
    int fraction_size = (int)(column->scale + 1) / 2;
    uint64_t number = big_endian(bytes), zero = UINT64_C(1) << (8 * bytes.size - 1) % 64;
    bool is_negative = column->type == STORED_TIME && number < zero;
    if (column->type != STORED_TIMESTAMP)
        number = is_negative ? zero - number : number - zero;
    uint64_t whole = number >> 8 * fraction_size;
    const char *fraction = arena_format(arena, "%s%.*u", fraction_size > 0 ? "." : "", 2 * fraction_size,
                                        (unsigned)(number - (whole << 8 * fraction_size)));
    unsigned minute = whole >> 6 & 63, second = whole & 63, months = (unsigned)(whole >> 22);
    if (column->type == STORED_TIMESTAMP)
        return arena_format(arena, "%" PRIu64 "%s", whole, fraction);
    if (column->type == STORED_TIME)
        return arena_format(arena, "%s%02u:%02u:%02u%s", is_negative ? "-" : "", (unsigned)(whole >> 12),
                            minute, second, fraction);
    return arena_format(arena, "%04u-%02u-%02u %02u:%02u:%02u%s", months / 13, months % 13,
                        (unsigned)(whole >> 17 & 31), (unsigned)(whole >> 12 & 31), minute, second, fraction);
}

/* Before MySQL 5.6 these were numbers whose decimal digits are those of the time. */
static const char *read_old_time(struct text bytes, struct arena *arena)
{
    enum { TIME_RANGE = 1 << 24 };
    uint64_t number = little_endian(bytes);
    bool is_time = bytes.size == 3, is_negative = is_time && number >= TIME_RANGE / 2;
    unsigned time = (unsigned)(is_negative ? TIME_RANGE - number : is_time ? number : number % 1000000);
    unsigned date = (unsigned)(number / 1000000);
    const char *start =
        !is_time      ? arena_format(arena, "%04u-%02u-%02u ", date / 10000, date / 100 % 100, date % 100)
        : is_negative ? "-"
                      : "";
    return arena_format(arena, "%s%02u:%02u:%02u", start, time / 10000, time / 100 % 100, time % 100);
}

bool cell_is_shown_as_text(const struct stored_column *column)
{
    return column->type == STORED_STRING &&
           g_strv_contains((const char *const[]){"uuid", "inet4", "inet6", NULL}, column->declaration);
}

/* Unlike inet_ntop, MariaDB shortens even a single group of zeros. */
static const char *spell_inet6(const unsigned char bytes[16], struct arena *arena)
{
    char text[INET6_ADDRSTRLEN];
    GString *address = g_string_new(":");
    g_string_append(g_string_append(address, inet_ntop(AF_INET6, bytes, text, sizeof text)), ":");
    if (!strstr(text, "::"))
        g_string_replace(address, ":0:", "::", 1);
    char *spelt = arena_adopt(arena, g_string_free(address, false), g_free);
    bool starts_short = g_str_has_prefix(spelt, "::") && spelt[2] != ':';
    if (!g_str_has_suffix(spelt, "::") || g_str_has_suffix(spelt, ":::"))
        spelt[strlen(spelt) - 1] = '\0';
    return spelt + !starts_short;
}

static const char *read_as_text(const struct stored_column *column, struct text bytes, struct arena *arena)
{
    unsigned char whole[16] = {0}; /* the binlog leaves out zeros at the end */
    memcpy(whole, bytes.data, MIN(bytes.size, sizeof whole));
    if (strcmp(column->declaration, "inet4") == 0)
        return arena_format(arena, "%u.%u.%u.%u", whole[0], whole[1], whole[2], whole[3]);
    if (strcmp(column->declaration, "inet6") == 0)
        return spell_inet6(whole, arena);
    g_autoptr(GString) uuid = g_string_new(NULL);
    for (size_t i = 0; i < sizeof whole; i++)
        g_string_append_printf(uuid, i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x", whole[i]);
    return arena_copy(arena, text_from(uuid->str)).data;
}

static bool read_string(const struct stored_column *column, struct text *text, struct arena *arena,
                        struct error *error)
{
    enum { LONGEST_UNPACKED = 1024 * 1024 };
    if (cell_is_shown_as_text(column)) {
        *text = text_from(read_as_text(column, *text, arena));
        return true;
    }
    bool is_compressed = column->type == STORED_COMPRESSED_VARCHAR || column->type == STORED_COMPRESSED_BLOB;
    if (is_compressed && text->size > 0 && !compression_inflate(text, LONGEST_UNPACKED, arena))
        return error_set(error, "the value is compressed, and too large for a key");
    return character_set_to_utf8(column->character_set, text, arena) ||
           error_set(error, "the value has a character of %s that can't be converted to UTF-8 with certainty",
                     column->character_set);
}

bool cell_unpack(const struct stored_column *column, struct text bytes, struct datum *value,
                 struct arena *arena, struct error *error)
{
    *value = (struct datum){.text = bytes, .span = 1, .kind = DATUM_NUMBER};
    if (column->has_unknown_form)
        return error_set(error, "the binlog doesn't tell how SELECT shows it, and MySQL lists no such "
                                "column: the table was altered since, or the account may not select from it");
    switch (column->type) {
    case STORED_TINY:
    case STORED_SHORT:
    case STORED_INT24:
    case STORED_LONG:
    case STORED_LONGLONG:
        value->text = read_integer(bytes, column->is_unsigned, arena);
        return true;
    case STORED_ENUM:
    case STORED_SET:
    case STORED_OLD_TIMESTAMP:
        value->text = read_integer(bytes, true, arena);
        return true;
    case STORED_BIT:
        value->text = spell_integer(big_endian(bytes), false, arena);
        return true;
    case STORED_YEAR:
        value->text = spell_integer(1900 + little_endian(bytes), false, arena);
        return true;
    case STORED_FLOAT:
    case STORED_DOUBLE:
        value->text = text_from(read_float(bytes, arena));
        return true;
    case STORED_DECIMAL:
        value->text = text_from(read_decimal(column, bytes, arena));
        return true;
    default:
        value->kind = DATUM_STRING;
    }
    unsigned date = column->type == STORED_DATE ? (unsigned)little_endian(bytes) : 0;
    switch (column->type) {
    case STORED_DATE:
        value->text = text_from(arena_format(arena, "%04u-%02u-%02u", date >> 9, date >> 5 & 15, date & 31));
        return true;
    case STORED_TIMESTAMP:
    case STORED_DATETIME:
    case STORED_TIME:
        value->text = text_from(read_time(column, bytes, arena));
        return true;
    case STORED_OLD_TIME:
    case STORED_OLD_DATETIME:
        value->text = text_from(read_old_time(bytes, arena));
        return true;
    case STORED_JSON:
    case STORED_GEOMETRY:
    case STORED_VECTOR:
        return error_set(
            error, "the binlog holds JSON, spatial and vector values in a form that can't be part of a key");
    default:
        return read_string(column, &value->text, arena, error);
    }
}
