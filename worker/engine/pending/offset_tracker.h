#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "worker/engine/pending/progress_log.h"

/* Tracks which of one partition's offsets still have work open. Work finishes in any order. */

struct offset_tracker {
    char *topic;
    int32_t partition;
    int64_t position;          /* the next offset to read */
    int64_t origin;            /* nothing below it was ever meant to be read */
    struct resume_token token; /* the latest from the source; at `position` between runs of messages */
    struct progress_log log;
    bool has_marked; /* some marker has stored a mark from this tracker */
    int untrusted_marks;
    int64_t rewound_to; /* where it went back to when the log was cut short, or 0 */
    bool is_redo;       /* its messages were read once before */
    bool is_abandoned;  /* its owner is gone; it lasts until its last range is released */
    GQueue ranges;
};

/* Keeps a run of offsets open until its last holder releases it. */
struct pending_range {
    struct offset_tracker *tracker;
    int64_t first_offset;
    int64_t next_offset;
    struct resume_token start; /* the tracker's token when the range was made */
    int64_t timestamp_ms;      /* of its first message; 0 if unknown */
    unsigned holders;
    GList link;
    int64_t due_ms; /* monotonic: when the last of its delays ends, or else when it was first seen */
    bool is_gap;    /* its offsets were lost */
    bool is_paced;  /* only paced sweeps hold it, which are never late however long they take */
};

struct offset_tracker *offset_tracker_new(const char *topic, int32_t partition, int64_t position);
void offset_tracker_abandon(struct offset_tracker *tracker);
/* For tables of trackers. Unlike an address, it gives the same order on every run. */
unsigned offset_tracker_hash(const void *tracker);

/* Opens a range for the offsets from the position up to `next_offset`, and moves the position there. */
struct pending_range *offset_tracker_open_range(struct offset_tracker *tracker, int64_t next_offset,
                                                int64_t timestamp_ms);
/* Takes the source's token, and moves the position past offsets that hold no work. It never moves back. */
void offset_tracker_reach(struct offset_tracker *tracker, struct resume_token token);
/* NULL if no work is open. */
const struct pending_range *offset_tracker_oldest_range(const struct offset_tracker *tracker);
/* The same, leaving out paced ranges. */
const struct pending_range *offset_tracker_oldest_unpaced_range(const struct offset_tracker *tracker);
/* Everything below this offset is done. */
int64_t offset_tracker_done(const struct offset_tracker *tracker);
/* The same, or a little before, in a form that can be stored and checked. */
const struct resume_token *offset_tracker_done_token(const struct offset_tracker *tracker);

/* Call it regularly. The longest that the work of a message has gone on past its delays. */
int64_t offset_tracker_overdue_ms(struct offset_tracker *tracker, int64_t now_ms);

/* A paced range on the same offsets. */
struct pending_range *pending_range_copy_as_paced(struct pending_range *range);
struct pending_range *pending_range_hold(struct pending_range *range);
void pending_range_release(struct pending_range *range);
