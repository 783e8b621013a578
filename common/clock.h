#pragma once

#include <glib.h>
#include <stdint.h>
#include <sys/time.h>

/* For deadlines and delays. */
static inline int64_t clock_monotonic_ms(void)
{
    return g_get_monotonic_time() / 1000;
}

/* Since 1970, for comparing with the timestamps in messages. */
static inline int64_t clock_wall_ms(void)
{
    return g_get_real_time() / 1000;
}

/* The time, for code that reads no clock. */
struct clock_time {
    int64_t monotonic_ms, wall_ms;
};

static inline struct clock_time clock_now(void)
{
    return (struct clock_time){clock_monotonic_ms(), clock_wall_ms()};
}

/* A wait in the form that libevent takes. */
static inline struct timeval clock_timeval(int64_t wait_ms)
{
    wait_ms = MAX(wait_ms, 0);
    return (struct timeval){.tv_sec = wait_ms / 1000, .tv_usec = wait_ms % 1000 * 1000};
}
