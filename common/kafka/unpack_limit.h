/* Bounds the memory that one fetch can take.
 *
 * librdkafka unpacks all the batches of a fetch at once and has no setting to limit that, so 1 MB of zstd can
 * become many GB. A fetch small enough to be safe would be too slow. This program therefore defines the codec
 * functions that librdkafka calls, passes each call on, and fails those past the limit. librdkafka then
 * delivers the batches before, reports bad compression, and fetches the rest again. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* Over three times the largest message, since librdkafka triples its buffer until a zstd batch fits. */
enum { KAFKA_BATCH_MOST_BYTES = 200 << 20 };

/* Shared by a client's threads. Zeroed, it is ready. */
struct unpack_limit {
    atomic_size_t bytes; /* unpacked since the client last found room in its queue */
    atomic_uint deferred;
};

/* The calling thread is about to unpack the answer to a fetch. */
void unpack_limit_begin(struct unpack_limit *limit);

/* The client's queue has room again. */
void unpack_limit_reset(struct unpack_limit *limit);

/* Whether a report of bad compression stands for a batch that was only put off. Ask once for each. */
bool unpack_limit_take_deferral(struct unpack_limit *limit);
