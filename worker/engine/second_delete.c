#include "worker/engine/second_delete.h"

/* Second deletes that fall due close together share a write to Redis. */
enum { DELAY_GRAIN_MS = 4 };

static void set_stage(struct second_deletes *seconds, struct delete_op *op, enum op_stage stage)
{
    g_assert(stage > op->stage);
    seconds->counts[op->stage] -= op->stage == OP_GATED || op->stage == OP_DELAYED;
    seconds->counts[stage] += stage == OP_GATED || stage == OP_DELAYED;
    op->stage = stage;
}

static void delay(struct second_deletes *seconds, struct delete_op *op, int64_t until_ms)
{
    int64_t due_ms =
        (until_ms / DELAY_GRAIN_MS + 1) * DELAY_GRAIN_MS; /* never early, whatever the rounding */
    set_stage(seconds, op, OP_DELAYED);
    delay_queue_add(&seconds->delayed, op, due_ms);
    seconds->next_due_ms = MIN(seconds->next_due_ms, due_ms);
}

/* Even with no delay a change needs a second delete, since its first may have come too early; a message that
 * asks for one delete gets one. What a redo reads is, or was, held at the gate by the live reading. */
enum op_stage second_deletes_next_stage(const struct second_deletes *seconds, const struct delete_op *op)
{
    if (op->stage == OP_SECOND || op->kind == OP_ANNOUNCE)
        return OP_DONE;
    const struct pending_range *range = op->target.range;
    if (seconds->has_gate && !op->is_swept && !op->is_looked_up && !(op->is_requested && op->delay_ms == 0) &&
        (seconds->is_replay || (range && !range->tracker->is_redo)))
        return OP_GATED;
    return op->delay_ms == 0 ? OP_DONE : OP_DELAYED;
}

void second_deletes_on_acknowledged(struct second_deletes *seconds, struct delete_op *op, int64_t now_ms)
{
    enum op_stage stage = second_deletes_next_stage(seconds, op);
    if (stage == OP_DELAYED) {
        delay(seconds, op, now_ms + op->delay_ms);
        return;
    }
    set_stage(seconds, op, stage);
    if (stage == OP_GATED)
        gate_submit(&seconds->gate, op, now_ms);
    else
        delete_op_finish(op);
}

/* A slow reader can fetch the old row until every server shows the new one, so the delay starts only then. An
 * op that is overdue will be redone, and needs only what is left of its delay. */
static void delay_all(struct second_deletes *seconds, struct op_queue ops, bool are_overdue, int64_t now_ms)
{
    for (struct delete_op *op; (op = op_queue_pop(&ops));)
        delay(seconds, op, MAX((are_overdue ? op->waiting_since_ms : now_ms) + op->delay_ms, now_ms));
}

void second_deletes_on_visibility(struct second_deletes *seconds, const struct visibility *visibility,
                                  int64_t now_ms, struct gate_actions *actions)
{
    gate_step(&seconds->gate, visibility, now_ms, actions);
    delay_all(seconds, actions->unseen, true, now_ms);
    delay_all(seconds, actions->passed, false, now_ms);
    delay_all(seconds, actions->unreplicated, true, now_ms);
}

struct op_queue second_deletes_on_time(struct second_deletes *seconds, int64_t now_ms)
{
    struct op_queue due = {0};
    seconds->next_due_ms = delay_queue_take_due(&seconds->delayed, now_ms, &due);
    for (struct delete_op *op = due.head; op; op = op->next)
        set_stage(seconds, op, OP_SECOND);
    return due;
}
