#pragma once

#include <glib.h>

#include "common/json/json.h"

/* Names of databases, tables and columns. They match in any letter case: MySQL's columns always do, and its
 * tables do on some servers. */

bool name_equal(struct text left, struct text right);

/* `*` in the pattern stands for any run of characters. */
bool name_matches(struct text pattern, struct text name);

/* True if some name matches both patterns. */
bool name_patterns_overlap(struct text left, struct text right);

static inline bool name_has_wildcard(struct text pattern)
{
    return memchr(pattern.data, '*', pattern.size) != NULL;
}

/* True for the working tables of gh-ost and pt-online-schema-change, such as _orders_gho. */
bool name_is_ghost_table(struct text table);
/* Of those, the one that is altered and then swapped in. */
bool name_is_table_copy(struct text table);
/* The table that such a copy will replace; any other name is returned as it is. */
struct text name_of_original_table(struct text table);

/* Takes the last part off a name such as prefix.database.table. */
struct text name_take_last_part(struct text *name);

/* The row's value for a column, or NULL if the row lacks it. */
const struct json_node *name_find_column(const struct json_node *row, struct text column);
