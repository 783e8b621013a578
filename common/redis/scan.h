#pragma once

#include "common/redis/reply.h"

/* What every user of SCAN needs. */

enum { REDIS_CURSOR_SIZE = 64 };

/* The MATCH pattern for the keys that start with these bytes. */
struct text redis_scan_pattern(struct text prefix, struct arena *arena);

/* Copies the next cursor and returns the array of keys. Returns NULL for any reply that can't be followed to
 * the end of the keys, an error included. */
const redisReply *redis_scan_read(const redisReply *reply, char cursor[REDIS_CURSOR_SIZE],
                                  struct error *error);
