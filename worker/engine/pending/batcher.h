#pragma once

#include "worker/engine/pending/delete_op.h"

/* Gathers targets and packs them into a batch: duplicates dropped, and as many keys to an op as can share
 * one. */
struct batcher;

struct batcher *batcher_new(struct budget *budget, size_t most_targets_per_op);
void batcher_free(struct batcher *batcher);

/* `model` gives the op's kind, slot, delay, tally, detail and time of change. The texts are borrowed until
 * the next seal; the range is held. */
void batcher_add(struct batcher *batcher, const struct delete_op *model, struct op_target target);
size_t batcher_count(const struct batcher *batcher);

/* Appends the ops to the queue and returns their batch, or NULL if nothing was added. */
struct op_batch *batcher_seal(struct batcher *batcher, struct op_queue *into);
