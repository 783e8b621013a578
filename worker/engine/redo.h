#pragma once

#include "worker/engine/dispatcher.h"
#include "worker/engine/redo_queue.h"

/* Reads stretches of a source's partitions again and carries out their deletes, beside the live reading and
 * without holding it up. What the source no longer has is a gap, and its sweep is part of the job. */

/* The source's side. It answers through the redo_on functions, and never from within these calls. */
struct redo_reader {
    /* Looks up the extents of these jobs' partitions. It does nothing while a look-up is under way. */
    void (*locate)(struct redo_reader *reader, const GPtrArray *jobs);
    /* The job must get no answer. */
    void (*forget)(struct redo_reader *reader, struct redo_job *job);
    /* Comes before each start. False if nothing can be read for now. */
    bool (*open)(struct redo_reader *reader);
    /* A token with a proof is to be checked. */
    void (*start)(struct redo_reader *reader, struct redo_queue *queue, const struct resume_token *from);
    void (*stop)(struct redo_reader *reader, struct redo_queue *queue);
    void (*hold)(struct redo_reader *reader);
    void (*free)(struct redo_reader *reader);

    /* Set by the redo. */
    struct redo *redo;
    bool is_held;
};

/* Takes the reader. */
struct redo *redo_new(struct event_base *base, struct redo_reader *reader, struct dispatcher *dispatcher);
/* Cancels the jobs that are left. */
void redo_free(struct redo *redo);

struct redo_job *redo_start(struct redo *redo, const struct redo_request *request);
/* After either, `done` is not called and the job may not be used. A disowned job is still carried out. */
void redo_cancel(struct redo_job *job);
void redo_disown(struct redo_job *job);

void redo_hold(struct redo *redo, bool held);
size_t redo_pending(const struct redo *redo);
double redo_total_messages(void);

/* A look-up gives an extent for each job that it could answer, and then ends. */
void redo_on_extent(struct redo_job *job, const struct log_extent *extent);
void redo_on_look_up_ended(struct redo *redo, bool has_failed);

void redo_on_checked(struct redo_queue *queue);
/* Returns how many it took, at least one. */
size_t redo_on_records(struct redo_queue *queue, const struct log_record *records, size_t count);
/* All below this offset has been delivered. */
void redo_on_progress(struct redo_queue *queue, int64_t next_offset);
void redo_on_stop(struct redo_queue *queue, const struct log_stop *stop);
/* Whether the reading with this tracker is of a table that concerns no rule. */
bool redo_is_of_other_table(struct redo *redo, const struct offset_tracker *tracker);
/* Messages of the reading with this tracker have turned out to be gone. It may have reached its end. */
void redo_on_late_gap(struct redo *redo, struct offset_tracker *tracker);
/* Sends on what has been delivered. */
void redo_on_round_done(struct redo *redo);
