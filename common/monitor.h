/* A mutex with a condition that waits on the monotonic clock. */
#pragma once

#include <glib.h>
#include <pthread.h>
#include <stdint.h>

struct monitor {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    const void *holder; /* stands for the thread that is inside */
};

void monitor_init(struct monitor *monitor);
void monitor_destroy(struct monitor *monitor);
struct monitor *monitor_enter(struct monitor *monitor); /* returns its argument */
void monitor_assert_held(const struct monitor *monitor);
void monitor_leave(struct monitor *monitor);
void monitor_notify(struct monitor *monitor);

/* Inside the monitor, waits for a notification or the deadline. It may return early. */
void monitor_wait(struct monitor *monitor, int64_t deadline_ms);

typedef struct monitor held_monitor;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(held_monitor, monitor_leave)
/* Stays inside until the end of the block. */
#define MONITOR_HOLD(monitor) G_GNUC_UNUSED g_autoptr(held_monitor) held = monitor_enter(monitor)
