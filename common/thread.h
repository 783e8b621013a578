#pragma once

#include <glib.h>
#include <pthread.h>
#include <stdatomic.h>

#include "common/error.h"

/* Locks a GMutex until the end of the block. */
#define MUTEX_HOLD(mutex) G_GNUC_UNUSED g_autoptr(GMutexLocker) held = g_mutex_locker_new(mutex)

/* Zeroed, it has not been started. */
struct thread {
    pthread_t id;
    bool is_started;
};

/* `name` is what `ps` shows, and has at most 15 characters. */
MUST_CHECK bool thread_try_start(struct thread *thread, const char *name, void *(*run)(void *context),
                                 void *context, struct error *error);

/* For threads that the worker can't do without: a failure ends the process with the reason. Never call it
 * from the library. */
void thread_start(struct thread *thread, const char *name, void *(*run)(void *context), void *context);

/* Waits for the thread to return. Does nothing unless it was started. */
void thread_join(struct thread *thread);

/* Sleeps, but not for long after the flag has been set. */
static inline void thread_pause(const atomic_bool *is_stopping, int64_t wait_ms)
{
    enum { STEP_MS = 50 };
    for (; wait_ms > 0 && !*is_stopping; wait_ms -= STEP_MS)
        g_usleep((gulong)MIN(wait_ms, STEP_MS) * 1000);
}

/* Whether `count` more threads could be started now. For use before calls into libraries that abort when they
 * get none. */
MUST_CHECK bool thread_check_spare(size_t count, struct error *error);

/* Says that a thread could not be started, and which limit to raise, and counts that. */
void thread_explain_shortage(struct error *error);
