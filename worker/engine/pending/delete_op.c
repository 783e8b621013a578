#include "worker/engine/pending/delete_op.h"

#include "worker/engine/pending/packed_target.h"

struct delete_op delete_op_model_of(const struct effect *effect, int slot, struct rule_tally *tally)
{
    static const enum op_kind kinds[] = {[EFFECT_DELETE] = OP_DELETE,
                                         [EFFECT_DELETE_FIELD] = OP_DELETE_FIELD,
                                         [EFFECT_SWEEP] = OP_SWEEP,
                                         [EFFECT_PREFIX] = OP_PREFIX,
                                         [EFFECT_LOOKUP] = OP_LOOKUP};
    return (struct delete_op){
        .kind = kinds[effect->kind],
        .slot = effect->kind == EFFECT_DELETE || effect->kind == EFFECT_DELETE_FIELD ? slot : -1,
        .is_requested = effect->rule == EFFECT_NO_RULE,
        .delay_ms = effect->second_delete_after_ms,
        .tally = tally,
        .detail = effect->kind == EFFECT_DELETE ? (struct text){0} : effect->field,
    };
}

void op_queue_push(struct op_queue *queue, struct delete_op *op)
{
    op->next = NULL;
    op_queue_move(queue, &(struct op_queue){op, op, op->count});
}

struct delete_op *op_queue_pop(struct op_queue *queue)
{
    struct delete_op *op = queue->head;
    if (op) {
        queue->head = op->next;
        queue->targets -= op->count;
    }
    return op;
}

void op_queue_move(struct op_queue *queue, struct op_queue *from)
{
    if (!from->head)
        return;
    if (queue->head)
        queue->tail->next = from->head;
    else
        queue->head = from->head;
    queue->tail = from->tail;
    queue->targets += from->targets;
    *from = (struct op_queue){0};
}

void op_queue_finish(struct op_queue *queue)
{
    for (struct delete_op *op; (op = op_queue_pop(queue));)
        delete_op_finish(op);
}

void op_batch_charge(struct op_batch *batch)
{
    size_t bytes = sizeof *batch + batch->arena.reserved + batch->range_count * sizeof(struct pending_range);
    batch->budget->used += bytes - batch->charged;
    batch->charged = bytes;
}

void op_batch_add_range(struct op_batch *batch, struct pending_range *range)
{
    size_t count = batch->range_count;
    for (size_t i = count; i > 0; i--) {
        if (batch->ranges[i - 1]->tracker == range->tracker &&
            batch->ranges[i - 1]->first_offset <= range->first_offset)
            return;
    }
    if ((count & (count - 1)) == 0) /* the array is full at each power of two */
        batch->ranges = memcpy(ARENA_NEW(&batch->arena, struct pending_range *, 2 * count), batch->ranges,
                               count * sizeof(struct pending_range *));
    batch->ranges[batch->range_count++] = pending_range_hold(range);
    op_batch_charge(batch);
}

void delete_op_list_keys(const struct delete_op *op, struct text *keys)
{
    struct text key = op->target.key;
    for (size_t i = 0; i < op->count; i++)
        keys[i] = key = i == 0 ? key : packed_target_read_after(key).key;
}

struct delete_op *delete_op_copy(const struct delete_op *op)
{
    struct delete_op *copy = arena_allocate(&op->batch->arena, sizeof *copy);
    *copy = *op;
    op->batch->open_ops++;
    op->batch->budget->open_ops++;
    op_batch_charge(op->batch);
    return copy;
}

struct delete_op *delete_op_take_first(struct delete_op *op, size_t count)
{
    struct delete_op *first = delete_op_copy(op);
    first->count = count;
    op->count -= count;
    for (size_t i = 0; i < count; i++) {
        const struct packed_target next = packed_target_read_after(op->target.key);
        op->key_bytes -= op->target.key.size;
        op->target = (struct op_target){next.key, op_batch_range_of(op->batch, next.range_number),
                                        (int64_t)((uint64_t)op->target.offset + next.offset_step)};
    }
    first->key_bytes -= op->key_bytes;
    return first;
}

void delete_op_split(struct delete_op *op, struct op_queue *into)
{
    while (op->count > 1) {
        op_queue_push(into, delete_op_take_first(op, 1));
        op->slot = -1;
    }
    op_queue_push(into, op);
}

void op_batch_note_delays(const struct op_batch *batch)
{
    for (size_t i = 0; batch->delayed_ops == batch->open_ops && i < batch->range_count; i++)
        batch->ranges[i]->due_ms = MAX(batch->ranges[i]->due_ms, batch->due_ms);
}

void delete_op_finish(struct delete_op *op)
{
    op->batch->budget->open_ops--;
    if (--op->batch->open_ops > 0) {
        op_batch_note_delays(op->batch);
        return;
    }
    struct op_batch batch = *op->batch;
    g_free(op->batch);
    for (size_t i = 0; i < batch.range_count; i++)
        pending_range_release(batch.ranges[i]);
    arena_free(&batch.arena);
    budget_give_back(batch.budget, batch.charged);
    if (batch.finished)
        batch.finished(batch.context);
}
