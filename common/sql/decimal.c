#include "common/sql/decimal.h"

static bool take_sign(const char **next, const char *end)
{
    return *next < end && (**next == '-' || **next == '+') && *(*next)++ == '-';
}

/* Returns how many digits there were, or -1 if too many. */
static int take_digits(const char **next, const char *end, struct decimal *decimal)
{
    int count = 0;
    for (; *next < end && g_ascii_isdigit(**next); (*next)++, count++) {
        if (decimal->digit_count == DECIMAL_MOST_DIGITS)
            return -1;
        if (decimal->digit_count > 0 || **next != '0')
            decimal->digits[decimal->digit_count++] = **next;
    }
    return count;
}

static bool take_exponent(const char **next, const char *end, struct decimal *decimal)
{
    bool is_negative = take_sign(next, end);
    const char *start = *next;
    int exponent = 0;
    for (; *next < end && g_ascii_isdigit(**next) && exponent < 10 * DECIMAL_MOST_DIGITS; (*next)++)
        exponent = exponent * 10 + (**next - '0');
    decimal->exponent += is_negative ? -exponent : exponent;
    return *next > start;
}

bool decimal_parse_as_written(struct text text, struct decimal *decimal)
{
    if (text.size == 0 || text.size > 2 * DECIMAL_MOST_DIGITS)
        return false;
    const char *next = text.data, *end = text.data + text.size;
    decimal->digit_count = decimal->exponent = 0;
    decimal->is_negative = take_sign(&next, end);
    if (take_digits(&next, end, decimal) <= 0)
        return false;
    if (next < end && *next == '.') {
        next++;
        decimal->exponent = -take_digits(&next, end, decimal);
        if (decimal->exponent >= 0)
            return false;
    }
    if (next < end && (*next == 'e' || *next == 'E')) {
        next++;
        if (!take_exponent(&next, end, decimal))
            return false;
    }
    return next == end;
}

bool decimal_parse(struct text text, struct decimal *decimal)
{
    if (!decimal_parse_as_written(text, decimal))
        return false;
    for (; decimal->digit_count > 0 && decimal->digits[decimal->digit_count - 1] == '0';
         decimal->digit_count--)
        decimal->exponent++;
    if (decimal->digit_count == 0) {
        decimal->exponent = 0;
        decimal->is_negative = false;
    }
    return decimal_is_within_limits(decimal);
}

bool decimal_to_units(const struct decimal *decimal, int scale, units_t *units)
{
    int zeros = decimal->exponent + scale;
    if (zeros < 0 || decimal->digit_count + zeros > UNITS_MOST_DIGITS)
        return false;
    units_t size = 0;
    for (int i = 0; i < decimal->digit_count; i++)
        size = size * 10 + (decimal->digits[i] - '0');
    for (int i = 0; i < zeros; i++)
        size *= 10;
    *units = decimal->is_negative ? -size : size;
    return true;
}

char decimal_digit_at(const struct decimal *decimal, int power)
{
    int index = decimal->digit_count + decimal->exponent - 1 - power;
    return index >= 0 && index < decimal->digit_count ? decimal->digits[index] : '0';
}

struct text decimal_format_to_scale(const struct decimal *decimal, int scale, struct arena *arena)
{
    int whole = decimal->digit_count > 0 ? MAX(decimal_whole_digits(decimal), 1) : 1;
    char *start = arena_allocate(arena, (size_t)whole + (size_t)scale + 2), *out = start;
    if (decimal->is_negative && decimal->digit_count > 0)
        *out++ = '-';
    for (int power = whole - 1; power >= -scale; power--) {
        if (power == -1)
            *out++ = '.';
        *out++ = decimal_digit_at(decimal, power);
    }
    return (struct text){start, (size_t)(out - start)};
}

struct text decimal_format(const struct decimal *decimal, struct arena *arena)
{
    return decimal_format_to_scale(decimal, decimal_fraction_digits(decimal), arena);
}

void units_append(GString *out, units_t units, int scale)
{
    char buffer[UNITS_MOST_DIGITS + 8], *end = buffer + sizeof buffer, *start = end;
    unsigned __int128 size = units < 0 ? -(unsigned __int128)units : (unsigned __int128)units;
    for (int written = 0; size > 0 || written <= scale; written++) {
        if (written == scale && scale > 0)
            *--start = '.';
        /* Dividing 128 bits is a slow library call. */
        unsigned __int128 rest = size > G_MAXUINT64 ? size / 10 : (guint64)size / 10;
        *--start = (char)('0' + (size - rest * 10));
        size = rest;
    }
    if (units < 0)
        *--start = '-';
    g_string_append_len(out, start, end - start);
}

int decimal_compare(const struct decimal *left, const struct decimal *right)
{
    int left_sign = left->is_negative && left->digit_count > 0 ? -1 : 1;
    int right_sign = right->is_negative && right->digit_count > 0 ? -1 : 1;
    if (left_sign != right_sign)
        return left_sign;
    int order = 0, lowest = MIN(left->exponent, right->exponent);
    for (int power = MAX(decimal_whole_digits(left), decimal_whole_digits(right));
         order == 0 && power >= lowest; power--)
        order = decimal_digit_at(left, power) - decimal_digit_at(right, power);
    return left_sign * order;
}
