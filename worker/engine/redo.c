#include "worker/engine/redo.h"

#include "common/hash_table.h"
#include "common/metrics.h"
#include "common/timer.h"
#include "worker/engine/gap.h"

METRIC(redone_metric, METRIC_COUNTER, "invalidate_redone_messages_total",
       "Messages read again, because Redis forgot their deletes or a MySQL replica was late.");

enum { POLL_MS = 20, RETRY_MS = 500 };

struct redo {
    struct redo_reader *reader;
    struct dispatcher *dispatcher;
    GHashTable *queues; /* by "topic:partition" */
    size_t pending;
    struct timer *poll;
    struct timer *locate;
};

static void carry_out(struct redo_queue *queue, const struct redo_action *action)
{
    struct redo *redo = queue->redo;
    switch (action->kind) {
    case REDO_FETCH:
        redo->reader->start(redo->reader, queue, &action->position);
        break;
    case REDO_STOP_FETCHING:
        redo->reader->stop(redo->reader, queue);
        break;
    case REDO_REPORT_LOSS:
        if (queue->source->has_byte_offsets) /* so the lost messages can't be counted */
            gap_report_in_binlog(TEXT(""), TEXT(""),
                                 action->cause ? action->cause
                                               : "MySQL has purged files that had to be read again");
        else
            gap_report(queue->topic, queue->partition, action->position.offset, action->until, action->cause,
                       "which had to be redone");
        break;
    case REDO_REPORT_SUSPICION:
        gap_report_unmeasured(queue->topic, queue->partition, action->cause);
        break;
    case REDO_SWEEP:
        dispatcher_take_gap(redo->dispatcher, action->tracker, action->until);
        break;
    case REDO_LOCATE:
        timer_fire_within(redo->locate, RETRY_MS);
    }
}

static void carry_out_actions(struct redo_queue *queue)
{
    while (queue->actions->len > 0) {
        const struct redo_action action = g_array_index(queue->actions, struct redo_action, 0);
        g_array_remove_index(queue->actions, 0);
        carry_out(queue, &action);
    }
}

void redo_cancel(struct redo_job *job)
{
    struct redo_queue *queue = job->queue;
    queue->redo->pending--;
    queue->redo->reader->forget(queue->redo->reader, job);
    redo_queue_remove(job);
    carry_out_actions(queue);
}

void redo_disown(struct redo_job *job)
{
    job->request.done = NULL;
}

void redo_on_checked(struct redo_queue *queue)
{
    redo_queue_on_checked(queue);
    carry_out_actions(queue);
}

size_t redo_on_records(struct redo_queue *queue, const struct log_record *records, size_t count)
{
    const struct dispatcher_filter filter = {redo_queue_wants, queue};
    size_t wanted = redo_queue_on_records(queue, records, count), taken = 0;
    if (wanted > 0)
        taken = dispatcher_take(queue->redo->dispatcher, queue->tracker, records, wanted, &filter);
    series_add(metric_series(&redone_metric), (double)taken);
    carry_out_actions(queue);
    return taken < wanted ? taken : count;
}

void redo_on_progress(struct redo_queue *queue, int64_t next_offset)
{
    redo_queue_on_progress(queue, next_offset);
    carry_out_actions(queue);
}

void redo_on_stop(struct redo_queue *queue, const struct log_stop *stop)
{
    redo_queue_on_stop(queue, stop);
    carry_out_actions(queue);
}

bool redo_is_of_other_table(struct redo *redo, const struct offset_tracker *tracker)
{
    return dispatcher_is_of_other_table(redo->dispatcher, tracker->topic, tracker->log.contents);
}

void redo_on_late_gap(struct redo *redo, struct offset_tracker *tracker)
{
    dispatcher_take_gap(redo->dispatcher, tracker, tracker->position);
}

void redo_on_round_done(struct redo *redo)
{
    dispatcher_flush(redo->dispatcher);
}

static void poll_queues(void *context)
{
    struct redo *redo = context;
    bool can_read = true;
    g_autoptr(GList) queues = g_hash_table_get_values(redo->queues); /* a job's `done` may start another */
    for (GList *link = queues; link; link = link->next) {
        struct redo_queue *queue = link->data;
        for (struct redo_job *job; (job = redo_queue_find_finished(queue));) {
            const struct redo_request request = job->request;
            int64_t count =
                queue->source->has_byte_offsets ? job->record_count : MAX(request.until - request.from, 0);
            redo_cancel(job);
            if (request.done)
                request.done(request.context, count);
        }
        if (!redo_queue_find(queue, JOB_UNCHECKED) && !redo_queue_find(queue, JOB_QUEUED))
            continue;
        can_read = can_read && redo->reader->open(redo->reader);
        if (can_read)
            redo_queue_on_tick(queue);
        carry_out_actions(queue);
    }
    if (redo->pending > 0)
        timer_fire_within(redo->poll, can_read ? POLL_MS : 10 * RETRY_MS);
    else
        g_hash_table_remove_all(redo->queues);
}

static void locate_jobs(void *context)
{
    struct redo *redo = context;
    g_autoptr(GPtrArray) jobs = g_ptr_array_new();
    FOR_EACH_VALUE (struct redo_queue, queue, redo->queues) {
        struct redo_job *job = redo_queue_find(queue, JOB_UNLOCATED);
        if (job)
            g_ptr_array_add(jobs, job);
    }
    if (jobs->len > 0)
        redo->reader->locate(redo->reader, jobs);
}

void redo_on_extent(struct redo_job *job, const struct log_extent *extent)
{
    redo_queue_on_offsets(job, extent);
    carry_out_actions(job->queue);
    timer_fire_within(job->queue->redo->poll, 0);
}

void redo_on_look_up_ended(struct redo *redo, bool has_failed)
{
    timer_fire_within(redo->locate, has_failed ? RETRY_MS : 0);
}

struct redo_job *redo_start(struct redo *redo, const struct redo_request *request)
{
    char name[PARTITION_NAME_SIZE];
    struct redo_queue *queue =
        g_hash_table_lookup(redo->queues, partition_name_format(name, request->topic, request->partition));
    if (!queue) {
        queue = g_new(struct redo_queue, 1);
        *queue = (struct redo_queue){.redo = redo,
                                     .topic = g_strdup(request->topic),
                                     .partition = request->partition,
                                     .source = &source_traits[source_kind_of(request->topic)],
                                     .actions = g_array_new(false, false, sizeof(struct redo_action))};
        g_hash_table_insert(redo->queues, g_strdup(name), queue);
    }
    struct redo_job *job = redo_queue_add(queue, request);
    redo->pending++;
    carry_out_actions(queue);
    timer_fire_within(redo->locate, 0);
    timer_fire_within(redo->poll, POLL_MS);
    return job;
}

static void free_queue(void *value)
{
    struct redo_queue *queue = value;
    while (queue->jobs)
        redo_cancel(queue->jobs->data);
    g_array_unref(queue->actions);
    g_free(queue->topic);
    g_free(queue);
}

struct redo *redo_new(struct event_base *base, struct redo_reader *reader, struct dispatcher *dispatcher)
{
    struct redo *redo = reader->redo = g_new(struct redo, 1);
    *redo = (struct redo){.reader = reader,
                          .dispatcher = dispatcher,
                          .queues = string_table_new(free_queue),
                          .poll = timer_new(base, poll_queues, redo),
                          .locate = timer_new(base, locate_jobs, redo)};
    return redo;
}

void redo_free(struct redo *redo)
{
    g_hash_table_destroy(redo->queues);
    redo->reader->free(redo->reader);
    timer_free(redo->poll);
    timer_free(redo->locate);
    g_free(redo);
}

void redo_hold(struct redo *redo, bool held)
{
    redo->reader->is_held = held;
    redo->reader->hold(redo->reader);
}

size_t redo_pending(const struct redo *redo)
{
    return redo->pending;
}

double redo_total_messages(void)
{
    return metric_total(&redone_metric);
}
