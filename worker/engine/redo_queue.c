#include "worker/engine/redo_queue.h"

static void act(struct redo_queue *queue, struct redo_action action)
{
    g_array_append_val(queue->actions, action);
}

/* A job goes back only to be located again. */
static void set_state(struct redo_job *job, enum job_state state)
{
    g_assert(state > job->state || state == JOB_UNLOCATED);
    job->state = state;
}

static void fetch(struct redo_queue *queue, struct resume_token from)
{
    queue->is_fetching = true;
    act(queue, (struct redo_action){REDO_FETCH, .position = from});
}

static void stop_fetching(struct redo_queue *queue)
{
    if (queue->is_fetching)
        act(queue, (struct redo_action){.kind = REDO_STOP_FETCHING});
    queue->is_fetching = false;
}

static void end_reading(struct redo_queue *queue)
{
    stop_fetching(queue);
    g_clear_pointer(&queue->tracker, offset_tracker_abandon);
}

struct redo_job *redo_queue_find(const struct redo_queue *queue, enum job_state state)
{
    for (GList *link = queue->jobs; link; link = link->next) {
        if (((struct redo_job *)link->data)->state == state)
            return link->data;
    }
    return NULL;
}

void redo_queue_remove(struct redo_job *job)
{
    struct redo_queue *queue = job->queue;
    queue->jobs = g_list_remove(queue->jobs, job);
    if (!redo_queue_find(queue, JOB_READING) && !redo_queue_find(queue, JOB_CHECKING))
        end_reading(queue);
    for (GList *link = queue->jobs; link; link = link->next)
        job->reading = ((struct redo_job *)link->data)->reading == job->reading ? NULL : job->reading;
    g_clear_pointer(&job->reading, offset_tracker_abandon);
    g_clear_pointer(&job->gaps, offset_tracker_abandon);
    g_free((struct slot_set *)job->request.slots);
    g_free(job);
}

bool redo_queue_wants(void *queue, int64_t offset, int slot)
{
    /* A sweep can stand for rows at earlier offsets, whose columns turn out to be unknown. */
    if (slot < 0)
        return true;
    for (GList *link = ((struct redo_queue *)queue)->jobs; link; link = link->next) {
        const struct redo_job *job = link->data;
        if (job->state == JOB_READING && offset >= job->request.from && offset < job->request.until &&
            (!job->request.slots || slot_set_has(job->request.slots, slot)))
            return true;
    }
    return false;
}

/* The live reading may never have met the lost changes, so a new gap must wait until they can be read. */
static void sweep_gap(struct redo_job *job)
{
    if (!job->gaps) {
        job->gaps = offset_tracker_new(job->queue->topic, job->queue->partition, 0);
        job->gaps->is_redo = job->request.has_known_gap;
    }
    act(job->queue, (struct redo_action){REDO_SWEEP, .tracker = job->gaps});
}

/* The job is located, and its mark has been checked. */
static void admit(struct redo_job *job, bool is_rewritten)
{
    struct redo_request *request = &job->request;
    if (is_rewritten && job->queue->source->has_byte_offsets)
        request->from = request->until; /* the sweep stands in for all of it */
    else if (is_rewritten)
        request->from = MAX(MIN(request->from, request->from_if_rewritten), job->oldest);
    const char *suspicion = is_rewritten ? "it was re-created or cut short after Redis's marker was written"
                            : request->from > 0 || request->has_known_gap ? request->suspicion
                                                                          : NULL;
    int64_t kept_from = MIN(job->oldest, request->until);
    if (request->from < kept_from && !request->has_known_gap)
        act(job->queue,
            (struct redo_action){REDO_REPORT_LOSS, .position.offset = request->from, .until = kept_from});
    else if (suspicion)
        act(job->queue, (struct redo_action){REDO_REPORT_SUSPICION, .cause = suspicion});
    if (request->from < kept_from || suspicion || request->has_known_gap)
        sweep_gap(job);
    request->from = MAX(request->from, job->oldest);
    request->mark = (struct resume_token){0};
    request->suspicion = NULL;
    request->has_known_gap = false;
    set_state(job, request->from < request->until ? JOB_QUEUED : JOB_FINISHING);
}

struct redo_job *redo_queue_add(struct redo_queue *queue, const struct redo_request *request)
{
    struct redo_job *job = g_new(struct redo_job, 1);
    *job = (struct redo_job){.queue = queue, .request = *request};
    job->request.slots = g_memdup2(request->slots, sizeof *request->slots);
    queue->jobs = g_list_append(queue->jobs, job);
    /* There is nothing to read, and its topic may be gone. */
    if (request->has_known_gap && !request->suspicion && request->from == request->until)
        admit(job, false);
    return job;
}

void redo_queue_on_offsets(struct redo_job *job, const struct log_extent *offsets)
{
    struct redo_request *request = &job->request;
    bool has_time = request->since_ms != REDO_NO_TIME;
    if (has_time && offsets->since == offsets->oldest && offsets->oldest < request->from &&
        offsets->oldest > request->floor && offsets->oldest < offsets->end && !request->suspicion)
        act(job->queue,
            (struct redo_action){
                REDO_REPORT_SUSPICION,
                .cause = "its oldest message is newer than the time from which it is read again"});
    request->until = MIN(request->until, offsets->end);
    request->from = MAX(has_time ? MIN(request->from, offsets->since) : request->from, request->floor);
    request->since_ms = REDO_NO_TIME;
    job->oldest = offsets->oldest;
    if (*request->mark.proof && request->mark.offset <= offsets->end)
        set_state(job, JOB_UNCHECKED);
    else
        admit(job, request->mark.offset > offsets->end);
}

static void begin_reading(struct redo_queue *queue)
{
    int64_t from = INT64_MAX;
    queue->until = 0;
    for (struct redo_job *job; (job = redo_queue_find(queue, JOB_QUEUED));) {
        set_state(job, JOB_READING);
        from = MIN(from, job->request.from);
        queue->until = MAX(queue->until, job->request.until);
    }
    queue->tracker = offset_tracker_new(queue->topic, queue->partition, from);
    queue->tracker->is_redo = true;
    fetch(queue, (struct resume_token){.offset = from});
}

void redo_queue_on_tick(struct redo_queue *queue)
{
    struct redo_job *unchecked = redo_queue_find(queue, JOB_UNCHECKED);
    if (queue->is_fetching || redo_queue_find(queue, JOB_UNLOCATED))
        return;
    if (unchecked) {
        set_state(unchecked, JOB_CHECKING);
        fetch(queue, unchecked->request.mark);
    } else if (redo_queue_find(queue, JOB_QUEUED)) {
        begin_reading(queue);
    }
}

struct redo_job *redo_queue_find_finished(const struct redo_queue *queue)
{
    for (GList *link = queue->jobs; link; link = link->next) {
        struct redo_job *job = link->data;
        if (job->state == JOB_FINISHING && !(job->reading && offset_tracker_oldest_range(job->reading)) &&
            !(job->gaps && offset_tracker_oldest_range(job->gaps)))
            return job;
    }
    return NULL;
}

/* Returns whether it was fetching only to check a mark. */
static bool end_check(struct redo_queue *queue, bool is_rewritten)
{
    struct redo_job *job = redo_queue_find(queue, JOB_CHECKING);
    if (job) {
        stop_fetching(queue);
        admit(job, is_rewritten);
    }
    return job;
}

void redo_queue_on_checked(struct redo_queue *queue)
{
    end_check(queue, false);
}

size_t redo_queue_on_records(struct redo_queue *queue, const struct log_record *records, size_t count)
{
    if (end_check(queue, false))
        return 0;
    while (count > 0 && records[count - 1].offset >= queue->until)
        count--;
    for (GList *link = queue->jobs; link; link = link->next)
        ((struct redo_job *)link->data)->record_count +=
            ((struct redo_job *)link->data)->state == JOB_READING ? (int64_t)count : 0;
    return count;
}

void redo_queue_on_progress(struct redo_queue *queue, int64_t next_offset)
{
    if (end_check(queue, false) || next_offset < queue->until)
        return;
    stop_fetching(queue);
    for (struct redo_job *job; (job = redo_queue_find(queue, JOB_READING));) {
        set_state(job, JOB_FINISHING);
        job->reading = queue->tracker;
    }
    queue->tracker = NULL;
}

void redo_queue_on_stop(struct redo_queue *queue, const struct log_stop *stop)
{
    if (end_check(queue, stop->cause == LOG_STOP_REWRITTEN))
        return;
    if (stop->cause == LOG_STOP_UNREADABLE) {
        if (stop->offset < queue->until) {
            act(queue,
                (struct redo_action){
                    REDO_REPORT_LOSS, {.offset = stop->offset}, stop->next_offset, stop->reason, NULL});
            act(queue,
                (struct redo_action){REDO_SWEEP, .until = stop->next_offset, .tracker = queue->tracker});
        }
        /* The end may be unreadable too, as when its file is purged. */
        if (stop->next_offset < queue->until)
            fetch(queue, (struct resume_token){.offset = stop->next_offset});
        else
            redo_queue_on_progress(queue, stop->next_offset);
        return;
    }
    /* Retention has overtaken the reading, or the log is another: look again at what is there. */
    int64_t done = stop->cause == LOG_STOP_REMOVED ? offset_tracker_done(queue->tracker) : 0;
    for (struct redo_job *job; (job = redo_queue_find(queue, JOB_READING));) {
        set_state(job, JOB_UNLOCATED);
        job->request.from = MAX(job->request.from, done);
    }
    end_reading(queue);
    act(queue, (struct redo_action){.kind = REDO_LOCATE});
}
