#pragma once

#include "worker/rules/cascade.h"
#include "worker/rules/rendering.h"

/* Turns the cascades of a change into effects: the keys themselves where the parent's values give them, and
 * paced sweeps for the rest. */

enum cascade_cost {
    CASCADE_EXACT,
    CASCADE_NARROWED, /* a sweep of the keys with the parent's values */
    CASCADE_SPARING,  /* a sweep that asks MySQL about each key */
    CASCADE_WHOLE,
};

/* For a parent's row that has all of its values. */
enum cascade_cost cascade_cost_of(const struct cascade *cascade, const struct rule *rule,
                                  const struct rule_target *target);

/* False if the cascade changes only columns that the rule ignores, or the table is not the rule's. */
bool cascade_concerns_rule(const struct cascade *cascade, const struct rule *rule);

/* `links` is the first from the event's table. An event without rows stands for any change of that table.
 * `reached` gets each table that may have changed, as a set of struct linked_table. */
void cascade_render(struct rendering *rendering, const struct rule_settings *rules,
                    const struct foreign_keys *keys, const struct table_link *links, GHashTable *reached);
