#pragma once

#include "worker/rules/template.h"

/* A rule's `lookup`, compiled. Only as much of the SELECT is understood as it takes to name its columns, to
 * keep values out of its text, and to ask for many values at once. */

enum { LOOKUP_UNBATCHED = -1 };

struct lookup_query {
    struct key_template sql;
    /* The part for which `column = value` can become `column IN (values)`, or LOOKUP_UNBATCHED. */
    int batched_part;
    struct text outline;                    /* the SQL with a ? for each placeholder */
    const char *marks[TEMPLATE_MOST_PARTS]; /* where those are, by part; NULL for a literal */
};

/* Adds its placeholders to `columns`, and gives that the names of its own columns for the templates. */
MUST_CHECK bool lookup_query_compile(const char *source, struct template_columns *columns,
                                     struct lookup_query *query, struct arena *arena, struct error *error);

/* The placeholder that stands at this place of the outline, or NULL. */
const struct template_part *lookup_query_part_at(const struct lookup_query *query, const char *mark);
