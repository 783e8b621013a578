#pragma once

#include "worker/engine/pending/delete_op.h"

/* Ops waiting for their time. An op is never merged with a later one, which could postpone a hot key
 * for ever. */
struct delay_queue {
    GTree *buckets;
    struct delay_bucket *last_used;
};

void delay_queue_init(struct delay_queue *queue);
/* Finishes the ops that are left. */
void delay_queue_clear(struct delay_queue *queue);

void delay_queue_add(struct delay_queue *queue, struct delete_op *op, int64_t due_ms);
/* Moves what is due by `now_ms`, and returns when the next op is, or INT64_MAX. */
int64_t delay_queue_take_due(struct delay_queue *queue, int64_t now_ms, struct op_queue *into);
