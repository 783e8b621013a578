#pragma once

#include "common/key_names.h"
#include "common/redis/link.h"
#include "worker/invalidate/work/order.h"

/* The key that decides which node gets the order. */
struct text spelling_routing_key(const struct order *order);

/* The words of `start`, then the order's keys, allocated from the arena. */
struct redis_command spelling_keys(const struct order *order, struct redis_command start,
                                   struct arena *arena);

/* The Redis command for an announcement or the delete of a field, allocated from the arena. */
struct redis_command spelling_command(const struct order *order, int64_t broadcast_length,
                                      struct arena *arena);
