#include "common/thread.h"

#include <glib.h>
#include <stdlib.h>

#include "common/log.h"

bool thread_try_start(struct thread *thread, const char *name, void *(*run)(void *context), void *context,
                      struct error *error)
{
    int failure = pthread_create(&thread->id, NULL, run, context);
    thread->is_started = failure == 0;
    if (failure)
        return error_set(error,
                         "cannot start the thread \"%s\": %s; raise the limit on processes (ulimit -u, "
                         "systemd's TasksMax or the container's pids limit)",
                         name, g_strerror(failure));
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
