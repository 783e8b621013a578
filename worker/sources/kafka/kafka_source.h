#pragma once

#include "worker/engine/engine.h"

/* Kafka as a source. In the service, partitions.h adds the live reading. */

/* `client` is for look-ups, and must outlive the result. */
struct redo_reader *kafka_redo_reader_new(struct event_base *base, const struct configuration *configuration,
                                          rd_kafka_t *client);
/* Writes to the dead-letter topic. */
struct dead_letters *kafka_dead_letters_new(struct event_base *base,
                                            const struct configuration *configuration);

/* NULL on failure. */
struct source_follower *kafka_follower_new(const struct configuration *configuration,
                                           struct string_list topics, struct event_base *base,
                                           const struct follower_events *events, struct error *error);
