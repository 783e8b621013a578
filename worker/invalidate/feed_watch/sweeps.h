#pragma once

#include <event2/event.h>

#include "common/text.h"

struct engine;

/* Has the event loop sweep a table's keys for another thread, and tells that thread when it is done. */
struct feed_sweeps;
struct feed_sweep;

struct feed_sweeps *feed_sweeps_new(struct event_base *base, const struct engine *engine,
                                    int64_t redo_window_ms);
/* Call it once the loop has ended and the dispatcher is gone. */
void feed_sweeps_free(struct feed_sweeps *sweeps);

/* These three are safe from any thread. The result is NULL while too many are under way. */
struct feed_sweep *feed_sweep_start(struct feed_sweeps *sweeps, struct text database, struct text table);
bool feed_sweep_is_done(const struct feed_sweep *sweep);
/* An unfinished sweep goes on. */
void feed_sweep_release(struct feed_sweep *sweep);
