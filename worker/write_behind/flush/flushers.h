/* The threads that move the WAL to MySQL, one for each lane. */
#pragma once

#include "worker/write_behind/write_state.h"

struct flushers *flushers_start(struct write_state *shared);

/* Has them flush what the WAL holds without waiting for flush_interval, and end. They also end when MySQL
 * keeps failing. Returns whether they all had ended by the monotonic deadline. */
bool flushers_drain(struct flushers *flushers, int64_t deadline_ms);

/* Interrupts any that are still at work. */
void flushers_stop(struct flushers *flushers);
