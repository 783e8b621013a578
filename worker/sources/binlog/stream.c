#include "worker/sources/binlog/stream.h"

#include "common/background.h"
#include "common/clock.h"
#include "common/monitor.h"
#include "common/timer.h"

enum {
    MOST_BATCH_BYTES = 1024 * 1024,
    BACKLOG_BATCH_BYTES = 256 * 1024, /* in a backlog, less isn't worth waking the loop for */
    POLL_MS = 50,
    PREFETCH_DISTANCE = 1024,
    CACHE_LINE = 64,
};

struct record_batch {
    GArray *records;
    struct arena arena;
    size_t bytes;
    struct text last_key; /* records of one table share a copy */
    bool has_progress, has_start, has_failure;
    struct binlog_progress progress, start;
};

struct binlog_stream {
    struct binlog_reading reading;
    struct binlog_server server;
    struct binlog_stop stop;

    struct monitor monitor; /* guards these five */
    struct record_batch filling;
    struct error failure;
    struct timer *wake; /* NULL once the stream is dropped */
    bool is_awaited;    /* the loop will look at once */
    bool is_polled;     /* or else within POLL_MS */

    bool has_started; /* the thread's own */

    /* The loop's own. */
    struct binlog_stream_events events;
    struct background_job *job; /* NULL once it has ended */
    struct record_batch taken;
    size_t delivered;
    bool is_held;
};

static void wake_loop(struct binlog_stream *stream, bool is_urgent)
{
    if (!stream->wake || stream->is_awaited || (stream->is_polled && !is_urgent))
        return;
    stream->is_awaited = true;
    timer_trigger(stream->wake);
}

static bool add_record(void *context, const struct scanned_record *scanned)
{
    struct binlog_stream *stream = context;
    struct record_batch *batch = &stream->filling;
    MONITOR_HOLD(&stream->monitor);
    while (stream->wake && batch->bytes >= MOST_BATCH_BYTES) {
        wake_loop(stream, true);
        monitor_wait(&stream->monitor, clock_monotonic_ms() + 1000);
    }
    if (!batch->last_key.data || !text_equal(batch->last_key, scanned->key)) {
        batch->last_key = arena_copy(&batch->arena, scanned->key);
        batch->bytes += scanned->key.size;
    }
    const struct text *parts = scanned->value;
    size_t size = parts[0].size + parts[1].size + parts[2].size;
    char *value = arena_allocate(&batch->arena, size);
    /* The loop has just read this memory, and giving up the lock waits until the writes have won it back. */
    for (size_t at = 0; at < MIN(size, PREFETCH_DISTANCE); at += CACHE_LINE)
        __builtin_prefetch(value + PREFETCH_DISTANCE + at, 1);
    memcpy(mempcpy(mempcpy(value, parts[0].data, parts[0].size), parts[1].data, parts[1].size), parts[2].data,
           parts[2].size);
    const struct log_record record = {scanned->offset, scanned->time_ms - stream->server.clock_lead_ms,
                                      batch->last_key, .value = {value, size}};
    g_array_append_val(batch->records, record);
    __builtin_prefetch(batch->records->data + batch->records->len * sizeof record + PREFETCH_DISTANCE, 1);
    batch->bytes += sizeof record + size;
    return stream->wake;
}

static void note_progress(void *context, const struct binlog_progress *progress)
{
    struct binlog_stream *stream = context;
    struct record_batch *batch = &stream->filling;
    MONITOR_HOLD(&stream->monitor);
    if (!stream->has_started) {
        stream->has_started = batch->has_start = true;
        batch->start = *progress;
    }
    batch->progress = *progress;
    batch->has_progress = true;
    batch->has_failure = false;
    wake_loop(stream, batch->bytes > (progress->read_offset < progress->end ? BACKLOG_BATCH_BYTES : 0));
}

static bool pause_after_failure(void *context, const struct error *error, int64_t wait_ms)
{
    struct binlog_stream *stream = context;
    int64_t until_ms = clock_monotonic_ms() + wait_ms;
    MONITOR_HOLD(&stream->monitor);
    stream->failure = *error;
    stream->filling.has_failure = true;
    wake_loop(stream, true);
    while (stream->wake && clock_monotonic_ms() < until_ms)
        monitor_wait(&stream->monitor, until_ms);
    return stream->wake;
}

static void run(void *context)
{
    struct binlog_stream *stream = context;
    binlog_reader_run(&stream->server, &stream->reading,
                      &(struct binlog_reader_events){add_record, note_progress, pause_after_failure, stream},
                      &stream->stop);
}

/* Returns false if there was nothing. */
static bool take_batch(struct binlog_stream *stream, struct error *failure)
{
    struct record_batch emptied = {g_array_set_size(stream->taken.records, 0), .arena = stream->taken.arena};
    (emptied.arena.reserved > 2 * MOST_BATCH_BYTES ? arena_free : arena_reset)(&emptied.arena);
    stream->delivered = 0;
    MONITOR_HOLD(&stream->monitor);
    const struct record_batch *batch = &stream->taken;
    stream->taken = stream->filling;
    stream->filling = emptied;
    if (batch->has_failure)
        *failure = stream->failure;
    if (batch->bytes >= MOST_BATCH_BYTES)
        monitor_notify(&stream->monitor);
    stream->is_awaited = false;
    return stream->is_polled = batch->records->len > 0 || batch->has_progress || batch->has_failure;
}

static void deliver_batch(struct binlog_stream *stream, const struct error *failure)
{
    const struct binlog_stream_events *events = &stream->events;
    struct record_batch *batch = &stream->taken;
    if (batch->has_start)
        events->started(events->context, &batch->start);
    batch->has_start = false;
    if (stream->wake && stream->delivered < batch->records->len)
        stream->delivered += events->records(
            events->context, &g_array_index(batch->records, struct log_record, stream->delivered),
            batch->records->len - stream->delivered);
    bool is_whole = stream->delivered == batch->records->len;
    if (stream->wake && (batch->records->len > 0 || batch->has_progress))
        events->round_done(events->context, is_whole && batch->has_progress ? &batch->progress : NULL);
    if (stream->wake && failure && events->failed)
        events->failed(events->context, failure);
    if (stream->wake)
        timer_fire_within(stream->wake,
                          is_whole && stream->job && !stream->is_held && !failure ? POLL_MS : 0);
}

static void clear_stream(void *context)
{
    struct binlog_stream *stream = context;
    binlog_server_clear(&stream->server);
    configuration_release(stream->reading.configuration);
    monitor_destroy(&stream->monitor);
    g_array_unref(stream->filling.records);
    g_array_unref(stream->taken.records);
    arena_free(&stream->filling.arena);
    arena_free(&stream->taken.arena);
}

static void release(void *stream)
{
    g_atomic_rc_box_release_full(stream, clear_stream);
}

static void deliver(void *context)
{
    struct binlog_stream *stream = context;
    if (stream->is_held)
        return;
    struct error failure;
    g_atomic_rc_box_acquire(stream); /* an event may drop it */
    if (stream->delivered < stream->taken.records->len) {
        deliver_batch(stream, NULL);
        /* The thread may have asked for a turn meanwhile. */
        if (stream->wake)
            timer_fire_within(stream->wake, 0);
    } else if (take_batch(stream, &failure)) {
        deliver_batch(stream, stream->taken.has_failure ? &failure : NULL);
    } else if (!stream->job) {
        stream->events.stopped(stream->events.context, &stream->stop);
    }
    release(stream);
}

static void on_thread_ended(void *context)
{
    struct binlog_stream *stream = context;
    stream->job = NULL;
    timer_fire_within(stream->wake, 0);
}

struct binlog_stream *binlog_stream_new(struct event_base *base, const struct binlog_reading *reading,
                                        const struct binlog_stream_events *events)
{
    struct binlog_stream *stream = g_atomic_rc_box_new0(struct binlog_stream);
    stream->reading = *reading;
    stream->events = *events;
    binlog_server_init(&stream->server, configuration_hold(reading->configuration),
                       reading->server == 0 && reading->until == REDO_NO_OFFSET);
    monitor_init(&stream->monitor);
    stream->filling.records = g_array_new(false, false, sizeof(struct log_record));
    stream->taken.records = g_array_new(false, false, sizeof(struct log_record));
    stream->wake = timer_new(base, deliver, stream);
    stream->job = background_start(base, run, on_thread_ended, stream);
    return stream;
}

static void interrupt(struct binlog_stream *stream)
{
    monitor_enter(&stream->monitor);
    struct timer *wake = g_steal_pointer(&stream->wake);
    monitor_notify(&stream->monitor);
    monitor_leave(&stream->monitor);
    timer_free(wake);
    binlog_server_interrupt(&stream->server);
}

void binlog_stream_drop(struct binlog_stream *stream)
{
    if (!stream)
        return;
    interrupt(stream);
    if (stream->job)
        background_detach(stream->job, release);
    else
        release(stream);
}

void binlog_stream_join(struct binlog_stream *stream)
{
    if (!stream)
        return;
    interrupt(stream);
    background_join(stream->job);
    release(stream);
}

void binlog_stream_hold(struct binlog_stream *stream, bool is_held)
{
    if (stream && stream->is_held && !is_held)
        timer_fire_within(stream->wake, 0);
    if (stream)
        stream->is_held = is_held;
}
