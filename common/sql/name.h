#pragma once

#include <glib.h>

#include "common/text.h"

/* Names of databases, tables and columns. They match in any letter case: MySQL's columns always do, and its
 * tables do on some servers. */

bool name_equal(struct text left, struct text right);

/* `*` in the pattern stands for any run of characters. */
bool name_matches(struct text pattern, struct text name);
/* The same, where letter case counts. */
bool name_matches_exactly(struct text pattern, struct text name);

/* True if some name matches both patterns. */
bool name_patterns_overlap(struct text left, struct text right);

static inline bool name_has_wildcard(struct text pattern)
{
    return memchr(pattern.data, '*', pattern.size) != NULL;
}

/* Takes the last part off a name such as prefix.database.table. */
struct text name_take_last_part(struct text *name);
