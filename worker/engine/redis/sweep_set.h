#pragma once

#include "worker/engine/pending/delete_op.h"

/* The sweeps that one pass over the keys serves together, so that many sweeps cost no more scanning than one.
 */
struct sweep_set;

bool sweep_is_same(const struct delete_op *left, const struct delete_op *right);

/* Takes from `waiting` the first sweep and as many others as one pass can serve. */
struct sweep_set *sweep_set_take(struct op_queue *waiting);
/* Hands the sweeps back. */
void sweep_set_free(struct sweep_set *set, struct op_queue *into);

/* For SCAN's MATCH: it covers every sweep in the set. */
struct text sweep_set_pattern(const struct sweep_set *set);
bool sweep_set_has_only_prefixes(const struct sweep_set *set);

/* What one sweep deletes of a key: the fields that sweep_terms describes, or else all of it. */
struct sweep_share {
    const struct delete_op *sweep;
    const GRegex *fields, *possible_fields;
    struct text hash_field;
    struct text sparing;
    const GRegex *keys; /* whose groups that needs */
};

/* Calls `take` for the sweeps that this key, which matched that pattern, surely belongs to. A share lasts as
 * long as the set. If there is none, returns one that it may belong to, or NULL. */
const struct delete_op *
sweep_set_match(const struct sweep_set *set, struct text key,
                void (*take)(void *context, const struct sweep_share *share, struct text key), void *context);
bool sweep_share_has_field(const struct sweep_share *share, struct text field);
/* For one that it doesn't surely have. */
bool sweep_share_may_have_field(const struct sweep_share *share, struct text field);
