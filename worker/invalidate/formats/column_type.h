#pragma once

#include <stdint.h>

#include "common/arena.h"
#include "common/error.h"
#include "worker/invalidate/formats/column_definition.h"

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

/* False for NULL, and for a type that lacks something that a value may need. */
bool column_type_is_complete(const struct column_type *type);

/* What the three sources tell together, in this order of trust. Any may be NULL. */
struct column_type column_type_combine(const struct column_type *configured,
                                       const struct column_type *message, const struct column_type *catalog);

/* The types of a table's columns. */
struct table_types {
    struct text *names;
    struct column_type *types;
    struct column_definition *definitions; /* with an empty type unless it was declared */
    size_t count;
    int64_t read_at_ms; /* by the wall clock, if they are from MySQL's catalog */
};

/* Returns NULL if `table` is NULL or the column's type is unknown. */
const struct column_type *table_types_find(const struct table_types *table, struct text column);

/* Makes room for `count` calls of table_types_add. */
void table_types_reserve(struct table_types *table, size_t count, struct arena *arena);
void table_types_add(struct table_types *table, struct text column, struct column_type type,
                     struct arena *arena);
/* The same, from a declaration; one that can't be read gives a column of unknown type. */
void table_types_declare(struct table_types *table, struct text column, struct text declaration,
                         struct arena *arena);
