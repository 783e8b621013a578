#pragma once

#include "worker/engine/lookups/runner.h"
#include "worker/engine/pending/batcher.h"

/* Makes the ops that follow from a lookup. They keep its messages' offsets open, so it can be finished. */

/* Submits the effects. Their memory counts in `*bytes` until their second delete. */
void lookup_submit_effects(const struct lookup_runner_options *options, struct batcher *batcher,
                           const struct delete_op *lookup, const struct effect *effects, size_t count,
                           size_t *bytes);

/* Queues a copy of a lookup with one value, with a batch and paced ranges of its own, so that it keeps no
 * other work in memory, or looking late. An equal one, from `unbegun` on, does the same work and takes the
 * ranges in its place. */
void lookup_queue_for_pages(struct batcher *batcher, const struct delete_op *lookup, struct op_queue *queue,
                            struct delete_op *unbegun);

/* Makes a batch of lookups hold, as its `context`, the configuration whose rules they refer to. Without that,
 * they refer to the runner's own. */
void lookup_bind(struct op_batch *batch, const struct configuration *configuration);
