#pragma once

#include "common/kafka/producer.h"

/* A Kafka producer that threads share, each waiting only for its own records. NULL on failure. One that
 * sends writes must be idempotent. */
struct shared_producer *shared_producer_new(const struct kafka_settings *settings, bool is_idempotent,
                                            int timeout_ms, struct error *error);
/* NULL is allowed. */
void shared_producer_free(struct shared_producer *shared);

/* True once Kafka has acknowledged every record. */
MUST_CHECK bool shared_producer_send(struct shared_producer *shared, const struct kafka_record *records,
                                     size_t count, struct error *error);
