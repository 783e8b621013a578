#pragma once

#include <event2/event.h>
#include <stdint.h>

/* A one-shot timer on a libevent loop. */
struct timer *timer_new(struct event_base *base, void (*fire)(void *context), void *context);
/* NULL is allowed, and so is a call from the timer's own callback. */
void timer_free(struct timer *timer);

/* Fires after `wait_ms`, or sooner if it was already due sooner. With 0, it fires once pending I/O has had
 * its turn. */
void timer_fire_within(struct timer *timer, int64_t wait_ms);
/* Fires as soon as the loop can. Only this is safe from any thread. */
void timer_trigger(struct timer *timer);
void timer_cancel(struct timer *timer);
