#include "worker/invalidate/work/order.h"

struct order order_model_of(const struct effect *effect, int slot, struct rule_tally *tally)
{
    static const enum order_kind kinds[] = {[EFFECT_DELETE] = ORDER_DELETE,
                                            [EFFECT_DELETE_FIELD] = ORDER_DELETE_FIELD,
                                            [EFFECT_SWEEP] = ORDER_SWEEP};
    return (struct order){
        .kind = kinds[effect->kind],
        .slot = effect->kind == EFFECT_SWEEP ? -1 : slot,
        .is_requested = effect->rule == EFFECT_NO_RULE,
        .delay_ms = effect->second_delete_after_ms,
        .tally = tally,
        .detail = effect->kind == EFFECT_DELETE ? (struct text){0} : effect->field,
    };
}

void order_queue_push(struct order_queue *queue, struct order *order)
{
    order->next = NULL;
    order_queue_move(queue, &(struct order_queue){order, order, order->count});
}

struct order *order_queue_pop(struct order_queue *queue)
{
    struct order *order = queue->head;
    if (order) {
        queue->head = order->next;
        queue->targets -= order->count;
    }
    return order;
}

void order_queue_move(struct order_queue *queue, struct order_queue *from)
{
    if (!from->head)
        return;
    if (queue->head)
        queue->tail->next = from->head;
    else
        queue->head = from->head;
    queue->tail = from->tail;
    queue->targets += from->targets;
    *from = (struct order_queue){0};
}

void order_queue_finish(struct order_queue *queue)
{
    for (struct order *order; (order = order_queue_pop(queue));)
        order_finish(order);
}

void batch_charge(struct batch *batch)
{
    size_t bytes = sizeof *batch + batch->arena.reserved + batch->claim_count * sizeof(struct claim);
    batch->budget->used += bytes - batch->charged;
    batch->charged = bytes;
}

void batch_add_claim(struct batch *batch, struct claim *claim)
{
    size_t count = batch->claim_count;
    for (size_t i = count; i > 0; i--) {
        if (batch->claims[i - 1]->ledger == claim->ledger &&
            batch->claims[i - 1]->first_offset <= claim->first_offset)
            return;
    }
    if ((count & (count - 1)) == 0) /* the array is full at each power of two */
        batch->claims = memcpy(ARENA_NEW(&batch->arena, struct claim *, 2 * count), batch->claims,
                               count * sizeof(struct claim *));
    batch->claims[batch->claim_count++] = claim_hold(claim);
    batch_charge(batch);
}

struct order *order_copy(const struct order *order)
{
    struct order *copy = arena_allocate(&order->batch->arena, sizeof *copy);
    *copy = *order;
    order->batch->open_orders++;
    order->batch->budget->open_orders++;
    batch_charge(order->batch);
    return copy;
}

void order_split(struct order *order, struct order_queue *into)
{
    for (size_t i = 1; i < order->count; i++) {
        struct order *single = order_copy(order);
        single->targets += i;
        single->count = 1;
        single->slot = -1;
        order_queue_push(into, single);
    }
    order->count = 1;
    order_queue_push(into, order);
}

void batch_note_delays(const struct batch *batch)
{
    for (size_t i = 0; batch->delayed_orders == batch->open_orders && i < batch->claim_count; i++)
        batch->claims[i]->due_ms = MAX(batch->claims[i]->due_ms, batch->due_ms);
}

void order_finish(struct order *order)
{
    order->batch->budget->open_orders--;
    if (--order->batch->open_orders > 0) {
        batch_note_delays(order->batch);
        return;
    }
    struct batch batch = *order->batch;
    g_free(order->batch);
    for (size_t i = 0; i < batch.claim_count; i++)
        claim_release(batch.claims[i]);
    arena_free(&batch.arena);
    budget_give_back(batch.budget, batch.charged);
    if (batch.finished)
        batch.finished(batch.context);
}
