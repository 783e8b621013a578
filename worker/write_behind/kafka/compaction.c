#include "worker/write_behind/kafka/compaction.h"

#include <glib.h>

#include "common/kafka/query.h"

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

enum compaction compaction_of_topic(rd_kafka_t *client, const char *name)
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

void compaction_check(const struct kafka_settings *settings, const char *group_id, struct string_list topics,
                      struct findings *findings)
{
    struct error error;
    g_autoptr(rd_kafka_t) client = kafka_query_open(settings, group_id, &error);
    if (!client)
        return;
    g_autoptr(rd_kafka_topic_partition_list_t) partitions = kafka_query_partitions(client, topics, &error);
    for (int i = 0; partitions && i < partitions->cnt; i++) {
        const char *topic = partitions->elems[i].topic;
        enum compaction compaction =
            partitions->elems[i].partition == 0 ? compaction_of_topic(client, topic) : COMPACTION_OFF;
        if (compaction == COMPACTION_UNKNOWN)
            break;
        if (compaction == COMPACTION_HIDDEN)
            findings_warn(
                findings, "give the account DescribeConfigs on it",
                "cannot tell whether topic %s is compacted, so a backlog of transactions is read slowly",
                topic);
        if (compaction == COMPACTION_ON)
            findings_fault(
                findings, "set its cleanup.policy to delete",
                "topic %s is compacted, so Kafka may drop a write when a later one has the same key", topic);
    }
}
