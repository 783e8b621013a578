#include "common/kafka/hole_watch.h"
#include "common/kafka/offsets.h"
#include "common/kafka/reader.h"
#include "worker/engine/gap.h"
#include "worker/rules/topics.h"
#include "worker/sources/kafka/kafka_source.h"
#include "worker/sources/kafka/tokens.h"

struct kafka_redo_reader {
    struct redo_reader interface; /* first, so that it stands for the reader */
    struct event_base *base;
    const struct configuration *configuration;
    struct offset_query *offsets;
    struct kafka_reader *reader; /* opened for the first reading */
    struct hole_watch *hole_watch;
    GHashTable *doubts; /* by the tracker of their reading */
};

/* A reading has met holes that compaction may have made. */
struct doubt {
    struct watched_partition watched;
    struct pending_range *range; /* keeps its jobs from finishing */
};

static struct kafka_redo_reader *kafka_of(struct redo_reader *interface)
{
    return (struct kafka_redo_reader *)interface;
}

static void locate(struct redo_reader *interface, const GPtrArray *jobs)
{
    struct offset_query *query = kafka_of(interface)->offsets;
    if (offset_query_is_busy(query))
        return;
    for (unsigned i = 0; i < jobs->len; i++) {
        struct redo_job *job = jobs->pdata[i];
        unsigned since = job->request.since_ms == REDO_NO_TIME ? 0 : KAFKA_ASK_SINCE;
        offset_query_add(query, (struct kafka_offsets){.subject = job,
                                                       .topic = job->queue->topic,
                                                       .partition = job->queue->partition,
                                                       .questions = KAFKA_ASK_OLDEST | KAFKA_ASK_END | since,
                                                       .since_ms = since ? job->request.since_ms : 0});
    }
    offset_query_start(query);
}

static void on_offsets(void *context, const struct kafka_offsets *all, size_t count)
{
    bool has_failed = false;
    for (const struct kafka_offsets *offsets = all; offsets < all + count; offsets++) {
        has_failed |= !offsets->is_answered;
        if (offsets->is_answered)
            redo_on_extent(offsets->subject,
                           &(struct log_extent){offsets->oldest, offsets->end, offsets->since});
    }
    redo_on_look_up_ended(((struct redo_reader *)context)->redo, has_failed);
}

static void forget(struct redo_reader *interface, struct redo_job *job)
{
    offset_query_forget(kafka_of(interface)->offsets, job);
}

static void free_doubt(void *doubt)
{
    g_clear_pointer(&((struct doubt *)doubt)->range, pending_range_release);
    g_free(doubt);
}

static void note_holes(struct kafka_redo_reader *kafka, struct redo_queue *queue,
                       const struct log_record *records, size_t count, int64_t next_offset)
{
    struct offset_tracker *tracker = queue->tracker;
    while (count > 0 && records[count - 1].offset >= queue->until)
        count--;
    next_offset = MIN(next_offset, queue->until);
    if (!tracker || next_offset - tracker->position <= (int64_t)count ||
        g_str_has_prefix(tracker->topic, HEARTBEAT_TOPIC_PREFIX))
        return;
    struct doubt *doubt = g_hash_table_lookup(kafka->doubts, tracker);
    if (!doubt) {
        doubt = g_new(struct doubt, 1);
        *doubt = (struct doubt){{.subject = tracker, .topic = tracker->topic, .number = tracker->partition},
                                offset_tracker_open_range(tracker, tracker->position, 0)};
        g_hash_table_insert(kafka->doubts, tracker, doubt);
    }
    hole_watch_note(kafka->hole_watch, &doubt->watched, tracker->position, records, count, next_offset);
}

static void on_holes_settled(void *context, void *subject, const struct holes *removed)
{
    struct kafka_redo_reader *kafka = context;
    struct offset_tracker *tracker = subject;
    if (removed && !tracker->is_abandoned && !redo_is_of_other_table(kafka->interface.redo, tracker)) {
        gap_report_compacted(tracker->topic, tracker->partition, removed->from, removed->until, removed->size,
                             "which had to be redone");
        redo_on_late_gap(kafka->interface.redo, tracker);
    }
    g_hash_table_remove(kafka->doubts, tracker);
}

static size_t on_messages(void *context, void *queue, const struct log_record *records, size_t count)
{
    note_holes(context, queue, records, count, records[count - 1].offset + 1);
    size_t taken = redo_on_records(queue, records, count);
    redo_on_progress(queue, records[taken - 1].offset + 1);
    return taken;
}

static void on_end(void *context, void *queue, int64_t next_offset)
{
    note_holes(context, queue, NULL, 0, next_offset);
    redo_on_progress(queue, INT64_MAX);
}

static void on_stopped(void *context, void *queue, const struct log_stop *stop)
{
    (void)context;
    redo_on_stop(queue, stop);
}

static void on_round_done(void *context)
{
    redo_on_round_done(((struct redo_reader *)context)->redo);
}

static void on_checked(void *context, void *queue, struct log_position position)
{
    (void)context, (void)position;
    redo_on_checked(queue);
}

static void hold(struct redo_reader *interface)
{
    if (kafka_of(interface)->reader)
        kafka_reader_hold(kafka_of(interface)->reader, interface->is_held);
}

static bool open_reader(struct redo_reader *interface)
{
    static const struct kafka_reader_events events = {on_messages,   on_end,     on_stopped,
                                                      on_round_done, on_checked, NULL};
    struct kafka_redo_reader *kafka = kafka_of(interface);
    if (kafka->reader)
        return true;
    AUTO_ARENA(arena);
    struct error error;
    kafka->reader =
        kafka_reader_new(kafka->configuration->kafka, invalidate_group_id(kafka->configuration, &arena),
                         kafka->base, &events, kafka, &error);
    if (!kafka->reader)
        log_error("invalidate: cannot redo deletes: %s", error.message);
    hold(interface);
    return kafka->reader;
}

static void start(struct redo_reader *interface, struct redo_queue *queue, const struct resume_token *from)
{
    kafka_reader_start(kafka_of(interface)->reader, queue->topic, queue->partition, kafka_position_of(from),
                       queue);
}

static void stop(struct redo_reader *interface, struct redo_queue *queue)
{
    kafka_reader_stop(kafka_of(interface)->reader, queue->topic, queue->partition);
}

static void free_reader(struct redo_reader *interface)
{
    offset_query_free(kafka_of(interface)->offsets);
    kafka_reader_free(kafka_of(interface)->reader);
    hole_watch_free(kafka_of(interface)->hole_watch);
    g_hash_table_destroy(kafka_of(interface)->doubts);
    g_free(interface);
}

struct redo_reader *kafka_redo_reader_new(struct event_base *base, const struct configuration *configuration,
                                          rd_kafka_t *client)
{
    AUTO_ARENA(arena);
    struct kafka_redo_reader *kafka = g_new(struct kafka_redo_reader, 1);
    *kafka = (struct kafka_redo_reader){
        .interface = {locate, forget, open_reader, start, stop, hold, free_reader, .redo = NULL},
        .base = base,
        .configuration = configuration,
        .offsets = offset_query_new(base, client, on_offsets, kafka),
        .hole_watch = hole_watch_new(configuration->kafka, invalidate_group_id(configuration, &arena), base,
                                     on_holes_settled, kafka),
        .doubts = g_hash_table_new_full(NULL, NULL, NULL, free_doubt)};
    return &kafka->interface;
}
