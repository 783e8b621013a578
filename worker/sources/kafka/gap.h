#pragma once

#include "common/kafka/reader.h"

/* Reports that Kafka no longer has the offsets from `first` up to `next`. `consequence` says what that means.
 */
void gap_report(const char *topic, int32_t partition, int64_t first, int64_t next, const char *consequence);
/* The same for what made a reader stop, be it retention or a batch that can't be read. */
void gap_report_stop(const char *topic, int32_t partition, const struct kafka_stop *stop,
                     const char *consequence);
/* For a loss of messages that can be neither counted nor ruled out. */
void gap_report_unmeasured(const char *topic, int32_t partition, const char *cause);
/* How many messages have been reported missing. */
double gap_total(void);
