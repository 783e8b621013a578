#pragma once

#include <glib.h>

#include "common/arena.h"

/* Numbers with every digit kept. */

/* A count of a column's smallest unit: 10.50 in a DECIMAL(10,2) is 1050. Arenas align to 8 bytes. */
typedef __int128 units_t __attribute__((aligned(8)));

enum { UNITS_MOST_DIGITS = 38, DECIMAL_MOST_DIGITS = 400 };

/* `digits` times ten to the `exponent`. The digits don't start with 0, so zero has none. */
struct decimal {
    bool is_negative;
    int digit_count;
    int exponent;
    char digits[DECIMAL_MOST_DIGITS];
};

/* Reads "-12", "+007", "10.50" or "1e3", and nothing else. Zeros at the end are kept. */
bool decimal_parse_as_written(struct text text, struct decimal *decimal);
/* The same without those zeros. It fails unless the number is within the limits. */
bool decimal_parse(struct text text, struct decimal *decimal);

static inline int decimal_whole_digits(const struct decimal *decimal)
{
    return MAX(decimal->digit_count + decimal->exponent, 0);
}

static inline int decimal_fraction_digits(const struct decimal *decimal)
{
    return MAX(-decimal->exponent, 0);
}

static inline bool decimal_is_within_limits(const struct decimal *decimal)
{
    return decimal_whole_digits(decimal) <= DECIMAL_MOST_DIGITS &&
           decimal_fraction_digits(decimal) <= DECIMAL_MOST_DIGITS;
}

/* The digit that counts ten to the `power`. */
char decimal_digit_at(const struct decimal *decimal, int power);

int decimal_compare(const struct decimal *left, const struct decimal *right);

/* Fails if it has more than `scale` digits after the point, or more than UNITS_MOST_DIGITS in those units. */
bool decimal_to_units(const struct decimal *decimal, int scale, units_t *units);

/* Without an exponent, which would make MySQL read it as a DOUBLE. */
struct text decimal_format(const struct decimal *decimal, struct arena *arena);
/* With exactly `scale` digits after the point. */
struct text decimal_format_to_scale(const struct decimal *decimal, int scale, struct arena *arena);
void units_append(GString *out, units_t units, int scale);
