#include "worker/sources/kafka/redo.h"

#include "common/hash_table.h"
#include "common/metrics.h"
#include "common/timer.h"
#include "worker/sources/kafka/gap.h"
#include "worker/sources/kafka/redo_queue.h"

METRIC(redone_metric, METRIC_COUNTER, "invalidate_redone_messages_total",
       "Messages read again, because Redis forgot their deletes or a MySQL replica was late.");

enum { POLL_MS = 20, RETRY_MS = 500 };

struct redo {
    struct event_base *base;
    const struct configuration *configuration;
    struct dispatcher *dispatcher;
    struct offset_query *offsets;
    struct kafka_reader *reader; /* opened for the first reading */
    bool is_held;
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
        kafka_reader_start(redo->reader, queue->topic, queue->partition, action->position, queue);
        break;
    case REDO_STOP_FETCHING:
        kafka_reader_stop(redo->reader, queue->topic, queue->partition);
        break;
    case REDO_REPORT_LOSS:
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
    offset_query_forget(queue->redo->offsets, job);
    redo_queue_remove(job);
    carry_out_actions(queue);
}

void redo_disown(struct redo_job *job)
{
    job->request.done = NULL;
}

static void on_checked(void *context, void *queue, struct log_position position)
{
    (void)context, (void)position;
    redo_queue_on_checked(queue);
    carry_out_actions(queue);
}

static size_t on_messages(void *context, void *cursor, const struct log_record *records, size_t count)
{
    struct redo_queue *queue = cursor;
    const struct dispatcher_filter filter = {redo_queue_wants, queue};
    size_t wanted = redo_queue_on_records(queue, records, count), taken = 0;
    if (wanted > 0)
        taken =
            dispatcher_take(((struct redo *)context)->dispatcher, queue->tracker, records, wanted, &filter);
    series_add(metric_series(&redone_metric), (double)taken);
    taken = taken < wanted ? taken : count;
    redo_queue_on_progress(queue, records[taken - 1].offset + 1);
    carry_out_actions(queue);
    return taken;
}

static void on_end(void *context, void *queue, int64_t next_offset)
{
    (void)context, (void)next_offset;
    redo_queue_on_progress(queue, INT64_MAX);
    carry_out_actions(queue);
}

static void on_stopped(void *context, void *queue, const struct kafka_stop *stop)
{
    (void)context;
    redo_queue_on_stop(queue, stop);
    carry_out_actions(queue);
}

static void on_round_done(void *context)
{
    dispatcher_flush(((struct redo *)context)->dispatcher);
}

static bool open_reader(struct redo *redo)
{
    static const struct kafka_reader_events events = {on_messages, on_end, on_stopped, on_round_done,
                                                      on_checked};
    AUTO_ARENA(arena);
    struct error error;
    redo->reader =
        kafka_reader_new(redo->configuration->kafka, invalidate_group_id(redo->configuration, &arena),
                         redo->base, &events, redo, &error);
    if (redo->reader)
        kafka_reader_hold(redo->reader, redo->is_held);
    else
        log_error("invalidate: cannot redo deletes: %s", error.message);
    return redo->reader;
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
            redo_cancel(job);
            if (request.done)
                request.done(request.context, MAX(request.until - request.from, 0));
        }
        if (!redo_queue_find(queue, JOB_UNCHECKED) && !redo_queue_find(queue, JOB_QUEUED))
            continue;
        can_read = can_read && (redo->reader || open_reader(redo));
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
    if (offset_query_is_busy(redo->offsets))
        return;
    FOR_EACH_VALUE (struct redo_queue, queue, redo->queues) {
        struct redo_job *job = redo_queue_find(queue, JOB_UNLOCATED);
        if (!job)
            continue;
        unsigned since = job->request.since_ms == REDO_NO_TIME ? 0 : KAFKA_ASK_SINCE;
        offset_query_add(redo->offsets,
                         (struct kafka_offsets){.subject = job,
                                                .topic = queue->topic,
                                                .partition = queue->partition,
                                                .questions = KAFKA_ASK_OLDEST | KAFKA_ASK_END | since,
                                                .since_ms = since ? job->request.since_ms : 0});
    }
    offset_query_start(redo->offsets);
}

static void on_offsets(void *context, const struct kafka_offsets *all, size_t count)
{
    struct redo *redo = context;
    bool has_failed = false;
    for (const struct kafka_offsets *offsets = all; offsets < all + count; offsets++) {
        has_failed |= !offsets->is_answered;
        if (!offsets->is_answered)
            continue;
        redo_queue_on_offsets(offsets->subject, offsets);
        carry_out_actions(((struct redo_job *)offsets->subject)->queue);
        timer_fire_within(redo->poll, 0);
    }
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

struct redo *redo_new(struct event_base *base, const struct configuration *configuration, rd_kafka_t *client,
                      struct dispatcher *dispatcher)
{
    struct redo *redo = g_new(struct redo, 1);
    *redo = (struct redo){.base = base,
                          .configuration = configuration,
                          .dispatcher = dispatcher,
                          .offsets = offset_query_new(base, client, on_offsets, redo),
                          .queues = string_table_new(free_queue),
                          .poll = timer_new(base, poll_queues, redo),
                          .locate = timer_new(base, locate_jobs, redo)};
    return redo;
}

void redo_free(struct redo *redo)
{
    g_hash_table_destroy(redo->queues);
    offset_query_free(redo->offsets);
    kafka_reader_free(redo->reader);
    timer_free(redo->poll);
    timer_free(redo->locate);
    g_free(redo);
}

void redo_hold(struct redo *redo, bool held)
{
    redo->is_held = held;
    if (redo->reader)
        kafka_reader_hold(redo->reader, held);
}

size_t redo_pending(const struct redo *redo)
{
    return redo->pending;
}

double redo_total_messages(void)
{
    return metric_total(&redone_metric);
}
