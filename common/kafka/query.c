#include "common/kafka/query.h"

#include <glib.h>

char *kafka_cluster_id(rd_kafka_t *client)
{
    char *id = rd_kafka_clusterid(client, 0);
    char *copy = g_strdup(id);
    rd_kafka_mem_free(client, id);
    return copy;
}

rd_kafka_t *kafka_query_open(const struct kafka_settings *settings, const char *group_id, struct error *error)
{
    const char *const defaults[] = {"group.id", group_id, NULL};
    return kafka_open(RD_KAFKA_CONSUMER, kafka_configure(settings, RD_KAFKA_CONSUMER, defaults), error);
}

rd_kafka_topic_partition_list_t *kafka_query_partitions(rd_kafka_t *client, struct string_list topics,
                                                        struct error *error)
{
    const struct rd_kafka_metadata *metadata;
    rd_kafka_resp_err_t failure = rd_kafka_metadata(client, true, NULL, &metadata, KAFKA_QUERY_TIMEOUT_MS);
    if (failure) {
        error_write(error, "cannot list Kafka's topics: %s", rd_kafka_err2str(failure));
        return NULL;
    }
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(8);
    AUTO_ARENA(arena);
    const struct kafka_matcher *matcher = kafka_matcher_new(topics, &arena);
    for (int i = 0; i < metadata->topic_cnt; i++) {
        const rd_kafka_metadata_topic_t *topic = &metadata->topics[i];
        if (topic->partition_cnt > 0 && kafka_matcher_covers(matcher, topic->topic))
            rd_kafka_topic_partition_list_add_range(list, topic->topic, 0, topic->partition_cnt - 1);
    }
    rd_kafka_metadata_destroy(metadata);
    return list;
}
