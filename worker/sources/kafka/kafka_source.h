#pragma once

#include "common/kafka/reader.h"
#include "worker/engine/engine.h"
#include "worker/sources/kafka/dead_letters.h"
#include "worker/sources/kafka/redo.h"

/* Kafka as the engine's source. In the service, partitions.h adds the live reading. */
struct kafka_source {
    struct change_source interface;
    struct engine *engine;
    rd_kafka_t *client; /* for look-ups */
    struct dead_letters *dead_letters;
    struct redo *redo;
    struct kafka_reader *reader; /* the live one, if any */
    bool is_held, is_redo_first;
};

/* In this order: init, open the engine with the interface that it returns, open, close the engine, close. */
const struct change_source *kafka_source_init(struct kafka_source *source, struct engine *engine);
void kafka_source_open(struct kafka_source *source, struct event_base *base,
                       const struct configuration *configuration, rd_kafka_t *client);
void kafka_source_close(struct kafka_source *source);

/* Says why work is overdue, as far as the engine shows it. `is_unread` if it has yet to be read. */
void kafka_source_explain_overdue(const struct kafka_source *source,
                                  const struct invalidate_settings *settings, bool is_unread,
                                  struct error *cause);

/* NULL on failure. */
struct source_follower *kafka_follower_new(const struct configuration *configuration,
                                           struct string_list topics, struct event_base *base,
                                           const struct follower_events *events, struct error *error);
