#include "common/kafka/wakeup.h"

#include <errno.h>
#include <glib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/descriptors.h"
#include "common/log.h"
#include "common/timer.h"

enum { RETRY_MS = 100 };

struct kafka_wakeup {
    rd_kafka_queue_t *queue;
    void (*serve)(void *context);
    void *context;
    struct event_base *base;
    struct timer *retry; /* once it has had to wait for a descriptor */
    struct event *event;
};

static void on_readable(evutil_socket_t descriptor, short events, void *context)
{
    (void)events;
    struct kafka_wakeup *wakeup = context;
    eventfd_t count;
    eventfd_read(descriptor, &count);
    wakeup->serve(wakeup->context);
}

static void attach(void *context)
{
    struct kafka_wakeup *wakeup = context;
    /* It starts readable, for what the queue already holds. */
    int descriptor = eventfd(1, EFD_NONBLOCK | EFD_CLOEXEC);
    if (descriptor >= 0) {
        wakeup->event = event_new(wakeup->base, descriptor, EV_READ | EV_PERSIST, on_readable, wakeup);
        event_add(wakeup->event, NULL);
        rd_kafka_queue_io_event_enable(wakeup->queue, descriptor, &(eventfd_t){1}, sizeof(eventfd_t));
        return;
    }
    if (!wakeup->retry) {
        struct error error;
        descriptors_explain(errno, &error);
        log_warning("a Kafka client is waiting: %s", error.message);
        wakeup->retry = timer_new(wakeup->base, attach, wakeup);
    }
    timer_fire_within(wakeup->retry, RETRY_MS);
}

struct kafka_wakeup *kafka_wakeup_new(struct event_base *base, rd_kafka_queue_t *queue,
                                      void (*serve)(void *context), void *context)
{
    struct kafka_wakeup *wakeup = g_new(struct kafka_wakeup, 1);
    *wakeup = (struct kafka_wakeup){.queue = queue, .serve = serve, .context = context, .base = base};
    attach(wakeup);
    return wakeup;
}

void kafka_wakeup_free(struct kafka_wakeup *wakeup)
{
    if (!wakeup)
        return;
    if (wakeup->event) {
        rd_kafka_queue_io_event_enable(wakeup->queue, -1, NULL, 0);
        int descriptor = event_get_fd(wakeup->event);
        event_free(wakeup->event);
        close(descriptor);
    }
    timer_free(wakeup->retry);
    g_free(wakeup);
}
