#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "common/sql/bytes.h"
#include "common/sql/decimal.h"
#include "worker/changes/value_reading.h"

/* A DECIMAL has at most 65 digits, which take 28 bytes. */
enum { MOST_DECIMAL_BYTES = 32 };

static bool give_padded(const struct reading *reading, struct text text, int width)
{
    if (width <= 0 || text.size >= (size_t)width)
        return reading_give(reading, text);
    char *padded = arena_allocate(reading->source->arena, (size_t)width);
    memset(padded, '0', (size_t)width);
    memcpy(padded + ((size_t)width - text.size), text.data, text.size);
    return reading_give(reading, (struct text){padded, (size_t)width});
}

static bool give_unsigned(const struct reading *reading, uint64_t number, int width)
{
    return give_padded(reading, text_from(arena_format(reading->source->arena, "%" PRIu64, number)), width);
}

/* Kafka Connect's Decimal: the digits as a big-endian number in two's complement. */
static bool unpack_decimal(struct text packed, int scale, struct decimal *decimal)
{
    if (packed.size == 0 || packed.size > MOST_DECIMAL_BYTES)
        return false;
    unsigned char bytes[MOST_DECIMAL_BYTES];
    memcpy(bytes, packed.data, packed.size);
    *decimal = (struct decimal){.is_negative = bytes[0] >= 0x80, .exponent = -scale};
    unsigned carry = 1;
    for (size_t i = packed.size; decimal->is_negative && i > 0; i--) {
        carry += (unsigned char)~bytes[i - 1];
        bytes[i - 1] = (unsigned char)carry;
        carry >>= 8;
    }
    for (size_t first = 0;;) {
        while (first < packed.size && bytes[first] == 0)
            first++;
        if (first == packed.size)
            break;
        unsigned remainder = 0;
        for (size_t i = first; i < packed.size; i++) {
            remainder = remainder * 256 + bytes[i];
            bytes[i] = (unsigned char)(remainder / 10);
            remainder %= 10;
        }
        decimal->digits[DECIMAL_MOST_DIGITS - ++decimal->digit_count] = (char)('0' + remainder);
    }
    memmove(decimal->digits, decimal->digits + DECIMAL_MOST_DIGITS - decimal->digit_count,
            (size_t)decimal->digit_count);
    return true;
}

static bool give_decimal(const struct reading *reading, const struct decimal *decimal, int scale)
{
    if (scale == SCALE_UNSTATED)
        scale = decimal_fraction_digits(decimal);
    for (int power = decimal->exponent; power < -scale; power++) {
        if (decimal_digit_at(decimal, power) != '0')
            return error_set(reading->error, "the value has more than the type's %d digits after the point",
                             scale);
    }
    return give_padded(reading, decimal_format_to_scale(decimal, scale, reading->source->arena),
                       reading->type->padded_to);
}

/* Text of 4, 8 or 12 letters and digits is base64 too. So that it costs few deletes, it is taken only for a
 * DECIMAL of ordinary size and scale. */
static bool is_likely_scale(const struct decimal *decimal, int scale)
{
    enum { BIGINT_DIGITS = 20, MOST_WHOLE_DIGITS = 12 };
    if (scale == 0)
        return decimal->digit_count <= BIGINT_DIGITS;
    return (scale <= 10 || scale == 18) && scale <= MAX(decimal->digit_count, 8) &&
           decimal->digit_count - scale <= MOST_WHOLE_DIGITS;
}

/* Java writes no byte that only repeats the sign. */
static bool is_shortest_form(struct text packed)
{
    return packed.size < 2 || packed.data[0] != (packed.data[1] & 0x80 ? '\xFF' : '\0');
}

static bool read_packed_decimal(const struct reading *reading, int scale)
{
    enum { MOST_SCALE = 30 };
    const struct column_type *type = reading->type;
    struct text text = reading->node->text;
    struct text packed = bytes_from_base64(text, reading->source->arena);
    int sent_scale = type->sent_as == COLUMN_DECIMAL && type->sent_scale >= 0 ? type->sent_scale : scale;
    struct decimal decimal;
    if ((reading->is_trial && !is_shortest_form(packed)) || !unpack_decimal(packed, sent_scale, &decimal))
        return reading_refuse(reading, "a DECIMAL");
    if (sent_scale != SCALE_UNSTATED)
        return give_decimal(reading, &decimal, scale);
    bool may_be_text = reading->is_trial && text.data[text.size - 1] != '=';
    for (decimal.exponent = 0; decimal.exponent >= -MOST_SCALE; decimal.exponent--) {
        if (!may_be_text || is_likely_scale(&decimal, -decimal.exponent))
            give_decimal(reading, &decimal, -decimal.exponent);
    }
    return true;
}

static bool read_plain_decimal(const struct reading *reading, int scale)
{
    enum { MOST_LIKELY_SCALE = 8 };
    struct decimal decimal;
    if (!json_number_is_valid(reading->node->text) ||
        !decimal_parse_as_written(reading->node->text, &decimal) || !decimal_is_within_limits(&decimal))
        return error_set(reading->error, "the value is not a number; check the column's type, and "
                                         "`decimal_handling` under `topics`");
    if (reading->type->sent_as == COLUMN_DOUBLE &&
        decimal.digit_count + decimal.exponent + MAX(scale, 0) > 15)
        return error_set(reading->error,
                         "decimal.handling.mode=double loses its last digits; use precise or string");
    if (!give_decimal(reading, &decimal, scale))
        return false;
    /* Only Maxwell's numbers keep their zeros, and only those of a DECIMAL. */
    bool may_lack_zeros = scale == SCALE_UNSTATED && reading->node->kind == DATUM_NUMBER &&
                          (reading->source->dialect != DIALECT_MAXWELL || reading->is_trial);
    for (int wider = decimal_fraction_digits(&decimal) + 1; may_lack_zeros && wider <= MOST_LIKELY_SCALE;
         wider++)
        give_decimal(reading, &decimal, wider);
    return true;
}

bool reading_as_decimal(const struct reading *reading)
{
    const struct column_type *type = reading->type;
    const struct value_source *source = reading->source;
    struct text text = reading->node->text;
    int scale = type->kind == COLUMN_INTEGER ? 0 : type->scale;
    bool may_be_packed = reading->node->kind == DATUM_STRING && bytes_is_base64(text) &&
                         (type->sent_as == COLUMN_DECIMAL ||
                          (type->sent_as != COLUMN_TEXT && value_source_packs_decimals(source)));
    /* Base64 that starts with a digit is a negative number. */
    bool is_digits = text_is_digits(text);
    if (!may_be_packed || (is_digits && type->is_unsigned))
        return read_plain_decimal(reading, scale);
    /* Debezium writes a number that has a scale with a point. */
    bool is_surely_packed =
        type->sent_as == COLUMN_DECIMAL ||
        (source->dialect == DIALECT_DEBEZIUM &&
         ((scale > 0 && source->is_dialect_sure) || source->feed->decimal_handling == FEED_DECIMAL_PRECISE));
    bool is_plain = is_digits && !is_surely_packed && read_plain_decimal(reading, scale);
    return read_packed_decimal(reading, scale) || is_plain;
}

/* Debezium sends a BIGINT UNSIGNED from 2^63 up as a negative number, and its schema doesn't say so. */
static bool read_negative_integer(const struct reading *reading)
{
    const struct column_type *type = reading->type;
    int64_t number;
    bool fits = json_integer(&(struct datum){.kind = DATUM_NUMBER, .text = reading->node->text}, &number);
    if (type->is_unsigned) {
        if (!fits || reading->source->dialect == DIALECT_BINLOG || /* whose cells are read with their sign */
            (type->bits < 64 && number < -(INT64_C(1) << (type->bits - 1))))
            return reading_refuse(reading, "an unsigned number");
        return give_unsigned(reading, (uint64_t)number & UINT64_MAX >> (64 - type->bits), type->padded_to);
    }
    bool may_have_wrapped = reading->source->dialect == DIALECT_DEBEZIUM && fits && !type->is_declared &&
                            (type->kind == COLUMN_UNKNOWN || type->bits == 64);
    return reading_give(reading, reading->node->text) &&
           (!may_have_wrapped || give_unsigned(reading, (uint64_t)number, 0));
}

bool reading_as_integer(const struct reading *reading)
{
    const struct datum *node = reading->node;
    int width = reading->type->padded_to;
    if (node->kind == DATUM_TRUE || node->kind == DATUM_FALSE)
        return give_padded(reading, node->kind == DATUM_TRUE ? TEXT("1") : TEXT("0"), width);
    if (text_is_digits(node->text))
        return give_padded(reading, node->text, width);
    if (text_is_integer(node->text))
        return read_negative_integer(reading);
    /* bigint.unsigned.handling.mode=precise sends a DECIMAL, whatever decimal.handling.mode is. */
    bool may_be_packed =
        (reading->type->is_unsigned && reading->type->bits == 64) || reading->type->sent_as == COLUMN_DECIMAL;
    if (may_be_packed && node->kind == DATUM_STRING && bytes_is_base64(node->text) &&
        (reading->source->dialect == DIALECT_DEBEZIUM || value_source_packs_decimals(reading->source)))
        return read_packed_decimal(reading, 0);
    return node->kind == DATUM_NUMBER || may_be_packed ? reading_as_decimal(reading)
                                                       : reading_refuse(reading, "an integer");
}

bool reading_as_bit(const struct reading *reading)
{
    struct text text = reading->node->text;
    /* Flink CDC passes Debezium's bytes on. */
    enum producer_dialect dialect = reading->source->dialect;
    if (reading->node->kind != DATUM_STRING || (dialect != DIALECT_DEBEZIUM && dialect != DIALECT_FLINK))
        return reading_as_integer(reading);
    /* Others write the number in the same envelopes. */
    bool is_number = (dialect == DIALECT_FLINK || !reading->source->is_dialect_sure) &&
                     text_is_digits(text) && reading_as_integer(reading);
    /* Eight bytes take 11 characters. */
    if (text.size > 12 || !bytes_is_base64(text) || (text.size == 12 && text.data[11] != '='))
        return is_number || reading_refuse(reading, "a BIT");
    struct text little_endian = bytes_from_base64(text, reading->source->arena);
    uint64_t number = 0;
    for (size_t i = MIN(little_endian.size, 8); i > 0; i--)
        number = number << 8 | (unsigned char)little_endian.data[i - 1];
    return give_unsigned(reading, number, 0);
}

bool reading_as_year(const struct reading *reading)
{
    struct text text = reading->node->text;
    if (!text_is_digits(text) || text.size > 4)
        return reading_refuse(reading, "a year");
    /* Years are stored as an offset from 1900, and some readers add that to the zero year too. */
    return give_padded(reading, text_is(text, "1900") ? TEXT("0") : text, 4);
}

/* As MySQL does: 6 digits for a FLOAT, and for a DOUBLE the fewest that give the same number back. */
static void round_to_digits(double number, bool is_single, struct decimal *decimal)
{
    char text[40];
    for (int digits = is_single ? 6 : 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*e", digits - 1, number);
        if (is_single || g_ascii_strtod(text, NULL) == number)
            break;
    }
    if (!decimal_parse(text_from(text), decimal))
        g_assert_not_reached();
}

bool reading_as_float(const struct reading *reading)
{
    const struct column_type *type = reading->type;
    struct arena *arena = reading->source->arena;
    if (!json_number_is_valid(reading->node->text))
        return reading_refuse(reading, "a number");
    double number = g_ascii_strtod(arena_copy(arena, reading->node->text).data, NULL);
    if (type->kind == COLUMN_FLOAT)
        number = (float)number;
    if (!isfinite(number))
        return reading_refuse(reading, "within the range of its type");
    if (!type->is_declared)
        reading_mark_likely(reading);
    /* Debezium's schema says the same of a DOUBLE(8,3), and of a DECIMAL under decimal.handling.mode=double.
     */
    if (!type->is_declared && !reading->is_trial)
        reading_try_kind(reading, reading_as_decimal, COLUMN_DECIMAL);
    if (type->scale != SCALE_UNSTATED)
        return give_padded(reading, text_from(arena_format(arena, "%.*f", type->scale, number)),
                           type->padded_to);

    struct decimal decimal;
    round_to_digits(number, type->kind == COLUMN_FLOAT, &decimal);
    int exponent = decimal.digit_count + decimal.exponent - 1;
    if (exponent >= -15 && (exponent < 15 || decimal.exponent < 0))
        return give_decimal(reading, &decimal, SCALE_UNSTATED);
    const char *text = arena_format(arena, "%s%c%s%.*se%d", decimal.is_negative ? "-" : "", decimal.digits[0],
                                    decimal.digit_count > 1 ? "." : "", decimal.digit_count - 1,
                                    decimal.digits + 1, exponent);
    return give_padded(reading, text_from(text), type->padded_to);
}
