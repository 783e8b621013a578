/* Takes the place of the product's clocks, timers, loops, threads and log. */
#include "common/background.h"
#include "common/log.h"
#include "common/loop.h"
#include "common/metrics.h"
#include "common/monitor.h"
#include "common/thread.h"
#include "common/timer.h"
#include "tests/simulation/schedules.h"

gint64 g_get_monotonic_time(void)
{
    return time_now_ms * 1000;
}

gint64 g_get_real_time(void)
{
    return (INT64_C(1800000000000) + time_now_ms) * 1000;
}

void log_write(enum log_level level, const char *format, ...)
{
    if (!is_tracing || level == LOG_LEVEL_DEBUG || (this_process && this_process->is_dead))
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *line = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    trace("logs: %s", line);
}

/* Nothing is counted, or one schedule would affect the next. */
struct series *metric_series(struct metric *metric, ...)
{
    return (struct series *)metric;
}

void metric_forget(struct metric *metric, ...)
{
    (void)metric;
}

void series_add(struct series *series, double amount)
{
    (void)series, (void)amount;
}

void series_set(struct series *series, double value)
{
    (void)series, (void)value;
}

void series_hide(struct series *series)
{
    (void)series;
}

double series_value(const struct series *series)
{
    (void)series;
    return 0;
}

void series_observe(struct series *series, double seconds, uint64_t count)
{
    (void)series, (void)seconds, (void)count;
}

struct event_base {
    bool has_ended;
};

struct event_base *loop_new(struct error *error)
{
    (void)error;
    return g_new0(struct event_base, 1);
}

void event_base_free(struct event_base *base)
{
    g_free(base);
}

/* The loop's callbacks come from the scheduler itself, since they never block. */
int event_base_dispatch(struct event_base *base)
{
    while (!base->has_ended)
        fiber_wait(base, INT32_MAX);
    return 0;
}

int event_base_loop(struct event_base *base, int flags)
{
    (void)base, (void)flags;
    g_error("a blocking client has no model");
}

int event_base_loopbreak(struct event_base *base)
{
    base->has_ended = true;
    fibers_wake(base);
    return 0;
}

int event_base_once(struct event_base *base, evutil_socket_t descriptor, short events, event_callback_fn call,
                    void *context, const struct timeval *wait)
{
    (void)base, (void)wait;
    call(descriptor, events, context);
    return 0;
}

struct timer {
    struct alarm alarm;
    struct event_base *base;
    void (*fire)(void *context);
    void *context;
};

static void on_alarm(void *context)
{
    struct timer *timer = context;
    if (!timer->base->has_ended)
        timer->fire(timer->context);
}

struct timer *timer_new(struct event_base *base, void (*fire)(void *context), void *context)
{
    struct timer *timer = g_new(struct timer, 1);
    *timer = (struct timer){alarm_make(on_alarm, timer), base, fire, context};
    return timer;
}

void timer_free(struct timer *timer)
{
    if (timer)
        timer_cancel(timer);
    g_free(timer);
}

void timer_fire_within(struct timer *timer, int64_t wait_ms)
{
    alarm_set(&timer->alarm, wait_ms);
}

void timer_trigger(struct timer *timer)
{
    timer_fire_within(timer, 0);
}

void timer_cancel(struct timer *timer)
{
    alarm_cancel(&timer->alarm);
}

void thread_start(struct thread *thread, const char *name, void *(*run)(void *context), void *context)
{
    (void)name;
    *thread = (struct thread){(pthread_t)fiber_start(run, context), true};
}

void thread_join(struct thread *thread)
{
    if (thread->is_started)
        fiber_join((struct fiber *)thread->id); /* NOLINT(performance-no-int-to-ptr) */
    thread->is_started = false;
}

void monitor_notify(struct monitor *monitor)
{
    fibers_wake(monitor);
}

void monitor_wait(struct monitor *monitor, int64_t deadline_ms)
{
    monitor_leave(monitor);
    fiber_wait(monitor, deadline_ms - time_now_ms);
    monitor_enter(monitor);
}

struct background_job {
    void (*work)(void *context);
    void (*done)(void *context);
    void *context;
    struct timer *finished;
    struct fiber *fiber;
    void (*discard)(void *context); /* once it is detached */
    bool has_returned;
};

static void discard_job(struct background_job *job)
{
    job->discard(job->context);
    g_free(job);
}

static void *run_job(void *context)
{
    struct background_job *job = context;
    job->work(job->context);
    job->has_returned = true;
    if (job->discard)
        discard_job(job);
    else
        timer_fire_within(job->finished, pick(3));
    return NULL;
}

static void finish_job(void *context)
{
    struct background_job job = *(struct background_job *)context;
    background_join(context);
    job.done(job.context);
}

struct background_job *background_start(struct event_base *base, void (*work)(void *context),
                                        void (*done)(void *context), void *context)
{
    struct background_job *job = g_new(struct background_job, 1);
    *job = (struct background_job){work, done, context, timer_new(base, finish_job, job),
                                   .fiber = fiber_start(run_job, job)};
    return job;
}

void background_join(struct background_job *job)
{
    if (!job)
        return;
    fiber_join(job->fiber);
    timer_free(job->finished);
    g_free(job);
}

void background_detach(struct background_job *job, void (*discard)(void *context))
{
    timer_free(job->finished);
    job->discard = discard;
    if (job->has_returned)
        discard_job(job);
}
