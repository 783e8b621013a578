#pragma once

#include <event2/event.h>

#include "common/kafka/settings.h"

/* Fetches chosen partitions from chosen offsets, on a libevent loop. It belongs to no group (see group.h), so
 * it can be held back for any length of time, and moved at will, without costing the worker its partitions.
 */

struct kafka_reader_events {
    /* Consecutive messages of one partition, valid during the call. `cursor` is what kafka_reader_start was
     * given. Returns how many it took, at least one. The rest come again in a later round, which is the way
     * to stop when memory is full. */
    size_t (*messages)(void *context, void *cursor, rd_kafka_message_t **messages, size_t count);
    /* Everything below `next_offset` was delivered. It can lie past the last message: transaction markers use
     * offsets. */
    void (*reached_end)(void *context, void *cursor, int64_t next_offset);
    /* The broker doesn't have the offset: retention removed it, or the topic was truncated or re-created. The
     * partition has been stopped. */
    void (*out_of_range)(void *context, void *cursor);
    /* Optional. Ends each round of the calls above: the moment to send on what has arrived. */
    void (*round_done)(void *context);
};

/* `group_id` is never joined or committed to; librdkafka only wants a name that the account may describe. */
struct kafka_reader *kafka_reader_new(const struct kafka_settings *settings, const char *group_id,
                                      struct event_base *base, const struct kafka_reader_events *events,
                                      void *context, struct error *error);
/* Not from one of its own callbacks. NULL is allowed. */
void kafka_reader_free(struct kafka_reader *reader);

/* Starts or moves a partition; `offset` may be RD_KAFKA_OFFSET_BEGINNING. After this call and after a stop,
 * nothing that was fetched before is delivered. Both may be called from the callbacks. */
void kafka_reader_start(struct kafka_reader *reader, const char *topic, int32_t partition, int64_t offset,
                        void *cursor);
void kafka_reader_stop(struct kafka_reader *reader, const char *topic, int32_t partition);

/* While held, it delivers nothing after the current round, and fetches only until its buffer of a few MB is
 * full. */
void kafka_reader_hold(struct kafka_reader *reader, bool held);
