#pragma once

#include <glib.h>

#include "common/json/json.h"
#include "common/sql/type.h"
#include "common/text.h"
#include "worker/changes/producer_settings.h"

/* Turns a value, as a producer spells it, into the text that the mysql client prints for it. Where the type
 * or the producer isn't fully known, a value can have several readings, and all are given. */

/* What is the same for all values of one message. */
struct value_source {
    enum producer_dialect dialect;
    bool is_dialect_sure; /* else the envelope is also written by producers that spell some values otherwise
                           */
    const struct producer_settings *feed;
    GTimeZone *producer_zone; /* NULL if unknown */
    GTimeZone *other_zone;    /* one that the producer may be in instead, or NULL */
    GTimeZone *application_zone;
    struct arena *arena;      /* for the texts that aren't part of the message */
    struct json_parser *json; /* for JSON columns; not the one that holds the message */
    /* For the values of the binlog, by their columns' indexes. No other type counts for them. */
    const struct stored_column *stored_columns;
    const struct column_type *stored_types;
};

/* What the value is wanted for, which can settle what its type leaves open. */
enum value_use {
    VALUE_USE_TEXT,
    VALUE_USE_DATE, /* a date or time, without its fraction of a second */
    VALUE_USE_UUID,
    VALUE_USE_BYTES,    /* for the filter hex */
    VALUE_USE_LETTERS,  /* for a change of case, which only text needs */
    VALUE_USE_FRACTION, /* a date or time with its fraction, in any number of digits */
    VALUE_USE_INSTANT,  /* the same, with a TIMESTAMP in UTC */
    VALUE_USE_INTEGER,
};

static inline bool value_use_is_date(enum value_use use)
{
    return use == VALUE_USE_DATE || use == VALUE_USE_FRACTION || use == VALUE_USE_INSTANT;
}

enum value_certainty {
    VALUE_CERTAIN,
    VALUE_LIKELY,    /* the type isn't fully known, and only one reading is likely */
    VALUE_AMBIGUOUS, /* there are several readings */
    VALUE_DOUBTFUL,  /* the right one may be missing */
};

/* The most is for base64, which may be text, bytes, a BIT, or a DECIMAL of any scale. */
enum { VALUE_MOST_READINGS = 40 };

struct value {
    size_t count; /* 0 for NULL */
    enum value_certainty certainty;
    const char *doubt;                         /* for VALUE_DOUBTFUL: why, and how to settle it */
    struct text readings[VALUE_MOST_READINGS]; /* each different */
};

/* Fails if the node doesn't fit the type, or can't be read without knowing more of the type. */
MUST_CHECK bool value_decode(const struct value_source *source, const struct column_type *type,
                             enum value_use use, const struct datum *node, struct value *value,
                             struct error *error);

/* Appends UTF-8 text as a JSON string, escaped as MySQL does it. Unlike cJSON, it takes NUL characters. */
void value_append_json_string(GString *out, struct text text);
