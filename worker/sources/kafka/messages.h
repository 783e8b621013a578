#pragma once

#include <librdkafka/rdkafka.h>

#include "worker/engine/dispatcher.h"

/* dispatcher_take, for Kafka's messages. */
size_t messages_dispatch(struct dispatcher *dispatcher, struct offset_tracker *tracker,
                         rd_kafka_message_t **messages, size_t count, const struct dispatcher_filter *filter);
