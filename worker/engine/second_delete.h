/* When an op is sent again: once the gate has passed it, and its delay is over. No I/O: double_delete.c
 * reports events, and carries out the actions. Times are monotonic. */
#pragma once

#include "worker/engine/pending/delay_queue.h"
#include "worker/engine/visibility/gate.h"

struct second_deletes {
    bool has_gate;
    bool is_replay; /* its ops all come from the redo */
    struct gate gate;
    struct delay_queue delayed;
    int64_t next_due_ms;        /* INT64_MAX if none is delayed */
    size_t counts[OP_DONE + 1]; /* of the ops that are gated and delayed */
};

/* Where the op goes once Redis has acknowledged it. */
enum op_stage second_deletes_next_stage(const struct second_deletes *seconds, const struct delete_op *op);
/* Takes it there. */
void second_deletes_on_acknowledged(struct second_deletes *seconds, struct delete_op *op, int64_t now_ms);

/* Steps the gate, and delays the ops that it lets go. `actions` keeps the counts of their targets. */
void second_deletes_on_visibility(struct second_deletes *seconds, const struct visibility *visibility,
                                  int64_t now_ms, struct gate_actions *actions);
/* Returns the ops to send now. */
struct op_queue second_deletes_on_time(struct second_deletes *seconds, int64_t now_ms);
