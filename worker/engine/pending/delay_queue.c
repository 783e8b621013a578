#include "worker/engine/pending/delay_queue.h"

struct delay_bucket {
    int64_t due_ms; /* first, so that a time can be looked up */
    struct op_queue ops;
};

static int compare_times(const void *left_key, const void *right_key, void *unused)
{
    (void)unused;
    int64_t left = *(const int64_t *)left_key, right = *(const int64_t *)right_key;
    return (left > right) - (left < right);
}

void delay_queue_init(struct delay_queue *queue)
{
    *queue = (struct delay_queue){g_tree_new_full(compare_times, NULL, NULL, g_free), NULL};
}

void delay_queue_clear(struct delay_queue *queue)
{
    struct op_queue left = {0};
    delay_queue_take_due(queue, INT64_MAX, &left);
    op_queue_finish(&left);
    g_tree_destroy(queue->buckets);
}

void delay_queue_add(struct delay_queue *queue, struct delete_op *op, int64_t due_ms)
{
    struct delay_bucket *bucket = queue->last_used;
    if (!bucket || bucket->due_ms != due_ms)
        bucket = g_tree_lookup(queue->buckets, &due_ms);
    if (!bucket) {
        bucket = g_new(struct delay_bucket, 1);
        *bucket = (struct delay_bucket){.due_ms = due_ms};
        g_tree_insert(queue->buckets, bucket, bucket);
    }
    op->batch->delayed_ops++;
    op->batch->due_ms = MAX(op->batch->due_ms, due_ms);
    op_batch_note_delays(op->batch);
    op_queue_push(&bucket->ops, op);
    queue->last_used = bucket;
}

int64_t delay_queue_take_due(struct delay_queue *queue, int64_t now_ms, struct op_queue *into)
{
    queue->last_used = NULL;
    for (GTreeNode *first; (first = g_tree_node_first(queue->buckets));) {
        struct delay_bucket *bucket = g_tree_node_value(first);
        if (bucket->due_ms > now_ms)
            return bucket->due_ms;
        for (const struct delete_op *op = bucket->ops.head; op; op = op->next)
            op->batch->delayed_ops--;
        op_queue_move(into, &bucket->ops);
        g_tree_remove(queue->buckets, bucket);
    }
    return INT64_MAX;
}
