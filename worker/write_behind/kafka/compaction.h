#pragma once

#include "common/findings.h"
#include "common/kafka/settings.h"

enum compaction { COMPACTION_OFF, COMPACTION_ON, COMPACTION_HIDDEN, COMPACTION_UNKNOWN };

/* It blocks. HIDDEN if the account may not describe the topic's configuration. */
enum compaction compaction_of_topic(rd_kafka_t *client, const char *name);

/* Reports each topic that Kafka compacts. It blocks, and says nothing while Kafka is away. */
void compaction_check(const struct kafka_settings *settings, const char *group_id, struct string_list topics,
                      struct findings *findings);
