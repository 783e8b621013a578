#include "client/load_gate.h"

#include <glib.h>
#include <inttypes.h>

#include "client/breaker.h"
#include "common/clock.h"
#include "common/thread.h"

struct load_gate {
    const struct client_settings *settings;
    GMutex lock;
    GCond changed;
    int64_t running;
    struct breaker breaker;
};

/* A loader that fetches other entries goes on in its own turn, or full gates would wait for each other. */
static _Thread_local const struct load_gate *entered;

static bool enter(struct load_gate *gate, int64_t wait_ms, struct error *error)
{
    const struct client_settings *settings = gate->settings;
    int64_t deadline_us = g_get_monotonic_time() + wait_ms * 1000;
    g_mutex_lock(&gate->lock);
    while (gate->running >= settings->max_loads && !breaker_is_open(&gate->breaker, clock_monotonic_ms()) &&
           g_cond_wait_until(&gate->changed, &gate->lock, deadline_us)) {
    }
    int64_t now_ms = clock_monotonic_ms();
    bool is_full = gate->running >= settings->max_loads && !breaker_is_open(&gate->breaker, now_ms);
    bool is_admitted = !is_full && breaker_admit(&gate->breaker, &settings->breaker, now_ms);
    gate->running += is_admitted;
    g_mutex_unlock(&gate->lock);
    if (is_full)
        return error_set(error, "all %" PRId64 " loads that max_loads allows are in progress",
                         settings->max_loads);
    return is_admitted || error_set(error, "loads are paused, because the loader keeps failing");
}

static void leave(struct load_gate *gate, bool worked)
{
    MUTEX_HOLD(&gate->lock);
    gate->running--;
    breaker_record(&gate->breaker, &gate->settings->breaker, worked, clock_monotonic_ms());
    if (gate->breaker.open_until_ms)
        g_cond_broadcast(&gate->changed);
    else
        g_cond_signal(&gate->changed);
}

bool load_gate_run(struct load_gate *gate, int64_t wait_ms, bool (*load)(void *context), void *context,
                   struct error *error)
{
    const struct load_gate *outer = entered;
    if (outer == gate)
        return load(context);
    if (!enter(gate, wait_ms, error))
        return false;
    entered = gate;
    bool worked = load(context);
    entered = outer;
    leave(gate, worked);
    return worked;
}

struct load_gate *load_gate_new(const struct client_settings *settings)
{
    struct load_gate *gate = g_new0(struct load_gate, 1);
    gate->settings = settings;
    g_mutex_init(&gate->lock);
    g_cond_init(&gate->changed);
    return gate;
}

void load_gate_free(struct load_gate *gate)
{
    g_cond_clear(&gate->changed);
    g_mutex_clear(&gate->lock);
    g_free(gate);
}
