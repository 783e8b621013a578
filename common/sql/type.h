#pragma once

#include <stdint.h>

#include "common/arena.h"
#include "common/error.h"

enum column_kind {
    COLUMN_UNKNOWN,
    COLUMN_INTEGER,
    COLUMN_DECIMAL,
    COLUMN_FLOAT,
    COLUMN_DOUBLE,
    COLUMN_BIT,
    COLUMN_YEAR,
    COLUMN_DATE,
    COLUMN_DATETIME,
    COLUMN_TIMESTAMP,
    COLUMN_TIME,
    COLUMN_TEXT,
    COLUMN_BINARY,
    COLUMN_ENUM,
    COLUMN_SET,
    COLUMN_JSON,
    COLUMN_SPATIAL,
};

enum { SCALE_UNSTATED = -1 };
enum { MILLIS = 1000, MICROS = 1000 * MILLIS, NANOS = 1000 * MICROS }; /* for ticks_per_second */

struct column_type {
    enum column_kind kind;
    bool is_declared; /* from SQL; Debezium's schema tells less, and leaves out signs and lengths */
    bool is_unsigned;
    int bits;                  /* of an integer */
    int scale;                 /* digits after the point, also of seconds */
    int padded_to;             /* the bytes of a BINARY(n), or the width of a ZEROFILL number; else 0 */
    int length;                /* the first number in brackets, or -1 */
    int64_t most_bytes;        /* of a TEXT or BLOB; else 0 */
    bool is_fixed_length;      /* CHAR or BINARY */
    const struct text *labels; /* of an ENUM or SET */
    size_t label_count;

    /* How Debezium's schema says that the value is sent. */
    enum column_kind sent_as;
    int sent_scale;           /* of a DECIMAL */
    int64_t ticks_per_second; /* of a time that is sent as a number */
};

/* Reads a type as it is written in CREATE TABLE, such as "DECIMAL(6,2) unsigned". */
MUST_CHECK bool column_type_parse(struct text declaration, struct column_type *type, struct arena *arena,
                                  struct error *error);
