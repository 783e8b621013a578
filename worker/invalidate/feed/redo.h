#pragma once

#include "common/kafka/settings.h"
#include "worker/invalidate/feed/intake.h"

/* Reads stretches of partitions again and carries out their deletes, beside the live reading and without
 * holding it up. Jobs for one partition that come together share one reading. What Kafka no longer has is
 * a gap, and its sweep is part of the job. */

enum { REDO_NO_OFFSET = -1, REDO_NO_TIME = -1 };

struct redo_request {
    const char *topic;
    int32_t partition;
    /* It starts at the earlier of these two, and not below `floor`. */
    int64_t from;     /* or REDO_NO_OFFSET */
    int64_t since_ms; /* or REDO_NO_TIME */
    int64_t floor;
    /* Optional: a stored position. If the log is another by now, it starts no later than the next offset. */
    struct kafka_position mark;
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

/* `client` is for look-ups, and must outlive the result. */
struct redo *redo_new(struct event_base *base, const struct configuration *configuration, rd_kafka_t *client,
                      struct intake *intake);
/* Cancels the jobs that are left. */
void redo_free(struct redo *redo);

struct redo_job *redo_start(struct redo *redo, const struct redo_request *request);
/* After either, `done` is not called and the job may not be used. A disowned job is still carried out. */
void redo_cancel(struct redo_job *job);
void redo_disown(struct redo_job *job);

void redo_hold(struct redo *redo, bool held);
size_t redo_pending(const struct redo *redo);
double redo_total_messages(void);
