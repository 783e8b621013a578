#include "worker/invalidate/feed_watch/sweeps.h"

#include <stdatomic.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/timer.h"
#include "worker/engine/engine.h"

enum { MOST_SWEEPS = 1000, POLL_MS = 250 };

struct feed_sweep {
    char *database, *table;
    struct offset_tracker *tracker; /* of no partition: its ranges only show that work is open */
    atomic_bool is_done;
    uint64_t lost_connections; /* the engine's, when it began */
    int64_t done_ms;           /* monotonic: when it first ended */
};

struct feed_sweeps {
    const struct engine *engine;
    int64_t redo_window_ms;
    GAsyncQueue *requested;
    struct timer *wake;
    GPtrArray *running; /* and those that ended within the redo window */
    struct timer *poll;
    atomic_int count;
};

static void clear_sweep(void *element)
{
    struct feed_sweep *sweep = element;
    g_free(sweep->database);
    g_free(sweep->table);
}

void feed_sweep_release(struct feed_sweep *sweep)
{
    g_atomic_rc_box_release_full(sweep, clear_sweep);
}

static void drop_sweep(void *element)
{
    struct feed_sweep *sweep = element;
    g_clear_pointer(&sweep->tracker, offset_tracker_abandon);
    feed_sweep_release(sweep);
}

static void note_sweep(const struct feed_sweeps *sweeps)
{
    for (int kind = 0; kind < SOURCE_KINDS; kind++)
        marker_keeper_note_sweep(sweeps->engine->sources[kind].markers);
}

static void begin(const struct feed_sweeps *sweeps, struct feed_sweep *sweep)
{
    sweep->lost_connections = sweeps->engine->lost_connections;
    dispatcher_sweep_table(sweeps->engine->dispatcher, sweep->tracker, text_from(sweep->database),
                           text_from(sweep->table));
}

/* After a lost connection Redis may have the keys again. The markers show that too, but only if this instance
 * has a partition that feeds the table. */
static void end_finished(void *context)
{
    struct feed_sweeps *sweeps = context;
    int64_t now_ms = clock_monotonic_ms();
    for (unsigned i = sweeps->running->len; i-- > 0;) {
        struct feed_sweep *sweep = sweeps->running->pdata[i];
        if (offset_tracker_oldest_range(sweep->tracker))
            continue;
        if (!atomic_exchange(&sweep->is_done, true)) {
            sweep->done_ms = now_ms;
            sweeps->count--;
            note_sweep(sweeps);
        }
        if (now_ms - sweep->done_ms > sweeps->redo_window_ms) {
            g_ptr_array_remove_index_fast(sweeps->running, i);
        } else if (sweep->lost_connections != sweeps->engine->lost_connections) {
            log_info("invalidate: sweeping %s.%s again after a lost connection to Redis", sweep->database,
                     sweep->table);
            begin(sweeps, sweep);
        }
    }
    if (sweeps->running->len > 0)
        timer_fire_within(sweeps->poll, POLL_MS);
}

static void start_requested(void *context)
{
    struct feed_sweeps *sweeps = context;
    for (struct feed_sweep *sweep; (sweep = g_async_queue_try_pop(sweeps->requested));) {
        sweep->tracker = offset_tracker_new("(feed watch)", 0, 0);
        sweep->tracker->is_redo = true; /* the changes are old, so there is no commit to wait for */
        begin(sweeps, sweep);
        note_sweep(sweeps); /* in case it stops before it sees the end */
        g_ptr_array_add(sweeps->running, sweep);
    }
    end_finished(sweeps);
}

struct feed_sweeps *feed_sweeps_new(struct event_base *base, const struct engine *engine,
                                    int64_t redo_window_ms)
{
    struct feed_sweeps *sweeps = g_new(struct feed_sweeps, 1);
    *sweeps = (struct feed_sweeps){.engine = engine,
                                   .redo_window_ms = redo_window_ms,
                                   .requested = g_async_queue_new_full(drop_sweep),
                                   .wake = timer_new(base, start_requested, sweeps),
                                   .running = g_ptr_array_new_with_free_func(drop_sweep),
                                   .poll = timer_new(base, end_finished, sweeps)};
    return sweeps;
}

void feed_sweeps_free(struct feed_sweeps *sweeps)
{
    timer_free(sweeps->wake);
    timer_free(sweeps->poll);
    g_async_queue_unref(sweeps->requested);
    g_ptr_array_unref(sweeps->running);
    g_free(sweeps);
}

struct feed_sweep *feed_sweep_start(struct feed_sweeps *sweeps, struct text database, struct text table)
{
    if (sweeps->count >= MOST_SWEEPS)
        return NULL;
    sweeps->count++;
    struct feed_sweep *sweep = g_atomic_rc_box_new0(struct feed_sweep);
    sweep->database = g_strndup(database.data, database.size);
    sweep->table = g_strndup(table.data, table.size);
    g_async_queue_push(sweeps->requested, g_atomic_rc_box_acquire(sweep));
    timer_trigger(sweeps->wake);
    return sweep;
}

bool feed_sweep_is_done(const struct feed_sweep *sweep)
{
    return sweep->is_done;
}
