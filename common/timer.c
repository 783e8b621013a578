#include "common/timer.h"

#include "common/clock.h"

static const int64_t never = INT64_MAX;

struct timer {
    struct event *event;
    void (*fire)(void *context);
    void *context;
    int64_t due_ms;
};

static void on_timeout(evutil_socket_t descriptor, short events, void *context)
{
    (void)descriptor, (void)events;
    struct timer *timer = context;
    timer->due_ms = never;
    timer->fire(timer->context);
}

struct timer *timer_new(struct event_base *base, void (*fire)(void *context), void *context)
{
    struct timer *timer = g_new(struct timer, 1);
    *timer = (struct timer){evtimer_new(base, on_timeout, timer), fire, context, never};
    return timer;
}

void timer_free(struct timer *timer)
{
    if (!timer)
        return;
    event_free(timer->event);
    g_free(timer);
}

void timer_fire_within(struct timer *timer, int64_t wait_ms)
{
    int64_t due_ms = clock_monotonic_ms() + wait_ms;
    if (due_ms >= timer->due_ms)
        return;
    timer->due_ms = due_ms;
    struct timeval wait = clock_timeval(wait_ms);
    evtimer_add(timer->event, &wait);
}

void timer_trigger(struct timer *timer)
{
    event_active(timer->event, EV_READ, 0); /* as a time-out, the loop's next evtimer_add would cancel it */
}

void timer_cancel(struct timer *timer)
{
    timer->due_ms = never;
    evtimer_del(timer->event);
}
