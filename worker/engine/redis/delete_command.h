#pragma once

#include "common/key_names.h"
#include "common/redis/link.h"
#include "worker/engine/pending/delete_op.h"

/* The key that decides which node gets the op. */
struct text delete_command_routing_key(const struct delete_op *op);

/* The words of `start`, then the op's keys, allocated from the arena. */
struct redis_command delete_command_keys(const struct delete_op *op, struct redis_command start,
                                         struct arena *arena);

/* The Redis command for an announcement or the delete of a field, allocated from the arena. */
struct redis_command delete_command_of(const struct delete_op *op, int64_t broadcast_length,
                                       struct arena *arena);
