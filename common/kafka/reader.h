#pragma once

#include <event2/event.h>

#include "common/kafka/settings.h"
#include "common/log_position.h"

/* Fetches chosen partitions from chosen positions, on a libevent loop. It belongs to no group (see group.h),
 * so it can be held back for any length of time, and moved at will, without costing the worker its
 * partitions.
 *
 * What it delivers follows the position in the very same log. It checks that (continuity.h) at each start and
 * after each interruption (fetcher.h), and stops a partition where it isn't so. If a topic is replaced with
 * no interruption, it stops the partition some seconds later (audit.h). */

/* `cursor` is what kafka_reader_start was given. */
struct kafka_reader_events {
    /* Consecutive messages of one partition, valid during the call. Returns how many it took, at least one.
     * The rest come again in a later round, which is the way to stop when memory is full. */
    size_t (*messages)(void *context, void *cursor, const struct log_record *records, size_t count);
    /* Everything below `next_offset` was delivered. It can lie past the last message: transaction markers use
     * offsets. */
    void (*reached_end)(void *context, void *cursor, int64_t next_offset);
    /* The partition has been stopped. */
    void (*stopped)(void *context, void *cursor, const struct log_stop *stop);
    /* Optional. Ends each round of the other calls: the moment to send on what has arrived. */
    void (*round_done)(void *context);
    /* Optional. A check has passed. The position now names its last message, even if it began without. */
    void (*checked)(void *context, void *cursor, struct log_position position);
    /* Optional, and without it nothing is audited. The partition has a new witness, which must be kept with
     * any later position, for kafka_reader_set_witness. It may not call the reader. */
    void (*witnessed)(void *context, void *cursor, struct log_position witness);
};

/* `group_id` is never joined or committed to; librdkafka only wants a name that the account may describe. */
struct kafka_reader *kafka_reader_new(const struct kafka_settings *settings, const char *group_id,
                                      struct event_base *base, const struct kafka_reader_events *events,
                                      void *context, struct error *error);
/* Not from one of its own callbacks. NULL is allowed. */
void kafka_reader_free(struct kafka_reader *reader);

/* Starts or moves a partition. After this call and after a stop, nothing that was fetched before is
 * delivered. Both may be called from the callbacks. */
void kafka_reader_start(struct kafka_reader *reader, const char *topic, int32_t partition,
                        struct log_position position, void *cursor);
void kafka_reader_stop(struct kafka_reader *reader, const char *topic, int32_t partition);
/* After a start: what was read from `witness` to the position has yet to be audited. Does nothing if the
 * witness is unknown or lies beyond the position. */
void kafka_reader_set_witness(struct kafka_reader *reader, const char *topic, int32_t partition,
                              struct log_position witness);

/* What the latest fetches showed of a partition. */
struct kafka_fetching {
    int64_t end;         /* with the messages of open transactions; -1 if unknown */
    const char *failure; /* why the broker refuses them, or NULL */
};

struct kafka_fetching kafka_reader_fetching(struct kafka_reader *reader, const char *topic,
                                            int32_t partition);

/* While held, it delivers nothing after the current round, and fetches only until its buffer of a few MB is
 * full. */
void kafka_reader_hold(struct kafka_reader *reader, bool held);
