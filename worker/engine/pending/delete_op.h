#pragma once

#include "common/arena.h"
#include "worker/engine/pending/offset_tracker.h"
#include "worker/rules/effect.h"

/* An op is one Redis command's worth of work. A batch is the ops that came from one round of messages:
 * it holds their memory, and keeps their offsets open until the last of them is finished. */

enum op_kind {
    OP_DELETE,       /* UNLINK the targets, which share a slot */
    OP_DELETE_FIELD, /* HDEL `detail` from the one target */
    OP_SWEEP,        /* the one target is a SCAN pattern; `detail` holds its sweep_terms */
    OP_PREFIX,       /* the one target is a prefix, as in EFFECT_PREFIX */
    OP_LOOKUP,       /* the targets are values to look up; `detail` holds the lookup_terms */
    OP_ANNOUNCE,     /* list the targets in the broadcast stream; with none, tell its readers to clear */
};

/* An op goes through these in order, though it may leave some out. Redis has it in the first and the fourth.
 */
enum op_stage { OP_FIRST, OP_GATED, OP_DELAYED, OP_SECOND, OP_DONE };

/* What an OP_DELETE sends next. See revocation.h. */
enum delete_step {
    DELETE_BOTH,          /* the keys' leases and the keys, together */
    DELETE_MISSED_LEASES, /* while in flight: Redis has refused the first of those */
    DELETE_LEASES,
    DELETE_KEYS,
};

enum { OP_MOST_TARGETS = 256 };

struct op_target {
    struct text key;
    struct pending_range *range; /* with `offset`, the message that it came from */
    int64_t offset;
};

struct delete_op {
    struct delete_op *next; /* in whichever queue holds it */
    struct op_batch *batch;
    enum op_kind kind;
    enum op_stage stage;
    enum delete_step step;
    int slot;              /* -1 until it is needed */
    bool is_asking;        /* it follows an ASK */
    bool is_swept;         /* a sweep found its keys, and sees to the second pass itself */
    bool has_no_lease;     /* that sweep has removed the lease tables */
    bool is_looked_up;     /* a lookup found its keys, and has been to the gate for them */
    bool is_early;         /* of a lookup: it will be made again, so this time it may be left out */
    bool is_requested;     /* by a delete-cache message */
    bool may_be_invisible; /* it went to the gate, which has not seen the primary show its change */
    int64_t delay_ms;
    struct rule_tally *tally;
    struct text detail;
    struct op_target target; /* the first; the others follow its key, as in packed_target.h */
    size_t count, key_bytes;
    int64_t changed_at_ms; /* by the wall clock, the oldest change behind it; 0 if unknown */
    int64_t waiting_since_ms;
    struct node *node; /* while it is in flight */
};

/* The sweeper finds the keys of these. */
static inline bool delete_op_is_sweep(const struct delete_op *op)
{
    return op->kind == OP_SWEEP || op->kind == OP_PREFIX;
}

/* The pending work, and the memory that it takes. */
struct budget {
    size_t used;
    size_t limit;
    size_t open_ops;
    void (*relieved)(void *context); /* optional: it has stopped being full */
    void *context;
};

static inline bool budget_is_full(const struct budget *budget)
{
    return budget->used >= budget->limit;
}

static inline void budget_give_back(struct budget *budget, size_t bytes)
{
    bool was_full = budget_is_full(budget);
    budget->used -= bytes;
    if (was_full && !budget_is_full(budget) && budget->relieved)
        budget->relieved(budget->context);
}

struct op_batch {
    struct arena arena;
    struct budget *budget;
    size_t charged;
    size_t open_ops;
    size_t delayed_ops;
    int64_t due_ms; /* when the last of those is */
    struct pending_range **ranges;
    size_t range_count;
    void (*finished)(void *context); /* optional */
    void *context;
};

/* By its number in a packed target. */
static inline struct pending_range *op_batch_range_of(const struct op_batch *batch, uint64_t number)
{
    return number > 0 ? batch->ranges[number - 1] : NULL;
}

struct op_queue {
    struct delete_op *head;
    struct delete_op *tail;
    size_t targets;
};

/* What the batcher needs to know of an effect. `slot` is that of its key. */
struct delete_op delete_op_model_of(const struct effect *effect, int slot, struct rule_tally *tally);

void op_queue_push(struct op_queue *queue, struct delete_op *op);
/* NULL when it is empty. */
struct delete_op *op_queue_pop(struct op_queue *queue);
/* Moves all of `from` to the end of `queue`. */
void op_queue_move(struct op_queue *queue, struct op_queue *from);
/* Finishes every op in it. */
void op_queue_finish(struct op_queue *queue);

/* Writes `count` keys, which is at most OP_MOST_TARGETS. */
void delete_op_list_keys(const struct delete_op *op, struct text *keys);
/* Opens another op in the same batch, as a copy of this one. */
struct delete_op *delete_op_copy(const struct delete_op *op);
/* Moves that many of its targets, which must not be all, to a new op. */
struct delete_op *delete_op_take_first(struct delete_op *op, size_t count);
/* Replaces the op with one for each of its targets. */
void delete_op_split(struct delete_op *op, struct op_queue *into);
/* The last of a batch to finish frees the batch and releases its ranges. */
void delete_op_finish(struct delete_op *op);

/* Once it only waits out its delays, its ranges aren't overdue until those end. */
void op_batch_note_delays(const struct op_batch *batch);
/* Keeps the range's offsets open as well. For a batch that was sealed with one range. */
void op_batch_add_range(struct op_batch *batch, struct pending_range *range);
/* Brings the budget up to date with the batch's memory. */
void op_batch_charge(struct op_batch *batch);
