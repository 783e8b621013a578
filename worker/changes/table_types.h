#pragma once

#include "common/sql/type.h"
#include "worker/changes/column_definition.h"

/* False for NULL, and for a type that lacks something that a value may need. */
bool column_type_is_complete(const struct column_type *type);

/* Whether it is a number from Debezium's schema, which doesn't show ZEROFILL. */
bool column_type_may_hide_zerofill(const struct column_type *type);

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
