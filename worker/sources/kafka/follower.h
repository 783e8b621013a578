#pragma once

#include <event2/event.h>

#include "worker/config/configuration.h"
#include "worker/sources/source.h"

/* NULL on failure. */
struct source_follower *kafka_follower_new(const struct configuration *configuration,
                                           struct string_list topics, struct event_base *base,
                                           const struct follower_events *events, struct error *error);
