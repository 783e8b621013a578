/* A librdkafka client that only fetches, and notices when its fetches may have passed from one log to
 * another.
 *
 * Before 2.1 librdkafka doesn't notice a truncation, and no version notices a re-created topic. But a client
 * that fetches without a break sees either: a fetch fails, and the client asks for metadata. So any such
 * request, failed fetch or pause counts as an interruption. Breaks too short to count are left to audit.h. */
#pragma once

#include <glib.h>

#include "common/kafka/settings.h"
#include "common/kafka/unpack_limit.h"
#include "common/log_position.h"
#include "common/timer.h"

struct kafka_fetcher {
    rd_kafka_t *client;
    rd_kafka_queue_t *queue;

    /* Private, and shared with the client's threads. */
    struct timer *interrupted;
    int64_t wait_us;
    struct unpack_limit unpacking;
    GMutex assigning;
    atomic_bool has_fetched, is_interrupted, was_late, was_overrun;
    _Atomic int64_t restarted_us, longest_pause_us;
};

/* `group_id` is never joined or committed to; librdkafka only wants a name that the account may describe.
 * `properties` (name, value, ..., NULL) may be NULL. Each interruption triggers `interrupted`, if given. */
struct kafka_fetcher *kafka_fetcher_new(const struct kafka_settings *settings, const char *group_id,
                                        const char *const *properties, struct timer *interrupted,
                                        struct error *error);
/* It can take seconds while a broker is away. NULL is allowed. */
void kafka_fetcher_free(struct kafka_fetcher *fetcher);

/* Each partition starts at the offset in the list. If the client knows the partition's leader already, that
 * broker's thread goes over all its partitions for each one that starts. So many start sooner in a new
 * client. */
void kafka_fetcher_assign(struct kafka_fetcher *fetcher, const rd_kafka_topic_partition_list_t *list);
/* No message that was fetched for these partitions comes out of the queue afterwards. */
void kafka_fetcher_unassign(struct kafka_fetcher *fetcher, const rd_kafka_topic_partition_list_t *list);
void kafka_fetcher_unassign_all(struct kafka_fetcher *fetcher);

/* Whether there has been an interruption since the last call. Ask after taking messages from the queue: if
 * so, they can't be trusted to follow those before. */
bool kafka_fetcher_take_interruption(struct kafka_fetcher *fetcher);
/* Says that every partition has just been stopped, so that a pause until now doesn't count. */
void kafka_fetcher_note_restart(struct kafka_fetcher *fetcher);

/* Doubles the pause that is let pass, or with `false` sets it back. */
void kafka_fetcher_be_patient(struct kafka_fetcher *fetcher, bool is_patient);

static inline void kafka_fetcher_copy_patience(struct kafka_fetcher *to, const struct kafka_fetcher *from)
{
    to->longest_pause_us = from->longest_pause_us;
}

/* Whether an interruption since the last call was an answer that came late. */
bool kafka_fetcher_take_lateness(struct kafka_fetcher *fetcher);
/* Whether one was an answer too large to accept. It doesn't say whose batch it was. */
bool kafka_fetcher_take_overrun(struct kafka_fetcher *fetcher);

enum kafka_fetched {
    KAFKA_FETCHED_MESSAGE,
    KAFKA_FETCHED_END,
    KAFKA_FETCHED_REFUSAL,    /* fetching has stopped at an offset that the broker lacks. It can be an earlier
                                 fetch's */
    KAFKA_FETCHED_TRUNCATION, /* librdkafka's own finding; fetching has stopped */
    KAFKA_FETCHED_UNREADABLE, /* a damaged or oversized batch; nothing after it can be trusted */
    KAFKA_FETCHED_NOTHING,
    KAFKA_FETCHED_FAILURE, /* librdkafka keeps trying */
};

/* Ask once for each item of the queue. */
enum kafka_fetched kafka_fetcher_classify(struct kafka_fetcher *fetcher, const rd_kafka_message_t *item);

/* The partition's first offset according to its latest fetch, or -1. */
int64_t kafka_fetcher_oldest(struct kafka_fetcher *fetcher, const char *topic, int32_t partition);
/* Likewise its end, which counts the messages of open transactions. */
int64_t kafka_fetcher_end(struct kafka_fetcher *fetcher, const char *topic, int32_t partition);

/* Left to itself, librdkafka looks for a new topic's leaders only once a second. With no time to wait, this
 * sends the request, and the client takes in the answer when it comes. False if no broker is connected yet.
 * Call it only with a partition assigned, or it allows the broker to create topics. */
bool kafka_fetcher_look_up_leaders(struct kafka_fetcher *fetcher, int wait_ms);

/* Before librdkafka 2.2, a broker's thread that finds the queue full sleeps for a second, however soon the
 * queue empties, unless kafka_login_wake_brokers wakes it. */
static inline bool kafka_fetcher_needs_waking(void)
{
    return rd_kafka_version() < 0x02020000;
}

#define KAFKA_MOVED_KEY_HEADER "__debezium.newkey"

static inline bool kafka_message_moves_key(const void *message)
{
    rd_kafka_headers_t *headers;
    return !rd_kafka_message_headers(message, &headers) &&
           !rd_kafka_header_get_last(headers, KAFKA_MOVED_KEY_HEADER, &(const void *){NULL}, &(size_t){0});
}

static inline struct log_record kafka_record_of(const rd_kafka_message_t *message)
{
    return (struct log_record){message->offset,
                               rd_kafka_message_timestamp(message, NULL),
                               {message->key, message->key_len},
                               {message->payload, message->len},
                               kafka_message_moves_key,
                               message};
}

static inline struct log_position kafka_message_position(const rd_kafka_message_t *message)
{
    const struct log_record record = kafka_record_of(message);
    return log_position_after(&record);
}
