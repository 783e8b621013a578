#pragma once

#include "worker/changes/change.h"
#include "worker/rules/keys.h"
#include "worker/rules/sweep.h"
#include "worker/rules/table_rules.h"

/* Applies rules to one change event. A fault costs only the keys that it touches. */
struct rendering {
    const struct change_event *event;
    struct effect_list *list;
    int64_t now_ms;              /* monotonic */
    struct value_source values;  /* the event's, with an arena that is reset for each row */
    size_t step;                 /* the first of the next row or sweep; see effect_cursor */
    bool lists_guesses;          /* else keys are left out that more knowledge of a type could change */
    enum effect_reading reading; /* of the key being added */
    enum gap_handling on_gap;
    const struct column_type *types; /* of the rule at hand */
    uint64_t swept_columns;          /* of the rule at hand: those whose loss has been answered */

    /* What came of it. */
    bool is_faulty;
    bool wants_types; /* a value of an open column could not be read, or not with certainty */
    bool lacks_old_row;
    enum value_certainty certainty; /* of the least certain value, which the next two describe */
    struct text uncertain_column;
    struct text number_column, null_column; /* one that may have ZEROFILL, and one that may be a zero date */
    const char *doubt;
    struct text lost_column; /* one whose value the binlog doesn't give, and why */
    const char *loss;
    struct error *first_fault;
    struct error *later_fault; /* scratch */
};

void rendering_add_rows(struct rendering *rendering, const struct planned_rule *planned);

/* For a table whose rows are gone. */
void rendering_add_sweeps(struct rendering *rendering, const struct rule *rule,
                          const struct swept_table *table);

/* For a row that the rule's lookup has found. `values` are the changed row's. */
void rendering_add_found_row(struct rendering *rendering, const struct rule *rule, const struct text *values,
                             const struct found_value *found);
/* For a lookup that can't be made. `types` may be NULL. */
void rendering_sweep_for_lookup(struct rendering *rendering, const struct rule *rule,
                                const struct column_type *types);
