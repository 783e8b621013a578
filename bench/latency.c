/* Times the way to a delete from outside, and prints one line of JSON.
 *
 * Event n must delete product:n, which a keyspace notification reports. Events keep to a fixed schedule.
 * With kafka, it is TEMPLATE with n for each @ID@. It counts from when it was due, so a stall of the sender
 * can't hide a slow one. With mysql, it is a commit of row n of shop.products. It counts from the return of
 * the COMMIT, and also from its sending. With lists, it is as with kafka, but PAGES keys product:n:page:p are
 * set just before the event, and the last of them to be deleted counts. */
#include <glib.h>
#include <hiredis.h>
#include <librdkafka/rdkafka.h>
#include <mysql.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

static const char usage[] = "usage: latency REDIS_PORT PER_SECOND WARM_UP_EVENTS TIMED_EVENTS "
                            "{kafka BROKERS TOPIC PARTITIONS TEMPLATE | lists BROKERS TOPIC PARTITIONS "
                            "TEMPLATE PAGES | mysql PORT USER PASSWORD}";
enum { REDIS_PORT = 1, PER_SECOND, WARM_UP, TIMED, SOURCE };
enum { BROKERS = SOURCE + 1, TOPIC, PARTITIONS, TEMPLATE, KAFKA_ARGUMENTS };
enum { PAGES = KAFKA_ARGUMENTS, LIST_ARGUMENTS };
enum { SQL_PORT = SOURCE + 1, SQL_USER, SQL_PASSWORD, SQL_ARGUMENTS };
enum { TICKS_PER_SECOND = 1000, PATIENCE_SECONDS = 60, SESSIONS = 16 };
static const char key_prefix[] = "product:";

static struct {
    rd_kafka_topic_t *topic;
    char **template_parts;
    redisContext *reader; /* which caches the pages */
    int64_t pages;
    int64_t partitions, per_second, warm_up, timed, events, start_us;
    int64_t *sent_us, *committed_us, *deleted_us; /* by event */
} load;

typedef struct {
    MYSQL *mysql;
    GThread *thread;
    int64_t first_event;
} Session;

static G_GNUC_NORETURN void die(const char *reason)
{
    fprintf(stderr, "latency: %s\n", reason);
    exit(1);
}

static int64_t number(const char *text)
{
    gint64 value = 0;
    if (!g_ascii_string_to_signed(text, 10, 1, G_MAXINT, &value, NULL))
        die("a number must be 1 or more");
    return value;
}

static int64_t tick_of(int64_t event)
{
    return event * TICKS_PER_SECOND / load.per_second;
}

static int64_t due_us(int64_t event)
{
    return load.start_us + tick_of(event) * (G_USEC_PER_SEC / TICKS_PER_SECOND);
}

static void sleep_until_due(int64_t event)
{
    int64_t early_us = due_us(event) - g_get_monotonic_time();
    if (early_us > 0)
        g_usleep((gulong)early_us);
}

static void cache_pages(int64_t event)
{
    for (int page = 0; page < load.pages; page++)
        redisAppendCommand(load.reader, "SET %s%lld:page:%d stale", key_prefix, (long long)event, page);
    for (int page = 0; page < load.pages; page++) {
        void *reply = NULL;
        if (redisGetReply(load.reader, &reply) != REDIS_OK)
            die("cannot set a page");
        freeReplyObject(reply);
    }
}

static void *send_events(void *unused)
{
    prctl(PR_SET_TIMERSLACK, 1L);
    for (int64_t event = 0; event < load.events; event++) {
        char id[24];
        g_snprintf(id, sizeof id, "%" G_GINT64_FORMAT, event);
        char *message = g_strjoinv(id, load.template_parts);
        load.sent_us[event] = due_us(event);
        sleep_until_due(event);
        cache_pages(event);
        /* A tick's events share a partition, as with Java's sticky partitioner, and so share requests. */
        if (rd_kafka_produce(load.topic, (int32_t)(tick_of(event) % load.partitions), RD_KAFKA_MSG_F_FREE,
                             message, strlen(message), NULL, 0, NULL) != 0)
            die(rd_kafka_err2str(rd_kafka_last_error()));
    }
    return unused;
}

static rd_kafka_t *open_producer(const char *brokers)
{
    /* The linger is long enough for one tick's events to be queued, and no longer. With few requests
     * in flight, as in Java, a broker that falls behind gets larger batches and catches up. */
    const char *const properties[][2] = {{"bootstrap.servers", brokers},
                                         {"linger.ms", "0.1"},
                                         {"max.in.flight", "5"},
                                         {"socket.nagle.disable", "true"},
                                         {"queue.buffering.max.messages", "10000000"}};
    char reason[256];
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    for (size_t i = 0; i < G_N_ELEMENTS(properties); i++) {
        if (rd_kafka_conf_set(conf, properties[i][0], properties[i][1], reason, sizeof reason))
            die(reason);
    }
    rd_kafka_t *producer = rd_kafka_new(RD_KAFKA_PRODUCER, conf, reason, sizeof reason);
    if (!producer)
        die(reason);
    return producer;
}

/* An event for a key that isn't cached goes first, so that connecting is over before the schedule starts. */
static void open_topic(rd_kafka_t *producer, const char *name)
{
    char *message = g_strjoinv("-1", load.template_parts);
    load.topic = rd_kafka_topic_new(producer, name, NULL);
    if (!load.topic ||
        rd_kafka_produce(load.topic, 0, RD_KAFKA_MSG_F_FREE, message, strlen(message), NULL, 0, NULL) != 0 ||
        rd_kafka_flush(producer, PATIENCE_SECONDS * 1000))
        die("cannot reach the topic");
}

static void *commit_events(void *argument)
{
    const Session *session = argument;
    prctl(PR_SET_TIMERSLACK, 1L);
    for (int64_t event = session->first_event; event < load.events; event += SESSIONS) {
        char update[80];
        g_snprintf(update, sizeof update,
                   "UPDATE products SET price = price + 1 WHERE id = %" G_GINT64_FORMAT, event);
        sleep_until_due(event);
        if (mysql_query(session->mysql, update))
            die(mysql_error(session->mysql));
        load.sent_us[event] = g_get_monotonic_time();
        if (mysql_commit(session->mysql))
            die(mysql_error(session->mysql));
        load.committed_us[event] = g_get_monotonic_time();
    }
    return NULL;
}

static MYSQL *open_session(char **argv)
{
    MYSQL *mysql = mysql_init(NULL);
    unsigned port = (unsigned)number(argv[SQL_PORT]);
    if (!mysql_real_connect(mysql, "127.0.0.1", argv[SQL_USER], argv[SQL_PASSWORD], "shop", port, NULL, 0) ||
        mysql_autocommit(mysql, 0))
        die(mysql_error(mysql));
    return mysql;
}

static redisContext *connect_to_redis(int port)
{
    redisContext *redis = redisConnect("127.0.0.1", port);
    if (!redis || redis->err || redisSetTimeout(redis, (struct timeval){.tv_sec = PATIENCE_SECONDS}))
        die("cannot connect to Redis");
    return redis;
}

/* Returns the event whose key was deleted next, or -1 for any other key. */
static int64_t next_deleted(redisContext *redis)
{
    redisReply *reply = NULL;
    if (redisGetReply(redis, (void **)&reply) != REDIS_OK || reply->elements != 3)
        die("some keys were never deleted");
    char *key = reply->element[2]->str, *page = strstr(key, ":page:");
    if (page)
        *page = '\0';
    gint64 event = -1;
    if (g_str_has_prefix(key, key_prefix))
        g_ascii_string_to_signed(key + strlen(key_prefix), 10, 0, load.events - 1, &event, NULL);
    freeReplyObject(reply);
    return event;
}

static void await_deletes(redisContext *redis)
{
    for (int64_t left = load.events * MAX(load.pages, 1); left > 0;) {
        int64_t event = next_deleted(redis);
        if (event < 0)
            continue;
        load.deleted_us[event] = g_get_monotonic_time();
        left--;
    }
}

static int compare(const void *left, const void *right)
{
    int64_t difference = *(const int64_t *)left - *(const int64_t *)right;
    return (difference > 0) - (difference < 0);
}

static double percentile_ms(const int64_t *sorted_us, int64_t per_10000)
{
    int64_t rank = (load.timed * per_10000 + 9999) / 10000;
    return (double)sorted_us[rank - 1] / 1000;
}

/* Turns the events' starting times into their delays, and prints those as members of a JSON object. */
static void print_delays(int64_t *times_us, const char *suffix)
{
    for (int64_t event = 0; event < load.events; event++) {
        if (load.deleted_us[event] < load.sent_us[event])
            die("a key was deleted before its change was sent");
        times_us[event] = load.deleted_us[event] - times_us[event];
    }
    int64_t *timed_us = times_us + load.warm_up;
    qsort(timed_us, (size_t)load.timed, sizeof *timed_us, compare);
    printf("\"p50%s\": %.3f, \"p99%s\": %.3f, \"p9999%s\": %.3f", suffix, percentile_ms(timed_us, 5000),
           suffix, percentile_ms(timed_us, 9900), suffix, percentile_ms(timed_us, 9999));
}

static void time_messages(char **argv, redisContext *redis)
{
    load.partitions = number(argv[PARTITIONS]);
    load.template_parts = g_strsplit(argv[TEMPLATE], "@ID@", -1);
    rd_kafka_t *producer = open_producer(argv[BROKERS]);
    open_topic(producer, argv[TOPIC]);

    load.start_us = g_get_monotonic_time();
    GThread *sender = g_thread_new("sender", send_events, NULL);
    await_deletes(redis);
    g_thread_join(sender);

    printf("{");
    print_delays(load.sent_us, "_ms");
    printf("}\n");
    g_strfreev(load.template_parts);
    rd_kafka_topic_destroy(load.topic);
    rd_kafka_destroy(producer);
}

static void time_commits(char **argv, redisContext *redis)
{
    Session sessions[SESSIONS];
    for (int i = 0; i < SESSIONS; i++)
        sessions[i] = (Session){.mysql = open_session(argv), .first_event = i};

    load.start_us = g_get_monotonic_time();
    for (int i = 0; i < SESSIONS; i++)
        sessions[i].thread = g_thread_new("session", commit_events, &sessions[i]);
    await_deletes(redis);
    for (int i = 0; i < SESSIONS; i++) {
        g_thread_join(sessions[i].thread);
        mysql_close(sessions[i].mysql);
    }

    /* The rate that was reached, which is below the schedule's if MySQL couldn't keep up. */
    int64_t last_us = 0;
    for (int64_t event = 0; event < load.events; event++)
        last_us = MAX(last_us, load.committed_us[event]);
    printf("{\"per_second\": %.1f, ",
           (double)load.events * G_USEC_PER_SEC / (double)(last_us - load.start_us));
    print_delays(load.committed_us, "_ms");
    printf(", ");
    print_delays(load.sent_us, "_sent_ms");
    printf("}\n");
}

int main(int argc, char **argv)
{
    if (argc == LIST_ARGUMENTS && g_str_equal(argv[SOURCE], "lists")) {
        load.pages = number(argv[PAGES]);
        load.reader = connect_to_redis((int)number(argv[REDIS_PORT]));
    }
    bool is_kafka = load.reader || (argc == KAFKA_ARGUMENTS && g_str_equal(argv[SOURCE], "kafka"));
    if (!is_kafka && !(argc == SQL_ARGUMENTS && g_str_equal(argv[SOURCE], "mysql")))
        die(usage);
    load.warm_up = number(argv[WARM_UP]);
    load.timed = number(argv[TIMED]);
    load.events = load.warm_up + load.timed;
    load.per_second = number(argv[PER_SECOND]);
    load.sent_us = g_new0(int64_t, load.events);
    load.committed_us = g_new0(int64_t, load.events);
    load.deleted_us = g_new0(int64_t, load.events);
    redisContext *redis = connect_to_redis((int)number(argv[REDIS_PORT]));
    freeReplyObject(redisCommand(redis, "SUBSCRIBE __keyevent@0__:del"));
    if (is_kafka)
        time_messages(argv, redis);
    else
        time_commits(argv, redis);
    redisFree(redis);
    redisFree(load.reader);
    g_free(load.sent_us);
    g_free(load.committed_us);
    g_free(load.deleted_us);
    return 0;
}
