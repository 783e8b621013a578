#pragma once

#include "common/redis/reply.h"

/* What every user of SCAN needs. */

enum { REDIS_CURSOR_SIZE = 64, REDIS_SCAN_FIRST_COUNT = 32 };

/* The MATCH pattern for the keys that start with these bytes. */
struct text redis_scan_pattern(struct text prefix, struct arena *arena);

/* Copies the next cursor and returns the array of keys. Returns NULL for any reply that can't be followed to
 * the end of the keys, an error included. */
const redisReply *redis_scan_read(const redisReply *reply, char cursor[REDIS_CURSOR_SIZE],
                                  struct error *error);

/* COUNT counts keys, not bytes, so it starts small and grows while the replies stay small. Gives the one that
 * follows `count`, whose reply had these keys, and should have had at most `most_keys`. */
int64_t redis_scan_next_count(int64_t count, const redisReply *keys, int64_t most_keys);
