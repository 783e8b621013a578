/* Unpacks what the servers compress. No I/O. */
#pragma once

#include "common/arena.h"
#include "common/binlog/event.h"

/* Replaces one of MariaDB's compressed statements, rows or values with its content. False if it is malformed,
 * or larger than `most_bytes`. */
bool compression_inflate(struct text *text, size_t most_bytes, struct arena *arena);

/* Gives the events in one of MySQL's compressed transactions, holding only one at a time. One that is larger
 * than BINLOG_LARGEST_EVENT is given with no `data`. False if it is malformed, or `take` returns false. */
bool compression_read_payload(struct text body, bool (*take)(void *context, struct text event),
                              void *context);
