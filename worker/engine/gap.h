#pragma once

#include "worker/sources/source.h"

/* Reports that the offsets from `first` up to `next` can't be had. `damage` is NULL if retention took them.
 */
void gap_report(const char *topic, int32_t partition, int64_t first, int64_t next, const char *damage,
                const char *consequence);
/* Compaction has removed the offset `first`, and up to `count` in all below `next`. */
void gap_report_compacted(const char *topic, int32_t partition, int64_t first, int64_t next, int64_t count,
                          const char *consequence);
/* For a loss of messages that can be neither counted nor ruled out. */
void gap_report_unmeasured(const char *topic, int32_t partition, const char *cause);
/* How many messages have been reported missing. */
double gap_total(void);

/* The binlog doesn't tell what changed in this table. An empty name stands for any. */
void gap_report_in_binlog(struct text database, struct text table, const char *cause);
double gap_total_in_binlog(void);
