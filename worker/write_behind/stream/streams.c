/* Reads write_behind.streams, each on a thread of its own, so that one dead node delays no other stream. */
#include <stdatomic.h>

#include "common/clock.h"
#include "common/thread.h"
#include "worker/write_behind/reader.h"
#include "worker/write_behind/stream/stream.h"

struct stream_thread {
    struct streams *streams;
    struct stream stream;
    struct thread thread;
    atomic_bool is_ready;
};

struct streams {
    char *owner;
    struct stream_thread *threads;
    size_t count;

    struct monitor monitor; /* guards the rest */
    bool is_finishing, is_stopping;
    size_t finished_count;
};

/* Returns whether to go on reading. */
static bool pause_reading(struct streams *streams, int64_t wait_ms)
{
    monitor_enter(&streams->monitor);
    if (!streams->is_finishing && wait_ms > 0)
        monitor_wait(&streams->monitor, clock_monotonic_ms() + wait_ms);
    bool goes_on = !streams->is_finishing;
    monitor_leave(&streams->monitor);
    return goes_on;
}

static void *run(void *object)
{
    struct stream_thread *thread = object;
    struct streams *streams = thread->streams;
    for (int64_t wait_ms = 0; pause_reading(streams, wait_ms);) {
        wait_ms = stream_step(&thread->stream);
        thread->is_ready = thread->stream.is_placed;
    }
    monitor_enter(&streams->monitor);
    streams->finished_count++;
    monitor_notify(&streams->monitor);
    while (!streams->is_stopping)
        monitor_wait(&streams->monitor, clock_monotonic_ms() + 1000);
    monitor_leave(&streams->monitor);
    stream_clear(&thread->stream);
    return NULL;
}

static void *start(const struct configuration *configuration, struct ledger *ledger, struct error *error)
{
    (void)error;
    struct string_list keys = ledger->settings->streams;
    /* The same after a restart, which therefore needn't wait for its own lease to run out. */
    g_autofree char *directory = g_canonicalize_filename(ledger->wal_path, NULL);
    struct streams *streams = g_new(struct streams, 1);
    *streams = (struct streams){.owner = g_strdup_printf("%s:%s", g_get_host_name(), directory),
                                .threads = g_new0(struct stream_thread, keys.count),
                                .count = keys.count};
    monitor_init(&streams->monitor);
    for (size_t i = 0; i < keys.count; i++) {
        struct stream_thread *thread = &streams->threads[i];
        thread->streams = streams;
        stream_init(&thread->stream, ledger, configuration->redis, keys.items[i], streams->owner);
        thread_start(&thread->thread, "write-stream", run, thread);
    }
    return streams;
}

static bool is_ready(void *reader)
{
    const struct streams *streams = reader;
    for (size_t i = 0; i < streams->count; i++) {
        if (!streams->threads[i].is_ready)
            return false;
    }
    return true;
}

static void finish_reading(void *reader, int64_t deadline_ms)
{
    struct streams *streams = reader;
    monitor_enter(&streams->monitor);
    streams->is_finishing = true;
    monitor_notify(&streams->monitor);
    while (streams->finished_count < streams->count && clock_monotonic_ms() < deadline_ms)
        monitor_wait(&streams->monitor, deadline_ms);
    monitor_leave(&streams->monitor);
}

static void stop(void *reader, int64_t deadline_ms)
{
    (void)deadline_ms;
    struct streams *streams = reader;
    monitor_enter(&streams->monitor);
    streams->is_stopping = true;
    monitor_notify(&streams->monitor);
    monitor_leave(&streams->monitor);
    for (size_t i = 0; i < streams->count; i++)
        thread_join(&streams->threads[i].thread);
    monitor_destroy(&streams->monitor);
    g_free(streams->threads);
    g_free(streams->owner);
    g_free(streams);
}

static bool is_configured(const struct write_behind_settings *settings)
{
    return settings->streams.count > 0;
}

const struct reader_kind streams_reader = {is_configured, start, is_ready, finish_reading, stop};
