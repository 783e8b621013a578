#pragma once

#include "worker/engine/lookups/runner.h"
#include "worker/engine/pending/delete_op.h"
#include "worker/engine/redis/sweeper.h"
#include "worker/sources/source.h"

/* Sends ops to Redis, and again when second_delete.h says so. */

struct double_delete_options {
    const struct budget *budget;
    struct router *router;
    struct sweeper *sweeper;
    struct lookup_runner *lookups; /* NULL without MySQL */
    const struct change_source *source;
    bool waits_for_mysql;
    int64_t longest_wait_ms; /* for that */
    bool is_replay;          /* its ops all come from the redo */
    bool broadcasts;
    /* Redis will never delete this key. */
    void (*refused)(void *context, const struct dead_letter *letter);
    void *context;
};

struct double_delete *double_delete_new(struct event_base *base, const struct configuration *configuration,
                                        const struct double_delete_options *options);
/* Finishes the ops that it holds. */
void double_delete_free(struct double_delete *double_delete);

void double_delete_submit(struct double_delete *double_delete, struct op_queue *ops);
/* For the outcomes that the router and the sweeper report. */
void double_delete_acknowledged(struct double_delete *double_delete, struct delete_op *op, int64_t found);
void double_delete_refused(struct double_delete *double_delete, struct delete_op *op, const char *reason);

/* Whether any op is with Redis or the gate, or falls due by this monotonic time. Paced work isn't worth
 * waiting for. */
bool double_delete_has_work_before(const struct double_delete *double_delete, int64_t deadline_ms);
bool double_delete_is_only_delaying(const struct double_delete *double_delete);

struct double_delete_counts {
    uint64_t outcomes, refusals; /* of ops */
    size_t overdue_keys;         /* whose last delete may have come before MySQL showed their change */
};

struct double_delete_counts double_delete_counts(const struct double_delete *double_delete);
