/* A mutex with a condition that waits on the monotonic clock. */
#pragma once

#include <pthread.h>
#include <stdint.h>

struct monitor {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    const void *holder; /* stands for the thread that is inside */
};

void monitor_init(struct monitor *monitor);
void monitor_destroy(struct monitor *monitor);
void monitor_enter(struct monitor *monitor);
void monitor_assert_held(const struct monitor *monitor);
void monitor_leave(struct monitor *monitor);
void monitor_notify(struct monitor *monitor);

/* Inside the monitor, waits for a notification or the deadline. It may return early. */
void monitor_wait(struct monitor *monitor, int64_t deadline_ms);
