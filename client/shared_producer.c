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

static void settle(struct shared_producer *shared, struct receipt *receipt, size_t count,
                   rd_kafka_resp_err_t failure)
{
    MUTEX_HOLD(&shared->lock);
    if (failure)
        receipt->failure = failure;
    receipt->unsettled -= count;
    if (receipt->unsettled == 0)
        g_cond_signal(&receipt->settled);
}

static void on_delivered(void *shared, void *receipt, rd_kafka_resp_err_t failure)
{
    settle(shared, receipt, 1, failure);
}

static rd_kafka_resp_err_t enqueue(struct shared_producer *shared, struct kafka_record record,
                                   struct receipt *receipt)
{
    record.token = receipt;
    rd_kafka_resp_err_t failure;
    while ((failure = kafka_producer_send(shared->producer, &record)) == RD_KAFKA_RESP_ERR__QUEUE_FULL)
        g_usleep(FULL_QUEUE_PAUSE_US);
    return failure;
}

static bool send_and_wait(struct shared_producer *shared, const struct kafka_record *records, size_t count,
                          struct error *error)
{
    struct receipt receipt = {.unsettled = count};
    g_cond_init(&receipt.settled);
    for (size_t i = 0; i < count; i++) {
        rd_kafka_resp_err_t failure = enqueue(shared, records[i], &receipt);
        if (failure) {
            settle(shared, &receipt, count - i, failure);
            break;
        }
    }
    g_mutex_lock(&shared->lock);
    while (receipt.unsettled > 0)
        g_cond_wait(&receipt.settled, &shared->lock);
    g_mutex_unlock(&shared->lock);
    g_cond_clear(&receipt.settled);
    if (!receipt.failure)
        return true;
    kafka_producer_explain(shared->producer, receipt.failure, error);
    return error_prefix(error, "Kafka at %s did not acknowledge a message to %s", shared->settings->brokers,
                        records->topic);
}

static void on_stop(evutil_socket_t descriptor, short events, void *base)
{
    (void)descriptor, (void)events;
    event_base_loopbreak(base);
}

static void *serve_outcomes(void *context)
{
    struct shared_producer *shared = context;
    event_base_once(shared->base, shared->stop, EV_READ, on_stop, shared->base, NULL);
    event_base_dispatch(shared->base);
    return NULL;
}

static bool open_producer(struct shared_producer *shared, struct error *error)
{
    shared->producer = kafka_producer_new(
        shared->settings, shared->is_idempotent ? KAFKA_RETRIES_IDEMPOTENT : KAFKA_RETRIES_PLAIN,
        shared->base, shared->timeout_ms, on_delivered, shared, error);
    if (shared->producer && !thread_try_start(&shared->thread, "cw-sender", serve_outcomes, shared, error))
        g_clear_pointer(&shared->producer, kafka_producer_free);
    return shared->producer;
}

static void close_producer(struct shared_producer *shared)
{
    if (!shared->producer)
        return;
    eventfd_t count;
    eventfd_write(shared->stop, 1);
    thread_join(&shared->thread);
    eventfd_read(shared->stop, &count);
    g_clear_pointer(&shared->producer, kafka_producer_free);
}

static bool is_usable(const struct shared_producer *shared, struct error *cause)
{
    return shared->producer && !kafka_producer_is_spent(shared->producer, cause);
}

static bool renew_producer(struct shared_producer *shared, struct error *error)
{
    g_rw_lock_writer_lock(&shared->in_use);
    if (!is_usable(shared, error))
        close_producer(shared);
    bool is_open = shared->producer || open_producer(shared, error);
    g_rw_lock_writer_unlock(&shared->in_use);
    return is_open;
}

bool shared_producer_send(struct shared_producer *shared, const struct kafka_record *records, size_t count,
                          struct error *error)
{
    g_rw_lock_reader_lock(&shared->in_use);
    if (!is_usable(shared, error)) {
        g_rw_lock_reader_unlock(&shared->in_use);
        if (!renew_producer(shared, error))
            return false;
        g_rw_lock_reader_lock(&shared->in_use);
    }
    bool is_sent = shared->producer && send_and_wait(shared, records, count, error);
    g_rw_lock_reader_unlock(&shared->in_use);
    return is_sent;
}

struct shared_producer *shared_producer_new(const struct kafka_settings *settings, bool is_idempotent,
                                            int timeout_ms, struct error *error)
{
    struct shared_producer *shared = g_new(struct shared_producer, 1);
    *shared = (struct shared_producer){.settings = settings,
                                       .is_idempotent = is_idempotent,
                                       .timeout_ms = timeout_ms,
                                       .stop = eventfd(0, EFD_CLOEXEC)};
    g_mutex_init(&shared->lock);
    g_rw_lock_init(&shared->in_use);
    if (shared->stop < 0)
        descriptors_explain(errno, error);
    else
        shared->base = loop_new_small(error);
    if (shared->base && open_producer(shared, error))
        return shared;
    shared_producer_free(shared);
    return NULL;
}

void shared_producer_free(struct shared_producer *shared)
{
    if (!shared)
        return;
    close_producer(shared);
    g_clear_pointer(&shared->base, event_base_free);
    if (shared->stop >= 0)
        close(shared->stop);
    g_rw_lock_clear(&shared->in_use);
    g_mutex_clear(&shared->lock);
    g_free(shared);
}
