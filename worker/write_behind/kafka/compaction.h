#pragma once

#include "common/findings.h"
#include "common/kafka/settings.h"

/* Reports each topic that Kafka compacts. It blocks, and says nothing while Kafka is away. */
void compaction_check(const struct kafka_settings *settings, const char *group_id, struct string_list topics,
                      struct findings *findings);
