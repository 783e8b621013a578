#pragma once

#include "common/log_position.h"
#include "common/redis/slot.h"
#include "common/text.h"

/* What passes between the engine and the source that feeds it. All of it happens on the engine's loop. */

/* One message, on its way to the engine. */
struct source_record {
    int64_t offset;
    int64_t timestamp_ms; /* 0 if unknown */
    struct text key, value;
};

enum { REDO_NO_OFFSET = -1, REDO_NO_TIME = -1 };

struct redo_request {
    const char *topic;
    int32_t partition;
    /* It starts at the earlier of these two, and not below `floor`. */
    int64_t from;     /* or REDO_NO_OFFSET */
    int64_t since_ms; /* or REDO_NO_TIME */
    int64_t floor;
    /* Optional: a stored position. If the log is another by now, it starts no later than the next offset. */
    struct log_position mark;
    int64_t from_if_rewritten;
    int64_t until;                /* REDO_NO_OFFSET for the present end */
    const char *suspicion;        /* if set, why the messages before the stretch count as a gap */
    bool has_known_gap;           /* the stretch has a gap that was reported, and must be swept once more */
    const struct slot_set *slots; /* only keys in these; NULL for all. It is copied */
    /* Once every delete is done, and never before redo_start returns. `offsets` is the length of the stretch.
     */
    void (*done)(void *context, int64_t offsets);
    void *context;
};

struct dead_letter {
    struct pending_range *range;
    int64_t offset;
    const char *reason;
    const char *effect; /* "delete" or "delete-field" when `value` is a Redis key; NULL for a message */
    struct text key;
    struct text value;
};

struct change_source {
    /* Delivers a stretch again, beside the live messages. */
    struct redo_job *(*start_redo)(void *context, const struct redo_request *request);
    /* After either, `done` is not called and the job may not be used. A disowned job is still carried out. */
    void (*cancel_redo)(struct redo_job *job);
    void (*disown_redo)(struct redo_job *job);
    /* Stops delivering, or goes on. It is called often, also when nothing has changed. */
    void (*hold)(void *context, bool is_held);
    /* Copies the letter, and holds its range until it is stored. */
    void (*keep_letter)(void *context, const struct dead_letter *letter);
    /* The memory taken by letters about refused keys that have yet to be stored. */
    size_t (*letter_bytes)(void *context);
    void *context;
};
