#pragma once

#include "worker/invalidate/cache/sweeper.h"
#include "worker/invalidate/feed/redo.h"

/* An order's life: the first delete, the wait until MySQL shows the change, the delay, the second delete. */

struct schedule_options {
    const struct budget *budget;
    struct cache *cache;
    struct sweeper *sweeper;
    struct redo *redo;
    bool waits_for_mysql;
    bool is_replay; /* its orders all come from the redo */
    bool broadcasts;
    /* Redis will never delete this key. */
    void (*refused)(void *context, const struct dead_letter *letter);
    void *context;
};

struct schedule *schedule_new(struct event_base *base, const struct configuration *configuration,
                              const struct schedule_options *options);
/* Finishes the orders that it holds. */
void schedule_free(struct schedule *schedule);

void schedule_submit(struct schedule *schedule, struct order_queue *orders);
/* For the outcomes that the cache and the sweeper report. */
void schedule_acknowledged(struct schedule *schedule, struct order *order, int64_t found);
void schedule_refused(struct schedule *schedule, struct order *order, const char *reason);

/* Whether any order is with Redis or the gate, or falls due by this monotonic time. A paced sweep isn't worth
 * waiting for. */
bool schedule_has_work_before(const struct schedule *schedule, int64_t deadline_ms);
/* These count orders. */
uint64_t schedule_outcomes(const struct schedule *schedule);
uint64_t schedule_refusals(const struct schedule *schedule);
/* Keys whose last delete may have come before MySQL showed their change. */
size_t schedule_overdue_keys(const struct schedule *schedule);
bool schedule_is_only_delaying(const struct schedule *schedule);
