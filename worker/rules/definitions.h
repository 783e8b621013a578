#pragma once

#include "worker/changes/ddl.h"
#include "worker/changes/table_types.h"

/* Remembers how the feed last described each table's columns, to tell an ALTER that widens a column from one
 * that may change its values. No I/O. Times are by the wall clock, and 0 if unknown. */
struct definitions {
    GHashTable *tables; /* NULL at first, so a zeroed one is ready to use */
    struct arena arena;
};

/* For when DDL may have gone unseen. It releases all that is held. */
void definitions_forget(struct definitions *definitions);
/* From the types in a message about rows. */
void definitions_learn(struct definitions *definitions, struct text database, struct text table,
                       const struct table_types *types, int64_t changed_at_ms);

/* Whether rows that stay may have other values now. `catalog` may be NULL. A change of an online schema
 * change's copy is judged for definitions_apply, and counts when the copy is swapped in. */
bool definitions_suspect(const struct definitions *definitions, const struct table_change *change,
                         const struct table_types *catalog, int64_t changed_at_ms);
/* Once the whole statement has been judged. */
void definitions_apply(struct definitions *definitions, const struct table_change *change,
                       const struct table_types *catalog, int64_t changed_at_ms);
