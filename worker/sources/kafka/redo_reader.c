#include "common/kafka/offsets.h"
#include "common/kafka/reader.h"
#include "worker/sources/kafka/kafka_source.h"
#include "worker/sources/kafka/tokens.h"

struct kafka_redo_reader {
    struct redo_reader interface; /* first, so that it stands for the reader */
    struct event_base *base;
    const struct configuration *configuration;
    struct offset_query *offsets;
    struct kafka_reader *reader; /* opened for the first reading */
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

static size_t on_messages(void *context, void *queue, const struct log_record *records, size_t count)
{
    (void)context;
    size_t taken = redo_on_records(queue, records, count);
    redo_on_progress(queue, records[taken - 1].offset + 1);
    return taken;
}

static void on_end(void *context, void *queue, int64_t next_offset)
{
    (void)context, (void)next_offset;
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
    g_free(interface);
}

struct redo_reader *kafka_redo_reader_new(struct event_base *base, const struct configuration *configuration,
                                          rd_kafka_t *client)
{
    struct kafka_redo_reader *kafka = g_new(struct kafka_redo_reader, 1);
    *kafka = (struct kafka_redo_reader){
        .interface = {locate, forget, open_reader, start, stop, hold, free_reader, .redo = NULL},
        .base = base,
        .configuration = configuration,
        .offsets = offset_query_new(base, client, on_offsets, kafka)};
    return &kafka->interface;
}
