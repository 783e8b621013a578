#pragma once

#include <stdint.h>

/* Remembers since when each column or table has been missed, so that each holds up its messages only once. A
 * zeroed struct is ready to use. */

/* A producer that invents names can hold its source up only this many times in an hour. */
enum { SCHEMA_WAIT_MOST_NAMES = 16, SCHEMA_WAIT_MEMORY_MS = 3600 * 1000 };

struct schema_waits {
    struct missed_name {
        uint64_t hash;
        int64_t first_ms, last_ms;
    } names[SCHEMA_WAIT_MOST_NAMES];
};

/* How much longer a message with this problem should wait; 0 if it should become a dead letter.
 * `now_ms` is the monotonic clock. */
int64_t schema_wait_left_ms(struct schema_waits *waits, const char *problem, int64_t wait_ms, int64_t now_ms);
