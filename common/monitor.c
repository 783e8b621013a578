#include "common/monitor.h"

#include <time.h>

/* Its address stands for the thread. */
static _Thread_local char this_thread;

void monitor_init(struct monitor *monitor)
{
    pthread_cond_init(&monitor->changed, NULL);
    pthread_mutex_init(&monitor->mutex, NULL);
    monitor->holder = NULL;
}

void monitor_destroy(struct monitor *monitor)
{
    pthread_cond_destroy(&monitor->changed);
    pthread_mutex_destroy(&monitor->mutex);
}

struct monitor *monitor_enter(struct monitor *monitor)
{
    pthread_mutex_lock(&monitor->mutex);
    monitor->holder = &this_thread;
    return monitor;
}

void monitor_assert_held(const struct monitor *monitor)
{
    g_assert(monitor->holder == &this_thread);
}

void monitor_leave(struct monitor *monitor)
{
    monitor_assert_held(monitor);
    monitor->holder = NULL;
    pthread_mutex_unlock(&monitor->mutex);
}

void monitor_notify(struct monitor *monitor)
{
    pthread_cond_broadcast(&monitor->changed);
}

void monitor_wait(struct monitor *monitor, int64_t deadline_ms)
{
    const struct timespec deadline = {deadline_ms / 1000, deadline_ms % 1000 * 1000000};
    monitor_assert_held(monitor);
    monitor->holder = NULL;
    pthread_cond_clockwait(&monitor->changed, &monitor->mutex, CLOCK_MONOTONIC, &deadline);
    monitor->holder = &this_thread;
}
