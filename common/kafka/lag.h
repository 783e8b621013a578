/* Where the partitions in hand end, or why that is unknown. It reports those that can't be read, the brokers
 * to blame, and the transactions that hold reading back. */
#pragma once

#include "common/kafka/offsets.h"
#include "common/kafka/reader.h"

struct kafka_lag {
    char *topic;
    int32_t partition;
    bool is_known;
    int64_t end;
    int64_t readable_end; /* before `end` while a transaction is open */
    char *trouble;        /* why it can't be read, or NULL */
    bool is_blocked;      /* by a transaction that has been open for too long */

    /* Private, and monotonic. */
    int64_t known_ms;
    int64_t open_since_ms;
};

/* `part` is for /status. The arguments must outlive the result. */
struct kafka_lags *kafka_lags_new(const char *part, const struct kafka_settings *settings,
                                  struct kafka_reader *reader);
/* NULL is allowed. */
void kafka_lags_free(struct kafka_lags *lags);

/* Adds the partition if it is new. The result lasts until it is removed. */
const struct kafka_lag *kafka_lags_get(struct kafka_lags *lags, const char *topic, int32_t partition);
void kafka_lags_remove(struct kafka_lags *lags, const char *topic, int32_t partition);

/* Takes a round that asked each partition for its end. One is due at least every kafka_lags_interval_ms. */
void kafka_lags_update(struct kafka_lags *lags, const struct kafka_offsets *all, size_t count);
int64_t kafka_lags_interval_ms(void);
