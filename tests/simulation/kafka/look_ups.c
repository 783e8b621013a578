/* Takes the place of the product's questions to Kafka. */
#include "common/kafka/first_start.h"
#include "common/kafka/query.h"
#include "tests/simulation/kafka/topic.h"

static void answer(struct kafka_offsets *offsets)
{
    const struct partition_log *log = &partition_logs[offsets->partition];
    offsets->is_answered = can_reach(SERVER_KAFKA);
    offsets->failure = offsets->is_answered ? NULL : "Kafka doesn't answer";
    bool has_commit = offsets->is_answered && offsets->questions & KAFKA_ASK_COMMIT;
    offsets->committed = has_commit ? log->committed : KAFKA_NO_COMMIT;
    offsets->metadata = has_commit ? log->metadata : "";
    offsets->oldest = offsets->since = log->oldest;
    offsets->end = log->end;
    while (offsets->since < log->end && log->entries[offsets->since].timestamp_ms < offsets->since_ms)
        offsets->since++;
}

bool kafka_offsets_ask(rd_kafka_t *client, struct kafka_offsets *all, size_t count, struct arena *arena,
                       struct error *error)
{
    (void)client, (void)arena;
    for (size_t i = 0; i < count; i++)
        answer(&all[i]);
    bool is_answered = can_reach(SERVER_KAFKA);
    fiber_wait(NULL, is_answered ? pick(10) : 100);
    return is_answered || error_set(error, "Kafka doesn't answer");
}

char *kafka_cluster_id(rd_kafka_t *client)
{
    (void)client;
    return g_strdup("cluster");
}

rd_kafka_topic_partition_list_t *kafka_query_partitions(rd_kafka_t *client, struct string_list topics,
                                                        struct error *error)
{
    (void)client, (void)topics, (void)error;
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(PARTITIONS);
    rd_kafka_topic_partition_list_add_range(list, TOPIC, 0, PARTITIONS - 1);
    return list;
}

enum compaction kafka_query_compaction(rd_kafka_t *client, const char *name)
{
    (void)client, (void)name;
    return chance(50) ? COMPACTION_OFF : COMPACTION_HIDDEN;
}
