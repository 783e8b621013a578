#pragma once

#include <stdint.h>

#include "common/error.h"
#include "common/text.h"

/* Tells an application's own encoding from an outdated copy of what a query gives. No I/O. */

enum value_format {
    FORMAT_TEXT, /* with no mark of any encoding, so it may be an old value of anything */
    FORMAT_JSON_OBJECT,
    FORMAT_JSON_ARRAY,
    FORMAT_JSON_STRING,
    FORMAT_TYPED_JSON,
    FORMAT_PHP,
    FORMAT_BASE64,
    FORMAT_JAVA,
    FORMAT_PICKLE,
    FORMAT_COMPRESSED,
    FORMAT_BINARY,
    FORMAT_OTHER_TYPE, /* of a key that is no string */
    FORMATS,
};

/* A bit for each format. */
typedef unsigned format_set;

enum value_format format_of(struct text value);

/* Whether a cached value is in a format that the query, which has given those of `given`, doesn't produce.
 * `has_row` says if there is a row to set against it. */
bool format_is_foreign(enum value_format cached, format_set given, bool has_row);

/* What some of a rule's keys hold. A zeroed one is ready to use. */
struct format_tally {
    int64_t comparable;
    int64_t foreign[FORMATS];
};

int64_t format_tally_foreign(const struct format_tally *tally);

/* Fails, naming both formats, if the keys show that the application reads a format of its own. One serialised
 * or compressed value shows that. Formats that a stray key can have by chance take a majority. */
MUST_CHECK bool format_tally_check(const struct format_tally *tally, format_set given, struct error *error);
