/* Reads write_behind.streams. A few have a thread and a connection each, so that one dead node delays no
 * other stream. More than that share them, in the order of their slots, which keeps those of one node
 * together. */
#include <stdatomic.h>

#include "common/clock.h"
#include "common/redis/slot.h"
#include "common/thread.h"
#include "worker/write_behind/reader.h"
#include "worker/write_behind/stream/stream.h"

enum { MOST_THREADS = 16 };

struct turn {
    struct stream stream;
    int64_t due_ms;
};

struct stream_thread {
    struct streams *streams;
    struct redis_client *client;
    struct turn *turns;
    size_t turn_count;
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
static bool pause_reading(struct streams *streams, int64_t until_ms)
{
    MONITOR_HOLD(&streams->monitor);
    if (!streams->is_finishing && until_ms > clock_monotonic_ms())
        monitor_wait(&streams->monitor, until_ms);
    return !streams->is_finishing;
}

static struct turn *next_turn(const struct stream_thread *thread)
{
    struct turn *next = thread->turns;
    for (size_t i = 1; i < thread->turn_count; i++)
        next = thread->turns[i].due_ms < next->due_ms ? &thread->turns[i] : next;
    return next;
}

static void take_turn(struct stream_thread *thread, struct turn *turn)
{
    int64_t started_ms = clock_monotonic_ms();
    int64_t wait_ms = stream_step(&turn->stream);
    int64_t now_ms = clock_monotonic_ms();
    turn->due_ms = now_ms + wait_ms;
    bool is_placed = true, has_other_node = false;
    for (const struct turn *other = thread->turns; other < thread->turns + thread->turn_count; other++) {
        is_placed &= other->stream.is_placed;
        has_other_node |= other->stream.node && g_strcmp0(other->stream.node, turn->stream.node) != 0;
    }
    thread->is_ready = is_placed;
    /* The streams of a node that doesn't answer leave the others at least half the time. */
    for (size_t i = 0; has_other_node && !turn->stream.is_reachable && i < thread->turn_count; i++) {
        struct turn *other = &thread->turns[i];
        if (g_strcmp0(other->stream.node, turn->stream.node) == 0)
            other->due_ms = MAX(other->due_ms, now_ms) + (now_ms - started_ms);
    }
}

static void *run(void *object)
{
    struct stream_thread *thread = object;
    struct streams *streams = thread->streams;
    for (struct turn *turn = thread->turns; pause_reading(streams, turn->due_ms); turn = next_turn(thread))
        take_turn(thread, turn);
    monitor_enter(&streams->monitor);
    streams->finished_count++;
    monitor_notify(&streams->monitor);
    while (!streams->is_stopping)
        monitor_wait(&streams->monitor, clock_monotonic_ms() + 1000);
    monitor_leave(&streams->monitor);
    bool answers = true;
    for (size_t i = 0; i < thread->turn_count; i++) {
        answers = answers && stream_release(&thread->turns[i].stream);
        stream_clear(&thread->turns[i].stream);
    }
    redis_client_free(thread->client);
    g_free(thread->turns);
    return NULL;
}

static int compare_slots(const void *left, const void *right)
{
    return redis_slot_of(text_from(*(const char *const *)left)) -
           redis_slot_of(text_from(*(const char *const *)right));
}

static void *start(const struct configuration *configuration, struct write_state *shared, struct error *error)
{
    (void)error;
    size_t key_count = shared->settings->streams.count;
    g_autofree const char **keys = g_memdup2(shared->settings->streams.items, key_count * sizeof *keys);
    qsort(keys, key_count, sizeof *keys, compare_slots);
    /* The same after a restart, which therefore needn't wait for its own lease to run out. */
    g_autofree char *directory = g_canonicalize_filename(shared->wal_path, NULL);
    size_t count = MIN(key_count, MOST_THREADS);
    struct streams *streams = g_new(struct streams, 1);
    *streams = (struct streams){.owner = g_strdup_printf("%s:%s", g_get_host_name(), directory),
                                .threads = g_new0(struct stream_thread, count),
                                .count = count};
    monitor_init(&streams->monitor);
    for (size_t i = 0; i < count; i++) {
        struct stream_thread *thread = &streams->threads[i];
        size_t first = i * key_count / count;
        thread->streams = streams;
        thread->client = redis_client_new(configuration->redis);
        thread->turn_count = (i + 1) * key_count / count - first;
        thread->turns = g_new0(struct turn, thread->turn_count);
        for (size_t j = 0; j < thread->turn_count; j++) {
            struct stream *stream = &thread->turns[j].stream;
            stream_init(stream, shared, configuration->redis, thread->client, keys[first + j],
                        streams->owner);
            stream->shares_thread = thread->turn_count > 1;
        }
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
    MONITOR_HOLD(&streams->monitor);
    streams->is_finishing = true;
    monitor_notify(&streams->monitor);
    while (streams->finished_count < streams->count && clock_monotonic_ms() < deadline_ms)
        monitor_wait(&streams->monitor, deadline_ms);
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

const struct reader_kind streams_reader = {start, is_ready, is_ready, finish_reading, stop};
