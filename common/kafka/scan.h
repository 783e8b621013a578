/* Looks into partitions, one at a time, with a client of its own. Every call blocks, so keep them off the
 * event loops (see background.h). Nothing here checks that a log stays the same; for reading, see reader.h.
 */
#pragma once

#include "common/kafka/fetcher.h"
#include "common/log_position.h"

enum kafka_scan_mode {
    KAFKA_SCAN_COMMITTED,
    KAFKA_SCAN_EVERYTHING, /* slow; also shows aborted messages, and transaction markers as NOTHING */
};

/* Calls fail once `*is_cancelled` is set, from any thread. NULL on failure. */
struct kafka_scan *kafka_scan_new(const struct kafka_settings *settings, const char *group_id,
                                  enum kafka_scan_mode mode, const atomic_bool *is_cancelled,
                                  struct error *error);
/* NULL is allowed. */
void kafka_scan_free(struct kafka_scan *scan);

struct kafka_fetcher *kafka_scan_fetcher(const struct kafka_scan *scan);

/* `offset` may be RD_KAFKA_OFFSET_BEGINNING. */
void kafka_scan_start(struct kafka_scan *scan, const char *topic, int32_t partition, int64_t offset);

struct kafka_scan_item {
    enum kafka_fetched kind; /* FAILURE if nothing comes for some seconds */
    int64_t offset; /* of the message, the marker, the end or the unreadable batch; negative if unknown */
    const rd_kafka_message_t *message; /* lasts until the next call */
    struct error reason;               /* of UNREADABLE and FAILURE */
};

bool kafka_scan_is_cancelled(const struct kafka_scan *scan);
/* Ends the fetching until the next start. */
void kafka_scan_stop(struct kafka_scan *scan);

void kafka_scan_next(struct kafka_scan *scan, struct kafka_scan_item *item);

/* False for a message, a marker, the end and a refusal. */
static inline bool kafka_scan_has_failed(const struct kafka_scan_item *item)
{
    return item->kind == KAFKA_FETCHED_FAILURE || item->kind == KAFKA_FETCHED_UNREADABLE ||
           item->kind == KAFKA_FETCHED_TRUNCATION;
}

/* Whether Kafka says that the partition doesn't exist. A fetch from such a one just waits for it. */
bool kafka_scan_is_gone(struct kafka_scan *scan, const char *topic, int32_t partition);

/* Whether the partition has the message that the position names. It gives up sooner than kafka_scan_next
 * does. */
MUST_CHECK bool kafka_scan_find(struct kafka_scan *scan, const char *topic, int32_t partition,
                                struct log_position position, bool *is_found, struct error *error);

/* Finds the first offset from `offset` on that lies in another batch than the unreadable one there, or
 * `offset` itself if that can be read after all. `reason` says what is wrong, or why this failed. */
MUST_CHECK bool kafka_scan_past_unreadable(struct kafka_scan *scan, const char *topic, int32_t partition,
                                           int64_t *offset, struct error *reason);
