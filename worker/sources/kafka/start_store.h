#pragma once

#include "common/kafka/first_start.h"
#include "worker/config/configuration.h"

/* Keeps the places of invalidation's first start in a hash in Redis, since Kafka drops a group's commits
 * along with their topic. A dry run's store is always empty. */

struct start_store {
    const struct configuration *configuration;
    rd_kafka_t *kafka; /* gives the cluster's id */
    bool is_dry_run;
};

struct position_store start_store_interface(struct start_store *store);
