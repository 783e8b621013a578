/* Times the library's hits beside plain hiredis GETs or MGETs of the same keys, and prints one line of JSON.
 * usage: fetch PORT [THREADS [READS_PER_THREAD [VALUE_BYTES [KEYS_PER_READ]]]], for a Redis of its own on
 * 127.0.0.1. */
#include <cJSON.h>
#include <glib.h>
#include <hiredis.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "client/cachewarden.h"

/* The methods take turns, so that a change in the machine's load falls on all alike. */
enum { KEYS = 1000, ROUNDS = 10, READY_WITHIN_US = 30 * G_USEC_PER_SEC };
enum method { PLAIN_GET, FETCH, FETCH_LOCAL, METHODS };
static const char *const method_names[] = {"get", "fetch", "fetch_local"};

static struct {
    int port, threads, reads_per_round, keys_per_read;
    size_t value_size;
    char *value;
    char keys[KEYS][32];
    struct cachewarden_entry entries[KEYS];
    struct cachewarden *caches[METHODS];
} bench;

struct reader {
    redisContext *connection;
    enum method method;
    int64_t *latencies_ns; /* room for one round */
    GThread *thread;
};

static G_GNUC_NORETURN void die(const char *reason)
{
    fprintf(stderr, "fetch: %s\n", reason);
    exit(1);
}

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static enum cachewarden_status load(void *context, struct cachewarden_value *value)
{
    (void)context;
    cachewarden_value_set(value, bench.value, bench.value_size);
    return CACHEWARDEN_OK;
}

static enum cachewarden_status load_many(void *context, const size_t *wanted, size_t count,
                                         struct cachewarden_value *values)
{
    (void)wanted;
    for (size_t i = 0; i < count; i++)
        load(context, &values[i]);
    return CACHEWARDEN_OK;
}

static bool fetch_hits(enum method method, int first)
{
    struct cachewarden *cache = bench.caches[method];
    struct cachewarden_value values[KEYS];
    size_t count = (size_t)bench.keys_per_read;
    enum cachewarden_status status =
        count == 1 ? cachewarden_fetch(cache, &bench.entries[first], load, NULL, values)
                   : cachewarden_fetch_many(cache, &bench.entries[first], count, load_many, NULL, values);
    bool are_hits = true;
    for (size_t i = 0; i < count; i++) {
        if (status != CACHEWARDEN_OK || values[i].source == CACHEWARDEN_FROM_BYPASS)
            die(cachewarden_error());
        if (values[i].size != bench.value_size)
            die("a fetch gave the wrong value");
        are_hits &= values[i].source == (method == FETCH ? CACHEWARDEN_FROM_REDIS : CACHEWARDEN_FROM_LOCAL);
        cachewarden_value_free(&values[i]);
    }
    return are_hits;
}

static bool plain_hits(redisContext *connection, int first)
{
    int count = bench.keys_per_read;
    const char *words[1 + KEYS];
    words[0] = count == 1 ? "GET" : "MGET";
    for (int i = 0; i < count; i++)
        words[1 + i] = bench.keys[first + i];
    redisReply *reply = redisCommandArgv(connection, 1 + count, words, NULL);
    bool are_hits = reply && (count == 1 || reply->elements == (size_t)count);
    for (int i = 0; are_hits && i < count; i++) {
        const redisReply *value = count == 1 ? reply : reply->element[i];
        are_hits = value->type == REDIS_REPLY_STRING && value->len == bench.value_size;
    }
    freeReplyObject(reply);
    return are_hits;
}

static bool hits(const struct reader *reader, int read)
{
    int first = read % (KEYS / bench.keys_per_read) * bench.keys_per_read;
    return reader->method == PLAIN_GET ? plain_hits(reader->connection, first)
                                       : fetch_hits(reader->method, first);
}

static void *read_one_round(void *context)
{
    struct reader *reader = context;
    int64_t before_ns = now_ns();
    for (int i = 0; i < bench.reads_per_round; i++) {
        if (!hits(reader, i))
            die("a read that should have hit missed");
        int64_t after_ns = now_ns();
        reader->latencies_ns[i] = after_ns - before_ns;
        before_ns = after_ns;
    }
    return NULL;
}

static int64_t time_round(struct reader *readers, enum method method, int64_t *latencies_ns)
{
    int64_t start_ns = now_ns();
    for (int i = 0; i < bench.threads; i++) {
        readers[i].method = method;
        readers[i].latencies_ns = latencies_ns + (size_t)i * (size_t)bench.reads_per_round;
        readers[i].thread = g_thread_new("reader", read_one_round, &readers[i]);
    }
    for (int i = 0; i < bench.threads; i++)
        g_thread_join(readers[i].thread);
    return now_ns() - start_ns;
}

static void open_and_warm(enum method method, const char *more_settings)
{
    char *settings = g_strdup_printf("{redis: {url: 'redis://127.0.0.1:%d'}, ttl: 1h, connections: %d, %s}",
                                     bench.port, bench.threads, more_settings);
    bench.caches[method] = cachewarden_open(settings);
    g_free(settings);
    if (!bench.caches[method])
        die(cachewarden_error());
    int64_t deadline_us = g_get_monotonic_time() + READY_WITHIN_US;
    for (int read = 0; read < KEYS / bench.keys_per_read; read++) {
        while (!hits(&(struct reader){.method = method}, read)) {
            if (g_get_monotonic_time() > deadline_us)
                die("the keys could not be cached");
        }
    }
}

static int compare_latencies(const void *left, const void *right)
{
    int64_t difference = *(const int64_t *)left - *(const int64_t *)right;
    return (difference > 0) - (difference < 0);
}

static void describe(cJSON *figures, int64_t *latencies_ns, size_t count, int64_t elapsed_ns)
{
    qsort(latencies_ns, count, sizeof *latencies_ns, compare_latencies);
    size_t median = count / 2, tail = count * 99 / 100;
    cJSON_AddNumberToObject(figures, "per_second",
                            (double)(int64_t)((double)count * 1e9 / (double)elapsed_ns));
    cJSON_AddNumberToObject(figures, "p50_us", (double)latencies_ns[median] / 1000);
    cJSON_AddNumberToObject(figures, "p99_us", (double)latencies_ns[tail] / 1000);
}

static void measure(struct reader *readers)
{
    size_t per_round = (size_t)bench.threads * (size_t)bench.reads_per_round, count = per_round * ROUNDS;
    int64_t *latencies_ns = g_new(int64_t, METHODS * count), elapsed_ns[METHODS] = {0};
    for (size_t round = 0; round < ROUNDS; round++) {
        for (int method = 0; method < METHODS; method++)
            elapsed_ns[method] +=
                time_round(readers, method, latencies_ns + method * count + round * per_round);
    }
    cJSON *report = cJSON_CreateObject();
    cJSON_AddNumberToObject(report, "threads", bench.threads);
    cJSON_AddNumberToObject(report, "reads", (double)count);
    cJSON_AddNumberToObject(report, "value_bytes", (double)bench.value_size);
    for (int method = 0; method < METHODS; method++)
        describe(cJSON_AddObjectToObject(report, method_names[method]), latencies_ns + method * count, count,
                 elapsed_ns[method]);
    char *line = cJSON_PrintUnformatted(report);
    puts(line);
    cJSON_free(line);
    cJSON_Delete(report);
    g_free(latencies_ns);
}

static int argument(int argc, char **argv, int index, int fallback, int least, int most)
{
    gint64 number = fallback;
    if ((index < argc && !g_ascii_string_to_signed(argv[index], 10, least, most, &number, NULL)) ||
        number < least)
        die("usage: fetch PORT [THREADS [READS_PER_THREAD [VALUE_BYTES [KEYS_PER_READ]]]]");
    return (int)number;
}

int main(int argc, char **argv)
{
    bench.port = argument(argc, argv, 1, 0, 1, 65535);
    bench.threads = argument(argc, argv, 2, 1, 1, 256);
    bench.reads_per_round = argument(argc, argv, 3, 50000, ROUNDS, 10000000) / ROUNDS;
    bench.value_size = (size_t)argument(argc, argv, 4, 200, 0, 1024 * 1024);
    bench.keys_per_read = argument(argc, argv, 5, 1, 1, KEYS);
    bench.value = g_strnfill(bench.value_size, 'v');
    for (int key = 0; key < KEYS; key++) {
        g_snprintf(bench.keys[key], sizeof bench.keys[key], "bench:%zu:%d", bench.value_size, key);
        bench.entries[key].key = bench.keys[key];
    }
    struct reader *readers = g_new0(struct reader, bench.threads);
    for (int i = 0; i < bench.threads; i++) {
        readers[i].connection = redisConnect("127.0.0.1", bench.port);
        if (!readers[i].connection || readers[i].connection->err)
            die("cannot connect to Redis");
    }
    /* A local cache stays off without the stream, which a worker would create. */
    freeReplyObject(redisCommand(readers[0].connection, "XADD cachewarden:broadcast * n anchor"));
    open_and_warm(FETCH, "");
    open_and_warm(FETCH_LOCAL, "local_cache: {size: 2GB, ttl: 1h, max_lag: 10s}");
    measure(readers);
    for (int i = 0; i < bench.threads; i++)
        redisFree(readers[i].connection);
    cachewarden_close(bench.caches[FETCH]);
    cachewarden_close(bench.caches[FETCH_LOCAL]);
    g_free(readers);
    g_free(bench.value);
    return 0;
}
