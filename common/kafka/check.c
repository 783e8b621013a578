#include "common/kafka/check.h"

#include "common/kafka/query.h"

static void check_group(rd_kafka_t *client, const char *group_id, rd_kafka_topic_partition_list_t *partitions,
                        struct findings *findings)
{
    rd_kafka_resp_err_t failure = rd_kafka_committed(client, partitions, KAFKA_QUERY_TIMEOUT_MS);
    if (failure == RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED)
        findings_fault(findings, "Allow the account to read the group", "Kafka refuses the group %s",
                       group_id);
}

void kafka_check_topics(const struct kafka_settings *settings, const char *group_id,
                        struct string_list topics, struct findings *findings)
{
    struct error error;
    g_autoptr(rd_kafka_t) client = kafka_query_open(settings, group_id, &error);
    if (!client) {
        findings_fault(findings, "Mend that, then check again", "the topics were not examined: %s",
                       error.message);
        return;
    }
    bool has_checked_group = false;
    for (size_t i = 0; i < topics.count; i++) {
        const char *topic = topics.items[i];
        g_autoptr(rd_kafka_topic_partition_list_t) partitions =
            kafka_query_partitions(client, (struct string_list){&topic, 1}, &error);
        if (!partitions)
            break;
        if (partitions->cnt > 0) {
            findings_ok(findings, "topic %s has %d partition%s", topic, partitions->cnt,
                        partitions->cnt == 1 ? "" : "s");
            if (!has_checked_group)
                check_group(client, group_id, partitions, findings);
            has_checked_group = true;
        } else if (topic[0] == '^') {
            findings_warn(
                findings,
                "Check the pattern and the account's access; a topic that appears later is picked up",
                "no topic matches %s", topic);
        } else {
            findings_fault(findings,
                           "Create it, correct its name, or allow the account to describe and read it",
                           "topic %s does not exist", topic);
        }
    }
}
