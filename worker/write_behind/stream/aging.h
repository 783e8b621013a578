/* Remembers when the checkpoint passed which ids, to tell what has been flushed for keep_after_flush. No I/O.
 */
#pragma once

#include <glib.h>

#include "worker/write_behind/wal/position.h"

/* Zeroed, it is empty. */
struct aging {
    GQueue samples;
    struct position aged;
};

/* Notes the checkpoint, and returns the latest one that is at least keep_ms old, if any. */
struct position aging_advance(struct aging *aging, const struct position *checkpoint, int64_t keep_ms,
                              int64_t now_ms);
void aging_clear(struct aging *aging);
