#pragma once

#include <event2/event.h>

#include "common/kafka/settings.h"

/* A producer that partitions as Java's does, and waits for every in-sync replica. */

struct kafka_record {
    const char *topic;
    struct text key; /* no key when its data is NULL */
    struct text value;
    const char *const *headers; /* name, value, ..., NULL; may be NULL */
    void *token;                /* handed back with the outcome */
};

enum kafka_retries {
    KAFKA_RETRIES_PLAIN,      /* may repeat or reorder records, which does no harm to deletes */
    KAFKA_RETRIES_IDEMPOTENT, /* for writes; some brokers refuse it */
};

typedef void kafka_delivered(void *context, void *token, rd_kafka_resp_err_t failure);

/* With a `base`, outcomes arrive on that loop; without one, during kafka_producer_send and
 * kafka_producer_flush, and several threads may share the producer. `delivered` may be NULL. A record is
 * given up after `timeout_ms`. */
struct kafka_producer *kafka_producer_new(const struct kafka_settings *settings, enum kafka_retries retries,
                                          struct event_base *base, int timeout_ms, kafka_delivered *delivered,
                                          void *context, struct error *error);
/* Records still unacknowledged are reported as failed. NULL is allowed. */
void kafka_producer_free(struct kafka_producer *producer);

/* Copies and queues the record; unless this returns an error, its outcome follows. Without a loop, it waits
 * for room. */
rd_kafka_resp_err_t kafka_producer_send(struct kafka_producer *producer, const struct kafka_record *record);

/* Waits for every outcome. Fails if any record has failed since the last flush. */
MUST_CHECK bool kafka_producer_flush(struct kafka_producer *producer, struct error *error);

/* Says why a record failed, with the cause behind a time-out. */
void kafka_producer_explain(struct kafka_producer *producer, rd_kafka_resp_err_t failure,
                            struct error *cause);

/* True, with the cause, once librdkafka has given the producer up for good, as it does an idempotent one
 * whose account may write to no topic at all. Only a new one can send. */
bool kafka_producer_is_spent(const struct kafka_producer *producer, struct error *cause);

/* Waits briefly to learn the topic's leaders, which librdkafka may otherwise put off for a second. */
void kafka_producer_look_up(struct kafka_producer *producer, const char *topic);

/* Asks for a topic of one partition, without waiting. It may exist already, or the account may lack the
 * right. */
void kafka_producer_request_topic(struct kafka_producer *producer, const char *topic);
