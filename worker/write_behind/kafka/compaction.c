#include "worker/write_behind/kafka/compaction.h"

#include <glib.h>

#include "common/kafka/query.h"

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
            partitions->elems[i].partition == 0 ? kafka_query_compaction(client, topic) : COMPACTION_OFF;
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
