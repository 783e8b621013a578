#pragma once

#include "common/error.h"
#include "worker/changes/value.h"

/* What follows a bar in a template's placeholder. Filters work on a value's text, so they don't depend on
 * where it came from. */

enum filter_kind {
    FILTER_LOWER,
    FILTER_UPPER,
    FILTER_HEX,
    FILTER_UUID,
    FILTER_HASH,
    FILTER_DATE,
    FILTER_BOOL,
    FILTER_MAP,
    FILTER_JAVA_NUMBER,
};

/* How a language prints a date and time: `format`, the seconds, their fraction, and `suffix`. */
struct date_style {
    const char *name, *format, *suffix;
    enum value_use use;
    int least_digits, digit_step; /* the fraction has the fewest digits that hold it, in these steps */
    bool omits_zero_seconds;
};

struct map_entry {
    struct text value; /* no `data` for every other value */
    struct text result;
};

struct filter {
    enum filter_kind kind;
    const char *name;
    enum value_use use; /* of the column, if this is its first filter */
    GChecksumType hash;
    const struct java_number *java_number;
    struct text date_format;
    const struct date_style *date_style; /* or NULL */
    const struct map_entry *entries;     /* of a map, or of bool */
    size_t entry_count;
};

/* The filter points into `source` and the arena. */
MUST_CHECK bool filter_parse(struct text source, struct filter *filter, struct arena *arena,
                             struct error *error);

static inline bool filter_changes_case(const struct filter *filter)
{
    return filter->kind == FILTER_LOWER || filter->kind == FILTER_UPPER;
}

/* Reads the field of a date format whose % is at `*index`, and leaves that at its last character. Returns its
 * letter, or NUL at the end of the format. `digits` is for the fraction, `f`. */
char filter_read_date_field(struct text format, size_t *index, int *digits);

/* Replaces `text` with the result, which is in the arena or the filter. */
MUST_CHECK bool filter_apply(const struct filter *filter, struct text *text, struct arena *arena,
                             struct error *error);
