#include "common/thread.h"

#include <signal.h>
#include <unistd.h>

#include "common/log.h"
#include "common/metrics.h"

METRIC(shortages_metric, METRIC_COUNTER, "thread_shortages_total",
       "Times that a thread could not be started.");

void thread_explain_shortage(struct error *error)
{
    series_add(metric_series(&shortages_metric), 1);
    error_write(error, "out of threads; raise the limit on processes (ulimit -u, systemd's TasksMax or the "
                       "container's pids limit)");
    error->code = ERROR_SHORTAGE;
}

bool thread_try_start(struct thread *thread, const char *name, void *(*run)(void *context), void *context,
                      struct error *error)
{
    int failure = pthread_create(&thread->id, NULL, run, context);
    thread->is_started = failure == 0;
    if (failure) {
        thread_explain_shortage(error);
        return error_prefix(error, "cannot start the thread \"%s\"", name);
    }
    pthread_setname_np(thread->id, name);
    return true;
}

/* An exit at any moment loses nothing: the next start goes on from the commits and the checkpoints. */
void thread_start(struct thread *thread, const char *name, void *(*run)(void *context), void *context)
{
    struct error error;
    if (thread_try_start(thread, name, run, context, &error))
        return;
    log_error("%s", error.message);
    _Exit(EXIT_FAILURE);
}

void thread_join(struct thread *thread)
{
    if (thread->is_started)
        pthread_join(thread->id, NULL);
    thread->is_started = false;
}

struct trial {
    struct thread thread;
    pthread_mutex_t *gate;
    pid_t kernel_id;
};

static void *wait_at_gate(void *context)
{
    struct trial *trial = context;
    trial->kernel_id = gettid();
    pthread_mutex_lock(trial->gate);
    pthread_mutex_unlock(trial->gate);
    return NULL;
}

bool thread_check_spare(size_t count, struct error *error)
{
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    g_autofree struct trial *trials = g_new0(struct trial, count);
    size_t started = 0;
    pthread_mutex_lock(&gate);
    for (; started < count; started++) {
        trials[started].gate = &gate;
        if (!thread_try_start(&trials[started].thread, "trial", wait_at_gate, &trials[started], error))
            break;
    }
    pthread_mutex_unlock(&gate);
    for (size_t i = 0; i < started; i++) {
        thread_join(&trials[i].thread);
        /* A joined thread counts against the limit for a moment longer. */
        for (int tries = 0; tries < 1000 && tgkill(getpid(), trials[i].kernel_id, 0) == 0; tries++)
            g_usleep(50);
    }
    return started == count;
}
