#pragma once

#include <event2/event.h>

#include "worker/config/configuration.h"
#include "worker/engine/redis/sweep_set.h"

/* Asks MySQL, off the loop, which of the keys that a sweep has found are to be spared. See sparing.h. */

/* The connection, which checks take turns on. It is opened when it is first needed. */
struct row_checker *row_checker_new(struct event_base *base, const struct configuration *configuration);
/* Ends the waiting of every check, which must then be freed before the checker is. NULL is allowed in both.
 */
void row_checker_stop(struct row_checker *checker);
void row_checker_free(struct row_checker *checker);
/* Whether a check is waiting for MySQL to come back, or for a lock. */
bool row_checker_is_waiting(const struct row_checker *checker);
/* Other sweeps are at stake. Once MySQL has failed for a short while, checks spare every key until the pass
 * ends. */
void row_checker_allow_giving_way(struct row_checker *checker);
/* Checks that have given way no longer ask, so this raises the problem in their place once it is due. */
void row_checker_watch(struct row_checker *checker);
/* No sweep is left that would ask. */
void row_checker_end_waiting(struct row_checker *checker);
/* Returns whether checks gave way, so that the pass's sparing sweeps must be repeated. */
bool row_checker_end_pass(struct row_checker *checker);

struct row_check *row_check_new(struct row_checker *checker);
void row_check_free(struct row_check *check);

/* `field` has no data if the whole key is at stake. */
void row_check_add(struct row_check *check, const struct sweep_share *share, struct text key,
                   struct text field);

/* Calls `done` on the loop once MySQL has answered, however long that takes, or the check gives way. */
void row_check_start(struct row_check *check, void (*done)(void *context), void *context);
/* Then this gives those that are not spared. They last as long as the check. */
void row_check_visit_stale(const struct row_check *check,
                           void (*visit)(void *context, const struct sweep_share *share, struct text key,
                                         struct text field),
                           void *context);
