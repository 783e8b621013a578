/* A model of one Kafka topic, and of the consumer group that reads it. */
#pragma once

#include "tests/simulation/schedules.h"

#define TOPIC "topic"

enum { PARTITIONS = 2, MOST_OFFSETS = 512, NO_MESSAGE = -1 };

struct log_entry {
    int number; /* the test's own; NO_MESSAGE for a transaction marker */
    struct text value;
    int64_t timestamp_ms;
};

struct partition_log {
    struct log_entry entries[MOST_OFFSETS]; /* by offset */
    int64_t oldest, end;
    int64_t committed;
    const char *metadata;
};

extern struct partition_log partition_logs[PARTITIONS];

/* `on_commit` is called with each partition whose commit Kafka has accepted. It may be NULL. */
void topic_begin(void (*on_commit)(int partition));

/* The value must last. Producers choose timestamps, so they go back at times. */
void topic_produce(int partition, int number, struct text value);

void topic_recreate(void);
/* The same between two fetches, so that none fails. `refill` is called while a partition is shorter than it
 * was. */
void topic_replace_unseen(void (*refill)(void));
/* These call `lose`, unless it is NULL, for each message that goes. */
void topic_cut_short(int partition, void (*lose)(int number));
void topic_expire(int partition, int64_t at_most_until, void (*lose)(int number));

/* For the topic: tells the clients that there is more to fetch, or that fetching has failed. */
void fetchers_notify(bool has_failed);
void group_begin(void (*on_commit)(int partition));
/* Shares out the partitions anew. */
void group_rebalance(void);
