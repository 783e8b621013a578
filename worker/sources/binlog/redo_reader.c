#include "common/background.h"
#include "worker/sources/binlog/binlog_source.h"
#include "worker/sources/binlog/stream.h"

/* One look-up, which has a thread of its own. */
struct extent_query {
    struct binlog_redo_reader *reader;
    const struct configuration *configuration;
    struct binlog_server server;
    struct redo_job *job; /* NULL once it is forgotten */
    int64_t since_ms;
    bool is_answered;
    struct log_extent extent;
    struct error error;
};

/* The reading of one queue. A reader has several only while an earlier assignment's jobs are finishing. */
struct stretch {
    struct binlog_redo_reader *reader;
    struct redo_queue *queue;
    struct binlog_stream *stream;
    int64_t from;
    bool is_check;
};

struct binlog_redo_reader {
    struct redo_reader interface; /* first, so that it stands for the reader */
    struct event_base *base;
    const struct configuration *configuration;
    struct extent_query *query;
    struct background_job *job;
    GList *stretches;
    bool has_moved; /* since it was last asked */
    bool is_failing;
    struct error failure;
};

static struct binlog_redo_reader *binlog_of(struct redo_reader *interface)
{
    return (struct binlog_redo_reader *)interface;
}

static void look_up(void *context)
{
    struct extent_query *query = context;
    struct binlog_server *server = &query->server;
    if (!binlog_server_open(server, &query->error) || !binlog_server_list_files(server, &query->error))
        return;
    query->extent = (struct log_extent){server->files[0].start, server->files[server->file_count - 1].end, 0};
    query->is_answered = query->since_ms == REDO_NO_TIME ||
                         binlog_server_find_time(server, query->since_ms + server->clock_lead_ms,
                                                 &query->extent.since, &query->error);
}

static void free_query(struct extent_query *query)
{
    binlog_server_clear(&query->server);
    configuration_release(query->configuration);
    g_free(query);
}

static void on_looked_up(void *context)
{
    struct extent_query *query = context;
    struct binlog_redo_reader *reader = query->reader;
    reader->query = NULL;
    reader->job = NULL;
    reader->is_failing = !query->is_answered;
    reader->failure = query->error;
    if (query->job && query->is_answered)
        redo_on_extent(query->job, &query->extent);
    redo_on_look_up_ended(reader->interface.redo, !query->is_answered);
    free_query(query);
}

static void locate(struct redo_reader *interface, const GPtrArray *jobs)
{
    struct binlog_redo_reader *reader = binlog_of(interface);
    if (reader->query)
        return;
    struct redo_job *job = jobs->pdata[0];
    reader->query = g_new(struct extent_query, 1);
    *reader->query = (struct extent_query){reader, configuration_hold(reader->configuration), .job = job,
                                           .since_ms = job->request.since_ms};
    binlog_server_init(&reader->query->server, reader->configuration, false);
    reader->job = background_start(reader->base, look_up, on_looked_up, reader->query);
}

static void forget(struct redo_reader *interface, struct redo_job *job)
{
    struct extent_query *query = binlog_of(interface)->query;
    if (query && query->job == job)
        query->job = NULL;
}

static bool open_reader(struct redo_reader *interface)
{
    (void)interface;
    return true;
}

static void on_started(void *context, const struct binlog_progress *start)
{
    (void)start;
    struct stretch *stretch = context;
    stretch->reader->is_failing = false;
    if (stretch->is_check)
        redo_on_checked(stretch->queue);
}

static size_t on_records(void *context, const struct log_record *records, size_t count)
{
    return redo_on_records(((struct stretch *)context)->queue, records, count);
}

static void on_round_done(void *context, const struct binlog_progress *progress)
{
    const struct stretch *stretch = context;
    struct binlog_redo_reader *reader = stretch->reader;
    reader->is_failing &= !progress;
    reader->has_moved |= progress != NULL;
    if (progress && !stretch->is_check && progress->end < stretch->queue->until)
        redo_on_stop(stretch->queue,
                     &(struct log_stop){LOG_STOP_UNREADABLE, stretch->from, stretch->queue->until,
                                        "it has become shorter, as after a failover or a restore", false});
    redo_on_round_done(reader->interface.redo);
}

static void on_failed(void *context, const struct error *error)
{
    struct binlog_redo_reader *reader = ((struct stretch *)context)->reader;
    reader->is_failing = true;
    reader->failure = *error;
}

/* A sweep stands in for all the rest of a stretch that can't be read. */
static void on_stopped(void *context, const struct binlog_stop *stop)
{
    const struct stretch *stretch = context;
    struct log_stop lost = {LOG_STOP_UNREADABLE, stretch->from, stretch->queue->until, stop->reason.message,
                            false};
    if (stretch->is_check)
        lost.cause = stop->cause == BINLOG_IS_PURGED ? LOG_STOP_REMOVED : LOG_STOP_REWRITTEN;
    if (stop->cause == BINLOG_REACHED_UNTIL)
        redo_on_progress(stretch->queue, INT64_MAX);
    else
        redo_on_stop(stretch->queue, &lost);
}

static void stop(struct redo_reader *interface, struct redo_queue *queue)
{
    struct binlog_redo_reader *reader = binlog_of(interface);
    for (GList *link = reader->stretches; link; link = link->next) {
        struct stretch *stretch = link->data;
        if (stretch->queue == queue) {
            reader->stretches = g_list_delete_link(reader->stretches, link);
            binlog_stream_drop(stretch->stream);
            g_free(stretch);
            return;
        }
    }
}

static void start(struct redo_reader *interface, struct redo_queue *queue, const struct resume_token *from)
{
    struct binlog_redo_reader *reader = binlog_of(interface);
    stop(interface, queue);
    struct stretch *stretch = g_new(struct stretch, 1);
    *stretch = (struct stretch){reader, queue, .from = from->offset, .is_check = *from->proof};
    stretch->stream = binlog_stream_new(
        reader->base,
        &(struct binlog_reading){reader->configuration, BINLOG_START_AT_TOKEN, .from = *from,
                                 .until = stretch->is_check ? from->offset : queue->until},
        &(struct binlog_stream_events){on_started, on_records, on_round_done, on_failed, on_stopped,
                                       stretch});
    binlog_stream_hold(stretch->stream, interface->is_held);
    reader->stretches = g_list_prepend(reader->stretches, stretch);
}

static void hold(struct redo_reader *interface)
{
    for (GList *link = binlog_of(interface)->stretches; link; link = link->next)
        binlog_stream_hold(((struct stretch *)link->data)->stream, interface->is_held);
}

static void free_reader(struct redo_reader *interface)
{
    struct binlog_redo_reader *reader = binlog_of(interface);
    if (reader->query) {
        binlog_server_interrupt(&reader->query->server);
        background_join(reader->job);
        free_query(reader->query);
    }
    configuration_release(reader->configuration);
    g_free(reader);
}

struct redo_reader *binlog_redo_reader_new(struct event_base *base, const struct configuration *configuration)
{
    struct binlog_redo_reader *reader = g_new(struct binlog_redo_reader, 1);
    *reader = (struct binlog_redo_reader){
        {locate, forget, open_reader, start, stop, hold, free_reader, .redo = NULL},
        base,
        .configuration = configuration_hold(configuration)};
    return &reader->interface;
}

void binlog_redo_reader_reload(struct redo_reader *reader, const struct configuration *configuration)
{
    configuration_release(binlog_of(reader)->configuration);
    binlog_of(reader)->configuration = configuration_hold(configuration);
}

bool binlog_redo_reader_is_failing(const struct redo_reader *interface, struct error *cause)
{
    const struct binlog_redo_reader *reader = (const struct binlog_redo_reader *)interface;
    bool is_failing = reader->is_failing && redo_pending(interface->redo) > 0;
    if (is_failing)
        *cause = reader->failure;
    return is_failing;
}

bool binlog_redo_reader_take_progress(struct redo_reader *interface)
{
    struct binlog_redo_reader *reader = binlog_of(interface);
    bool has_moved = reader->has_moved || (reader->query && !reader->is_failing);
    reader->has_moved = false;
    return has_moved;
}
