#include "common/background.h"

#include <errno.h>
#include <glib.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/descriptors.h"
#include "common/log.h"
#include "common/thread.h"
#include "common/timer.h"

enum { RETRY_MS = 200 };

struct background_job {
    struct event_base *base;
    void (*work)(void *context);
    void (*done)(void *context);
    void (*discard)(void *context);
    void *context;
    struct timer *retry; /* once it has had to wait for its thread */
    struct thread thread;
    atomic_bool is_half_over; /* the call has returned, or the job is disowned: the later one frees it */
    int finished; /* a descriptor, so that the loop needs no thread support and stays alive meanwhile */
    struct event *event;
};

static atomic_int detached_count;

static void free_job(struct background_job *job)
{
    if (job->discard)
        job->discard(job->context);
    if (job->finished >= 0)
        close(job->finished);
    g_free(job);
}

static void leave_loop(struct background_job *job)
{
    g_clear_pointer(&job->event, event_free);
    g_clear_pointer(&job->retry, timer_free);
}

static void *run_work(void *context)
{
    struct background_job *job = context;
    job->work(job->context);
    if (atomic_exchange(&job->is_half_over, true)) {
        free_job(job);
        detached_count--;
    } else {
        eventfd_write(job->finished, 1);
    }
    return NULL;
}

static void report_done(evutil_socket_t descriptor, short events, void *context)
{
    (void)descriptor, (void)events;
    struct background_job job = *(struct background_job *)context;
    background_join(context);
    job.done(job.context);
}

static bool launch(struct background_job *job, struct error *error)
{
    if (job->finished < 0)
        job->finished = eventfd(0, EFD_CLOEXEC);
    if (job->finished < 0) {
        descriptors_explain(errno, error);
        return false;
    }
    if (!thread_try_start(&job->thread, "background", run_work, job, error))
        return false;
    job->event = event_new(job->base, job->finished, EV_READ, report_done, job);
    event_add(job->event, NULL);
    return true;
}

static void launch_or_wait(void *context)
{
    struct background_job *job = context;
    struct error error;
    if (launch(job, &error))
        return;
    if (!job->retry) {
        log_warning("work is waiting: %s", error.message);
        job->retry = timer_new(job->base, launch_or_wait, job);
    }
    timer_fire_within(job->retry, RETRY_MS);
}

static struct background_job *new_job(struct event_base *base, void (*work)(void *context),
                                      void (*done)(void *context), void *context)
{
    struct background_job *job = g_new(struct background_job, 1);
    *job =
        (struct background_job){.base = base, .work = work, .done = done, .context = context, .finished = -1};
    return job;
}

struct background_job *background_start(struct event_base *base, void (*work)(void *context),
                                        void (*done)(void *context), void *context)
{
    struct background_job *job = new_job(base, work, done, context);
    launch_or_wait(job);
    return job;
}

struct background_job *background_try_start(struct event_base *base, void (*work)(void *context),
                                            void (*done)(void *context), void *context, struct error *error)
{
    struct background_job *job = new_job(base, work, done, context);
    if (launch(job, error))
        return job;
    free_job(job);
    return NULL;
}

void background_join(struct background_job *job)
{
    if (!job)
        return;
    if (!job->thread.is_started)
        job->work(job->context);
    thread_join(&job->thread);
    leave_loop(job);
    free_job(job);
}

void background_detach(struct background_job *job, void (*discard)(void *context))
{
    struct thread thread = job->thread;
    leave_loop(job);
    job->discard = discard;
    if (thread.is_started && !atomic_exchange(&job->is_half_over, true)) {
        detached_count++;
        pthread_detach(thread.id);
        return;
    }
    thread_join(&thread);
    free_job(job);
}

bool background_has_detached(void)
{
    return detached_count > 0;
}
