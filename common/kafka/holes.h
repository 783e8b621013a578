/* A hole is a run of offsets that brought a reader no message. Transaction markers and aborted messages make
 * holes, and so does compaction. This decides which of a partition's holes need a look at Kafka. No I/O. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Compaction takes only closed segments, so it is trusted to leave alone what was written this recently. */
enum { HOLES_RECENT_MS = 10000 };

/* Zeroed, it has none. */
struct holes {
    int64_t from, until; /* those in doubt lie in this range */
    int64_t size;        /* how many offsets have come into doubt since none was */
    int64_t excused_until;
    bool has_transactions;
    struct known_end {
        int64_t offset, asked_ms;
    } ends[2]; /* the later first */
};

static inline bool holes_are_in_doubt(const struct holes *holes)
{
    return holes->from < holes->until;
}

/* Times are monotonic. A hole may be noted again. */
void holes_note(struct holes *holes, int64_t from, int64_t until, int64_t now_ms);
/* Call it every few seconds. The offsets from `end` on were written after `asked_ms`. */
void holes_note_end(struct holes *holes, int64_t end, int64_t asked_ms);
/* After a break in the reading, no hole counts as recent. */
void holes_forget_ends(struct holes *holes);

/* Kafka still has something at each offset in doubt below `next`. */
void holes_confirm(struct holes *holes, int64_t next);
/* No hole that was noted matters any longer, nor any below `end`. */
void holes_excuse(struct holes *holes, int64_t end);
