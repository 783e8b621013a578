#include "client/shared_producer.h"

#include <errno.h>
#include <glib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/descriptors.h"
#include "common/loop.h"
#include "common/thread.h"

enum { FULL_QUEUE_PAUSE_US = 5000 };

struct shared_producer {
    const struct kafka_settings *settings;
    bool is_idempotent;
    int timeout_ms;
    GRWLock in_use; /* held for writing while the producer is replaced */
    struct kafka_producer *producer;
    struct event_base *base; /* the thread's: outcomes arrive on it */
    struct thread thread;
    int stop;    /* a descriptor, because the host program may not have set libevent up for threads */
    GMutex lock; /* for every receipt */
};

/* The outcome of one call. */
struct receipt {
    size_t unsettled;
    rd_kafka_resp_err_t failure;
    GCond settled;
};

static void settle(struct shared_producer *sender, struct receipt *receipt, size_t count,
                   rd_kafka_resp_err_t failure)
{
    g_mutex_lock(&sender->lock);
    if (failure)
        receipt->failure = failure;
    receipt->unsettled -= count;
    if (receipt->unsettled == 0)
        g_cond_signal(&receipt->settled);
    g_mutex_unlock(&sender->lock);
}

static void on_delivered(void *sender, void *receipt, rd_kafka_resp_err_t failure)
{
    settle(sender, receipt, 1, failure);
}

static rd_kafka_resp_err_t enqueue(struct shared_producer *sender, struct kafka_record record,
                                   struct receipt *receipt)
{
    record.token = receipt;
    rd_kafka_resp_err_t failure;
    while ((failure = kafka_producer_send(sender->producer, &record)) == RD_KAFKA_RESP_ERR__QUEUE_FULL)
        g_usleep(FULL_QUEUE_PAUSE_US);
    return failure;
}

static bool send_and_wait(struct shared_producer *sender, const struct kafka_record *records, size_t count,
                          struct error *error)
{
    struct receipt receipt = {.unsettled = count};
    g_cond_init(&receipt.settled);
    for (size_t i = 0; i < count; i++) {
        rd_kafka_resp_err_t failure = enqueue(sender, records[i], &receipt);
        if (failure) {
            settle(sender, &receipt, count - i, failure);
            break;
        }
    }
    g_mutex_lock(&sender->lock);
    while (receipt.unsettled > 0)
        g_cond_wait(&receipt.settled, &sender->lock);
    g_mutex_unlock(&sender->lock);
    g_cond_clear(&receipt.settled);
    if (!receipt.failure)
        return true;
    kafka_producer_explain(sender->producer, receipt.failure, error);
    return error_prefix(error, "Kafka at %s did not acknowledge a message to %s", sender->settings->brokers,
                        records->topic);
}

static void on_stop(evutil_socket_t descriptor, short events, void *base)
{
    (void)descriptor, (void)events;
    event_base_loopbreak(base);
}

static void *serve_outcomes(void *context)
{
    struct shared_producer *sender = context;
    event_base_once(sender->base, sender->stop, EV_READ, on_stop, sender->base, NULL);
    event_base_dispatch(sender->base);
    return NULL;
}

static bool open_producer(struct shared_producer *sender, struct error *error)
{
    sender->producer = (sender->is_idempotent ? kafka_producer_new_idempotent : kafka_producer_new)(
        sender->settings, sender->base, sender->timeout_ms, on_delivered, sender, error);
    if (sender->producer && !thread_try_start(&sender->thread, "cw-sender", serve_outcomes, sender, error))
        g_clear_pointer(&sender->producer, kafka_producer_free);
    return sender->producer;
}

static void close_producer(struct shared_producer *sender)
{
    if (!sender->producer)
        return;
    eventfd_t count;
    eventfd_write(sender->stop, 1);
    thread_join(&sender->thread);
    eventfd_read(sender->stop, &count);
    g_clear_pointer(&sender->producer, kafka_producer_free);
}

static bool is_usable(const struct shared_producer *sender, struct error *cause)
{
    return sender->producer && !kafka_producer_is_spent(sender->producer, cause);
}

static bool renew_producer(struct shared_producer *sender, struct error *error)
{
    g_rw_lock_writer_lock(&sender->in_use);
    if (!is_usable(sender, error))
        close_producer(sender);
    bool is_open = sender->producer || open_producer(sender, error);
    g_rw_lock_writer_unlock(&sender->in_use);
    return is_open;
}

bool shared_producer_send(struct shared_producer *sender, const struct kafka_record *records, size_t count,
                          struct error *error)
{
    g_rw_lock_reader_lock(&sender->in_use);
    if (!is_usable(sender, error)) {
        g_rw_lock_reader_unlock(&sender->in_use);
        if (!renew_producer(sender, error))
            return false;
        g_rw_lock_reader_lock(&sender->in_use);
    }
    bool is_sent = sender->producer && send_and_wait(sender, records, count, error);
    g_rw_lock_reader_unlock(&sender->in_use);
    return is_sent;
}

struct shared_producer *shared_producer_new(const struct kafka_settings *settings, bool is_idempotent,
                                            int timeout_ms, struct error *error)
{
    struct shared_producer *sender = g_new(struct shared_producer, 1);
    *sender = (struct shared_producer){.settings = settings,
                                       .is_idempotent = is_idempotent,
                                       .timeout_ms = timeout_ms,
                                       .stop = eventfd(0, EFD_CLOEXEC)};
    g_mutex_init(&sender->lock);
    g_rw_lock_init(&sender->in_use);
    if (sender->stop < 0)
        descriptors_explain(errno, error);
    else
        sender->base = loop_new_small(error);
    if (sender->base && open_producer(sender, error))
        return sender;
    shared_producer_free(sender);
    return NULL;
}

void shared_producer_free(struct shared_producer *sender)
{
    if (!sender)
        return;
    close_producer(sender);
    g_clear_pointer(&sender->base, event_base_free);
    if (sender->stop >= 0)
        close(sender->stop);
    g_rw_lock_clear(&sender->in_use);
    g_mutex_clear(&sender->lock);
    g_free(sender);
}
