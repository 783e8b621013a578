#pragma once

#include "worker/invalidate/work/order.h"

/* The sweeps that one pass over the keys serves together, so that many sweeps cost no more scanning than one.
 */
struct sweep_set;

/* Takes from `waiting` the first sweep and as many others as one pass can serve. */
struct sweep_set *sweep_set_take(struct order_queue *waiting);
/* Hands the sweeps back. */
void sweep_set_free(struct sweep_set *set, struct order_queue *into);

/* For SCAN's MATCH: it covers every sweep in the set. */
struct text sweep_set_pattern(const struct sweep_set *set);
/* Calls `take` for the sweeps that this key, which matched that pattern, surely belongs to; `hash_field` is
 * as in sweep_terms. If there is none, returns one that it may belong to, or NULL. */
const struct order *sweep_set_match(const struct sweep_set *set, struct text key,
                                    void (*take)(void *context, const struct order *sweep, struct text key,
                                                 struct text hash_field),
                                    void *context);
