#include "common/json/json.h"

#include <string.h>

bool json_integer(const struct datum *node, int64_t *value)
{
    if (!datum_is(node, DATUM_NUMBER))
        return false;
    bool negative = node->text.data[0] == '-';
    /* No 19 digits overflow the unsigned total. */
    if (node->text.size - negative > 19)
        return false;
    uint64_t total = 0;
    for (size_t i = negative; i < node->text.size; i++) {
        unsigned digit = (unsigned char)node->text.data[i] - (unsigned)'0';
        if (digit > 9)
            return false;
        total = total * 10 + digit;
    }
    if (total > (uint64_t)INT64_MAX + negative)
        return false;
    *value = (int64_t)(negative ? -total : total);
    return true;
}

const char *json_kind_name(enum datum_kind kind)
{
    static const char *const names[] = {
        [DATUM_NULL] = "null",        [DATUM_FALSE] = "a boolean",   [DATUM_TRUE] = "a boolean",
        [DATUM_NUMBER] = "a number",  [DATUM_STRING] = "a string",   [DATUM_ARRAY] = "an array",
        [DATUM_OBJECT] = "an object", [DATUM_SKIPPED] = "an object", [DATUM_PACKED] = "binary data",
    };
    return names[kind];
}

/* Steps over one or more digits. */
static bool skip_digits(const char **at, const char *end)
{
    const char *start = *at;
    const char *next = start;
    while (next < end && *next >= '0' && *next <= '9')
        next++;
    *at = next;
    return next > start;
}

static bool skip_either(const char **at, const char *end, char one, char other)
{
    if (*at == end || (**at != one && **at != other))
        return false;
    (*at)++;
    return true;
}

bool json_number_is_valid(struct text token)
{
    if (token.size == 0)
        return false;
    const char *at = token.data;
    const char *end = at + token.size;
    skip_either(&at, end, '-', '-');
    if (!skip_either(&at, end, '0', '0') && !skip_digits(&at, end))
        return false;
    if (skip_either(&at, end, '.', '.') && !skip_digits(&at, end))
        return false;
    if (skip_either(&at, end, 'e', 'E')) {
        skip_either(&at, end, '+', '-');
        if (!skip_digits(&at, end))
            return false;
    }
    return at == end;
}
