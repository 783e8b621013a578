#pragma once

#include "worker/rules/cascade.h"
#include "worker/rules/rule.h"

/* A sweep after a cascade spares a key if MySQL has a row that gives the key, and that the cascade has not
 * touched. The sweep carries that question as text, with gaps for the groups that its expressions capture. */

/* Whether such a row shows that no touched row gave the same key. */
bool sparing_is_possible(const struct cascade *cascade, const struct rule_target *target);

/* `new_values` has one for each of the cascade's columns, as SQL, or NULL where it is unknown. The result is
 * empty if that leaves no way to tell the touched rows from the others. */
struct text sparing_describe(const struct cascade *cascade, const struct rule_target *target,
                             const char *const *new_values, struct arena *arena);

/* Makes it spare only what both spare. False if they ask about different rows, or would be too long. */
bool sparing_merge(struct text *description, struct text other, struct arena *arena);

/* Appends an SQL expression that is 1 if the key with these captured groups is to be spared. */
void sparing_append_question(GString *sql, struct text description, const struct text *groups, size_t count);
