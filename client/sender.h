#pragma once

#include "common/kafka/producer.h"

/* A Kafka producer that threads share, each waiting only for its own records. NULL on failure. One that
 * sends writes must be idempotent. */
struct sender *sender_new(const struct kafka_settings *settings, bool is_idempotent, int timeout_ms,
                          struct error *error);
/* NULL is allowed. */
void sender_free(struct sender *sender);

/* True once Kafka has acknowledged every record. */
MUST_CHECK bool sender_send(struct sender *sender, const struct kafka_record *records, size_t count,
                            struct error *error);
