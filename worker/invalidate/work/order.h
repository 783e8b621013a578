#pragma once

#include "common/arena.h"
#include "worker/invalidate/effect.h"
#include "worker/invalidate/work/budget.h"
#include "worker/invalidate/work/ledger.h"

/* An order is one Redis command's worth of work. A batch is the orders that came from one round of messages:
 * it holds their memory, and keeps their offsets open until the last of them is finished. */

enum order_kind {
    ORDER_DELETE,       /* UNLINK the targets, which share a slot */
    ORDER_DELETE_FIELD, /* HDEL `detail` from the one target */
    ORDER_SWEEP,        /* the one target is a SCAN pattern; `detail` holds its sweep_terms */
    ORDER_ANNOUNCE,     /* list the targets in the broadcast stream; with none, tell its readers to clear */
};

/* What an ORDER_DELETE sends next. See revocation.h. */
enum delete_step {
    DELETE_BOTH,          /* the keys' leases and the keys, together */
    DELETE_MISSED_LEASES, /* while in flight: Redis has refused the first of those */
    DELETE_LEASES,
    DELETE_KEYS,
};

enum { ORDER_MOST_TARGETS = 256 };

struct target {
    struct text key;
    struct claim *claim; /* with `offset`, the message that it came from */
    int64_t offset;
};

struct order {
    struct order *next; /* in whichever queue holds it */
    struct batch *batch;
    enum order_kind kind;
    enum delete_step step;
    int slot; /* -1 until it is needed */
    bool is_second;
    bool is_asking;        /* it follows an ASK */
    bool is_swept;         /* a sweep found its keys, and sees to the second pass itself */
    bool is_requested;     /* by a delete-cache message */
    bool may_be_invisible; /* it went to the gate, which has not seen the primary show its change */
    int64_t delay_ms;
    struct rule_tally *tally;
    struct text detail;
    struct target *targets;
    size_t count;
    int64_t changed_at_ms; /* by the wall clock, the oldest change behind it; 0 if unknown */
    int64_t waiting_since_ms;
    struct node *node; /* while it is in flight */
};

struct batch {
    struct arena arena;
    struct budget *budget;
    size_t charged;
    size_t open_orders;
    size_t delayed_orders;
    int64_t due_ms; /* when the last of those is */
    struct claim **claims;
    size_t claim_count;
    void (*finished)(void *context); /* optional */
    void *context;
};

struct order_queue {
    struct order *head;
    struct order *tail;
    size_t targets;
};

/* What the batcher needs to know of an effect. `slot` is that of its key. */
struct order order_model_of(const struct effect *effect, int slot, struct rule_tally *tally);

void order_queue_push(struct order_queue *queue, struct order *order);
/* NULL when it is empty. */
struct order *order_queue_pop(struct order_queue *queue);
/* Moves all of `from` to the end of `queue`. */
void order_queue_move(struct order_queue *queue, struct order_queue *from);
/* Finishes every order in it. */
void order_queue_finish(struct order_queue *queue);

/* Opens another order in the same batch, as a copy of this one. */
struct order *order_copy(const struct order *order);
/* Replaces the order with one for each of its targets. */
void order_split(struct order *order, struct order_queue *into);
/* The last of a batch to finish frees the batch and releases its claims. */
void order_finish(struct order *order);

/* Once it only waits out its delays, its claims aren't overdue until those end. */
void batch_note_delays(const struct batch *batch);
/* Keeps the claim's offsets open as well. For a batch that was sealed with one claim. */
void batch_add_claim(struct batch *batch, struct claim *claim);
/* Brings the budget up to date with the batch's memory. */
void batch_charge(struct batch *batch);
