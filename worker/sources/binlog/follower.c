#include "worker/sources/binlog/binlog_source.h"
#include "worker/sources/binlog/stream.h"

struct binlog_follower {
    struct source_follower interface; /* first, so that it stands for the follower */
    struct event_base *base;
    struct binlog_reading reading;
    struct follower_events events;
    struct binlog_server server; /* for the ends */
    struct binlog_stream *stream;
    struct resume_token token;
    struct binlog_progress progress; /* its read_offset is -1 until the start is checked */
    int64_t end;
};

static void note_gap(struct binlog_follower *follower, const char *reason)
{
    if (!follower->interface.has_gap)
        error_write(&follower->interface.gap, "the binlog: %s", reason);
    follower->interface.has_gap = true;
}

static void on_started(void *context, const struct binlog_progress *start)
{
    ((struct binlog_follower *)context)->token = binlog_token_of(&start->place);
}

static size_t on_records(void *context, const struct log_record *records, size_t count)
{
    struct binlog_follower *follower = context;
    struct error error;
    for (size_t i = 0; i < count && !follower->interface.has_gap; i++) {
        if (!follower->events.record(follower->events.context, BINLOG_TOPIC, &records[i], &error))
            note_gap(follower, error.message);
    }
    return count;
}

static void on_round_done(void *context, const struct binlog_progress *progress)
{
    struct binlog_follower *follower = context;
    if (progress && !follower->interface.has_gap) {
        follower->progress = *progress;
        follower->token = binlog_token_of(&progress->place);
    }
    follower->events.round_done(follower->events.context);
}

static void on_stopped(void *context, const struct binlog_stop *stop)
{
    note_gap(context, stop->reason.message);
    on_round_done(context, NULL);
}

/* It is the first to notice another primary, which the stream then refuses. */
static bool find_ends(struct source_follower *interface, struct error *error)
{
    struct binlog_follower *follower = (struct binlog_follower *)interface;
    struct binlog_end end;
    if (!binlog_server_open(&follower->server, error) ||
        !binlog_server_find_end(&follower->server, &end, error))
        return false;
    if (follower->stream && (binlog_server_identity(&follower->server) != follower->reading.server ||
                             end.offset < follower->token.offset))
        note_gap(follower, "it now comes from another server, or was rolled back");
    follower->end = end.offset;
    return true;
}

static bool start(struct source_follower *interface, const char *tokens, struct error *error)
{
    struct binlog_follower *follower = (struct binlog_follower *)interface;
    if (!find_ends(interface, error))
        return false;
    follower->token = (struct resume_token){.offset = follower->end};
    if (tokens &&
        !(g_str_has_prefix(tokens, BINLOG_TOPIC " ") &&
          resume_token_parse(tokens + strlen(BINLOG_TOPIC " "), &follower->token) && *follower->token.proof))
        note_gap(follower, "the filter has no stored position in it");
    follower->reading.from = follower->token;
    follower->reading.server = binlog_server_identity(&follower->server);
    follower->progress.read_offset = -1;
    follower->stream = binlog_stream_new(
        follower->base, &follower->reading,
        &(struct binlog_stream_events){on_started, on_records, on_round_done, NULL, on_stopped, follower});
    return true;
}

static void stop(struct source_follower *interface)
{
    g_clear_pointer(&((struct binlog_follower *)interface)->stream, binlog_stream_drop);
    interface->has_gap = false;
}

static void save(const struct source_follower *follower, GString *tokens)
{
    g_string_append_printf(tokens, BINLOG_TOPIC " %s ",
                           resume_token_format(&((const struct binlog_follower *)follower)->token).text);
}

static bool has_reached_ends(const struct source_follower *interface)
{
    const struct binlog_follower *follower = (const struct binlog_follower *)interface;
    return !interface->has_gap && follower->progress.read_offset >= follower->end &&
           !follower->progress.place.is_unsure;
}

static void free_follower(struct source_follower *interface)
{
    struct binlog_follower *follower = (struct binlog_follower *)interface;
    binlog_stream_join(follower->stream);
    binlog_server_clear(&follower->server);
    g_free(follower);
}

struct source_follower *binlog_follower_new(const struct configuration *configuration, const char *database,
                                            const char *table, struct event_base *base,
                                            const struct follower_events *events)
{
    struct binlog_follower *follower = g_new(struct binlog_follower, 1);
    *follower = (struct binlog_follower){
        {start, stop, save, find_ends, has_reached_ends, free_follower, .has_gap = false},
        base,
        {configuration, BINLOG_START_AT_TOKEN, .until = REDO_NO_OFFSET, .database = database, .table = table},
        .events = *events};
    binlog_server_init(&follower->server, configuration, true);
    return &follower->interface;
}
