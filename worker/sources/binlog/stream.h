/* Runs a reading of the binlog on a thread of its own, and hands what it finds to a loop, in bounded batches.
 */
#pragma once

#include <event2/event.h>

#include "worker/sources/binlog/reader.h"

/* They come on the loop, and any may stop the stream. */
struct binlog_stream_events {
    /* Once, before the others: the place from which it reads, which it has checked. */
    void (*started)(void *context, const struct binlog_progress *start);
    /* Returns how many it took, at least one. The rest come again, which is the way to stop when memory is
     * full. */
    size_t (*records)(void *context, const struct log_record *records, size_t count);
    /* Ends each round. `progress` is NULL if records are left. */
    void (*round_done)(void *context, const struct binlog_progress *progress);
    /* Optional. It keeps trying, and the next round with progress shows that it works again. */
    void (*failed)(void *context, const struct error *error);
    /* It has ended by itself, and still has to be freed. */
    void (*stopped)(void *context, const struct binlog_stop *stop);
    void *context;
};

/* It holds the reading's configuration. */
struct binlog_stream *binlog_stream_new(struct event_base *base, const struct binlog_reading *reading,
                                        const struct binlog_stream_events *events);
/* No event comes after either. The first doesn't wait for the thread, which may be connecting. NULL is
 * allowed. */
void binlog_stream_drop(struct binlog_stream *stream);
void binlog_stream_join(struct binlog_stream *stream);

/* While held, it delivers nothing, and reads only until its buffer is full. */
void binlog_stream_hold(struct binlog_stream *stream, bool is_held);
