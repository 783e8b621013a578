#pragma once

#include "common/mysql/result.h"
#include "worker/rules/keys.h"
#include "worker/rules/rule.h"

/* From a changed row to the SQL of its lookup, and from the rows that MySQL finds to effects. No I/O.
 *
 * A lookup's effect has one value, as an SQL literal, for its `key`, and all the rest in its `field`. Effects
 * with the same field can share a statement. */

/* What the field holds. */
struct lookup_terms {
    const struct rule *rule;
    struct text database, table;
    struct text head, tail; /* the SQL around the list of values; without a tail, the head is all of it */
    struct text values[TEMPLATE_MOST_COLUMNS]; /* those of the changed row that the templates use */
};

/* Fills in the effect. `key` gets no data if no row can match. `types` is for each of the rule's columns. */
MUST_CHECK bool lookup_describe(const struct rule *rule, const struct template_input *input,
                                const struct column_type *types, struct effect *effect, struct arena *arena,
                                struct error *error);
/* The terms point into `field`. */
void lookup_read_terms(struct text field, const struct rule_settings *settings, struct lookup_terms *terms);

/* Appends the rule's own SELECT, for these values. */
void lookup_append_select(GString *sql, const struct lookup_terms *terms, const struct text *values,
                          size_t count);

/* Lists the effects of rows that have the lookup's columns. A fault costs only the keys that it touches. */
MUST_CHECK bool lookup_add_rows(const struct lookup_terms *terms, const struct mysql_result *rows,
                                GTimeZone *application_zone, struct effect_list *list, struct error *error);
/* Whether lookup_add_sweeps can stand in for the rule's lookup. */
bool lookup_can_be_swept(const struct rule *rule, enum gap_handling on_gap);
/* Lists paced sweeps of every key that the lookup could have led to. */
MUST_CHECK bool lookup_add_sweeps(const struct lookup_terms *terms, enum gap_handling on_gap,
                                  struct effect_list *list, struct error *error);
