/* One partition's redo jobs, and which stretch to read for them. No I/O: redo.c reports events, and after
 * each carries out the actions. Jobs that come together share one reading. */
#pragma once

#include "worker/engine/pending/offset_tracker.h"

/* How far a partition goes. */
struct log_extent {
    int64_t oldest, end;
    int64_t since; /* the first offset at or after the job's since_ms, or else the end */
};

enum job_state {
    JOB_UNLOCATED,
    JOB_UNCHECKED, /* its mark has yet to be compared with the log */
    JOB_CHECKING,
    JOB_QUEUED,
    JOB_READING,
    JOB_FINISHING, /* waits for its deletes, so that a long sweep holds up no later job */
};

struct redo_job {
    struct redo_queue *queue;
    struct redo_request request; /* `from` and `until` are exact once it is located */
    enum job_state state;
    int64_t oldest;                 /* of the partition, once located */
    int64_t record_count;           /* read for it */
    struct offset_tracker *reading; /* while it is finishing; the jobs of one reading share it */
    struct offset_tracker *gaps;    /* NULL unless it has had one */
};

enum redo_action_kind {
    REDO_FETCH, /* from `position` */
    REDO_STOP_FETCHING,
    REDO_REPORT_LOSS,      /* of the offsets from `position` up to `until` */
    REDO_REPORT_SUSPICION, /* of a loss, for `cause` */
    REDO_SWEEP,            /* a gap in `tracker`, up to `until` */
    REDO_LOCATE,           /* the jobs that need it, after a pause */
};

struct redo_action {
    enum redo_action_kind kind;
    struct resume_token position;
    int64_t until;
    const char *cause;
    struct offset_tracker *tracker;
};

struct redo_queue {
    struct redo *redo;
    char *topic;
    int32_t partition;
    const struct source_traits *source;
    GArray *actions; /* of struct redo_action, for the caller to take */
    GList *jobs;
    struct offset_tracker *tracker; /* of the reading that serves the jobs in JOB_READING, or NULL */
    int64_t until;
    bool is_fetching;
};

struct redo_job *redo_queue_add(struct redo_queue *queue, const struct redo_request *request);
void redo_queue_remove(struct redo_job *job);
/* The first job in that state, or NULL. */
struct redo_job *redo_queue_find(const struct redo_queue *queue, enum job_state state);

void redo_queue_on_offsets(struct redo_job *job, const struct log_extent *offsets);
/* Begins the next check or reading, if it is time. */
void redo_queue_on_tick(struct redo_queue *queue);
/* A job whose deletes are all done, or NULL. */
struct redo_job *redo_queue_find_finished(const struct redo_queue *queue);

/* The reader's events. The first returns how many of the records are to be redone. */
size_t redo_queue_on_records(struct redo_queue *queue, const struct log_record *records, size_t count);
void redo_queue_on_progress(struct redo_queue *queue, int64_t next_offset);
void redo_queue_on_checked(struct redo_queue *queue);
void redo_queue_on_stop(struct redo_queue *queue, const struct log_stop *stop);

/* A dispatcher_filter. */
bool redo_queue_wants(void *queue, int64_t offset, int slot);
