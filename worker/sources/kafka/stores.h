/* What invalidation's consumer group keeps in Redis. */
#pragma once

#include "common/kafka/first_start.h"
#include "common/kafka/members.h"
#include "worker/config/configuration.h"

/* Keeps the notes of the group's members in the hash cachewarden:members:<group>. The configuration must
 * outlive the result. */
struct member_store member_store_in_redis(const struct configuration *configuration);

/* Keeps the places of invalidation's first start in a hash in Redis, since Kafka drops a group's commits
 * along with their topic. A dry run's store is always empty. */
struct start_store {
    const struct configuration *configuration;
    rd_kafka_t *kafka; /* gives the cluster's id */
    bool is_dry_run;
};

struct position_store start_store_interface(struct start_store *store);
