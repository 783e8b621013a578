#pragma once

#include "worker/rules/keys.h"
#include "worker/rules/rule.h"

/* Sweeps find keys with a SCAN pattern, which can only be coarse, so each also has a regular expression. */

/* Turns an EFFECT_PREFIX into the sweep that deletes the same keys. */
void sweep_describe_prefix(struct effect *effect, struct arena *arena);

/* What a rule's events have shown of its columns, with a bit for each. It stands in for unknown types. */
struct seen_values {
    uint64_t numbers, texts;
    unsigned events;
};

/* Looks at the first few events only. `types` is for each of the rule's columns. */
void sweep_learn_values(struct seen_values *seen, const struct rule *rule, const struct column_type *types,
                        const struct datum *row);

/* The tables whose rows are gone or suspect. */
struct swept_table {
    struct text database;            /* empty for any */
    struct text table;               /* empty for all of the database's */
    const struct column_type *types; /* for each of the rule's columns, or NULL */
    bool awaits_types;               /* so it takes only what would fit whatever they turn out to be */
    bool is_paced;                   /* the rows are still being read */
    struct seen_values seen;
    uint64_t retyped; /* a bit for each column whose keys may be from another type than in `types` */
    const uint32_t *former_kinds; /* of those, as in struct planned_rule; NULL if no DDL was seen */
    struct text sparing;          /* from sparing_describe, or empty */
};

/* Whether it can give more than one text for those tables. */
bool sweep_template_varies(const struct key_template *template, const struct swept_table *table);

/* The same, for the keys that some row could have given. Fails if the template starts with a column. */
MUST_CHECK bool sweep_describe_target(const struct rule *rule, const struct rule_target *target,
                                      const struct swept_table *table, struct effect *effect,
                                      struct arena *arena, struct error *error);

/* These make such a sweep delete only one field of each key, or only those that some row could have given. */
void sweep_limit_to_field(struct effect *effect, struct text field, struct arena *arena);
MUST_CHECK bool sweep_limit_to_fitting_fields(const struct rule *rule, const struct key_template *field,
                                              const struct swept_table *table, struct effect *effect,
                                              struct arena *arena, struct error *error);
