#pragma once

#include "common/kafka/settings.h"
#include "common/log_position.h"

/* librdkafka searches a request's list once for each partition in it, so long lists are sent in slices. */
enum { KAFKA_LIST_MOST_PARTITIONS = 200 };

/* Blocking look-ups: keep them off the event loops (see background.h). Each gives up after a few seconds. */

enum { KAFKA_QUERY_TIMEOUT_MS = 3000 };

/* Kafka's cluster id, for g_free. NULL until the client has had an answer from a broker. It doesn't block. */
char *kafka_cluster_id(rd_kafka_t *client);

/* A client for commands: it can look up the committed offsets of `group_id`, and never joins it. */
rd_kafka_t *kafka_query_open(const struct kafka_settings *settings, const char *group_id,
                             struct error *error);

/* Every partition of the existing topics that the list covers; the caller destroys the result. NULL on
 * failure. */
rd_kafka_topic_partition_list_t *kafka_query_partitions(rd_kafka_t *client, struct string_list topics,
                                                        struct error *error);

enum compaction { COMPACTION_OFF, COMPACTION_ON, COMPACTION_HIDDEN, COMPACTION_UNKNOWN };

/* HIDDEN if the account may not describe the topic's configuration. */
enum compaction kafka_query_compaction(rd_kafka_t *client, const char *name);
