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

static bool is_compacted(const rd_kafka_ConfigResource_t *topic)
{
    size_t count = 0;
    const rd_kafka_ConfigEntry_t **entries = rd_kafka_ConfigResource_configs(topic, &count);
    for (size_t i = 0; i < count; i++) {
        const char *value = rd_kafka_ConfigEntry_value(entries[i]);
        if (strcmp(rd_kafka_ConfigEntry_name(entries[i]), "cleanup.policy") == 0)
            return value && strstr(value, "compact");
    }
    return false;
}

enum compaction kafka_query_compaction(rd_kafka_t *client, const char *name)
{
    rd_kafka_queue_t *queue = rd_kafka_queue_new(client);
    rd_kafka_ConfigResource_t *question = rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, name);
    rd_kafka_DescribeConfigs(client, &question, 1, NULL, queue);
    rd_kafka_ConfigResource_destroy(question);

    rd_kafka_event_t *event = rd_kafka_queue_poll(queue, KAFKA_QUERY_TIMEOUT_MS);
    bool answered = event && !rd_kafka_event_error(event);
    size_t count = 0;
    const rd_kafka_ConfigResource_t **answers =
        answered
            ? rd_kafka_DescribeConfigs_result_resources(rd_kafka_event_DescribeConfigs_result(event), &count)
            : NULL;
    enum compaction compaction = count == 0                                  ? COMPACTION_UNKNOWN
                                 : rd_kafka_ConfigResource_error(answers[0]) ? COMPACTION_HIDDEN
                                 : is_compacted(answers[0])                  ? COMPACTION_ON
                                                                             : COMPACTION_OFF;
    rd_kafka_event_destroy(event);
    rd_kafka_queue_destroy(queue);
    return compaction;
}
