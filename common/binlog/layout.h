/* How a table's rows are laid out in the binlog, and what its columns are. No I/O. */
#pragma once

#include <glib.h>

#include "common/binlog/input.h"
#include "common/mysql/catalog.h"

/* The server's own numbers. */
enum stored_type {
    STORED_TINY = 1,
    STORED_SHORT = 2,
    STORED_LONG = 3,
    STORED_FLOAT = 4,
    STORED_DOUBLE = 5,
    STORED_OLD_TIMESTAMP = 7,
    STORED_LONGLONG = 8,
    STORED_INT24 = 9,
    STORED_DATE = 10,
    STORED_OLD_TIME = 11,
    STORED_OLD_DATETIME = 12,
    STORED_YEAR = 13,
    STORED_VARCHAR = 15,
    STORED_BIT = 16,
    STORED_TIMESTAMP = 17,
    STORED_DATETIME = 18,
    STORED_TIME = 19,
    STORED_COMPRESSED_BLOB = 140,
    STORED_COMPRESSED_VARCHAR = 141,
    STORED_VECTOR = 242,
    STORED_JSON = 245,
    STORED_DECIMAL = 246,
    STORED_ENUM = 247,
    STORED_SET = 248,
    STORED_BLOB = 252,
    STORED_STRING = 254,
    STORED_GEOMETRY = 255,
};

struct stored_column {
    enum stored_type type;
    unsigned length; /* a string's most bytes, a BIT's bits, a DECIMAL's digits, or the bytes of a label or a
                        size */
    unsigned scale;
    unsigned size, prefix_size; /* of each value, or else of the number before it that gives its size */

    /* Each is "" while it is unknown. */
    const char *name, *declaration, *character_set;
    bool is_unsigned;
    bool may_have_wrong_labels; /* the catalog shows a character that it can't hold as a question mark */
    bool has_unknown_form;      /* only the catalog could tell how SELECT shows it, and didn't */
};

struct binlog_layout {
    const char *database, *table;
    struct stored_column *columns;
    size_t count;
    bool is_self_described; /* its table map had full metadata */
};

/* The name of each collation's character set, by its id, as a pointer. */
typedef GHashTable collation_names;

/* Passes the names with which a table map starts, after its id. */
void layout_take_names(struct input *map, struct text *database, struct text *table);
/* Reads a table map from those names on. False if it is malformed, or has a type that is not known. */
bool layout_parse_map(struct binlog_layout *layout, struct text map, bool is_mariadb,
                      collation_names *collations, struct arena *arena);

/* Adds what the catalog says of the columns. False if they can't be the layout's. True proves nothing: two
 * columns of one type may have changed places. */
bool layout_complete(struct binlog_layout *layout, const struct mysql_table *catalog, bool is_mariadb);

/* If the layout and the catalog differ only in the type of one column: appends its name and its type in the
 * layout, each ending in a NUL. With any other difference, a type may be another column's. */
void layout_list_former_types(const struct binlog_layout *layout, const struct mysql_table *catalog,
                              GString *out);

/* A form that stands alone. It starts with eight bytes of a hash of the rest. Dead letters store it. */
void layout_format(const struct binlog_layout *layout, GString *out);
/* The result points into `text`. */
bool layout_parse(struct binlog_layout *layout, struct text text, struct arena *arena);

/* The bytes that so many digits of a DECIMAL take, on one side of its point. */
unsigned layout_decimal_size(unsigned digits);
