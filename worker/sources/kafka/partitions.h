#pragma once

#include "worker/sources/kafka/kafka_source.h"

/* The partitions that the group has given this instance: where each starts, its reading, and its commits,
 * which trail the second deletes. It adds Kafka to the engine's sources. */

struct partitions *partitions_new(struct event_base *base, const struct configuration *configuration,
                                  struct engine *engine, struct error *error);
/* Commits what is done. Close the engine next. */
void partitions_stop(struct partitions *partitions);
/* Leaves the group by the monotonic deadline. */
void partitions_free(struct partitions *partitions, int64_t deadline_ms);

/* For look-ups. */
rd_kafka_t *partitions_client(const struct partitions *partitions);

/* Follows this configuration's topics from now on. */
void partitions_reload(struct partitions *partitions, const struct configuration *configuration);

/* Safe from any thread. */
bool partitions_are_ready(const struct partitions *partitions);
/* Adds the lag and the oldest pending work, in all and for each partition. */
void partitions_describe(const struct partitions *partitions, cJSON *status);
