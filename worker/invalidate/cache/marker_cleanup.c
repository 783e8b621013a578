#include "worker/invalidate/cache/marker_cleanup.h"

#include "common/background.h"
#include "common/kafka/query.h"
#include "common/timer.h"

enum { DELAY_MS = 3000 };

struct marker_cleanup {
    struct event_base *base;
    rd_kafka_t *client;
    struct markers *markers;
    struct timer *timer;
    struct background_job *job;
    GHashTable *topics; /* the job's result, or NULL */
};

struct listing {
    struct redis_link *link;
    char *key;
    GHashTable *topics;
};

/* A mark that goes by mistake is written again, as after an eviction. */
static void on_fields(void *context, redisReply *reply)
{
    struct listing *listing = context;
    for (size_t i = 0; reply && reply->type == REDIS_REPLY_ARRAY && i < reply->elements; i++) {
        struct text field = redis_reply_text(reply->element[i]);
        g_autofree char *topic = g_strndup(field.data, strcspn(field.data, ":"));
        if (!g_hash_table_contains(listing->topics, topic))
            redis_link_send(listing->link, REDIS_COMMAND(TEXT("HDEL"), text_from(listing->key), field), NULL,
                            NULL);
    }
    g_hash_table_unref(listing->topics);
    g_free(listing->key);
    g_free(listing);
}

static void clean_marker(void *topics, struct redis_link *link, const char *key)
{
    struct listing *listing = g_new(struct listing, 1);
    *listing = (struct listing){link, g_strdup(key), g_hash_table_ref(topics)};
    redis_link_send(link, REDIS_COMMAND(TEXT("HKEYS"), text_from(key)), on_fields, listing);
}

static void list_topics(void *context)
{
    struct marker_cleanup *cleanup = context;
    struct error error;
    rd_kafka_topic_partition_list_t *all =
        kafka_query_partitions(cleanup->client, (struct string_list){(const char *[]){"^"}, 1}, &error);
    if (!all)
        return;
    cleanup->topics = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (int i = 0; i < all->cnt; i++)
        g_hash_table_add(cleanup->topics, g_strdup(all->elems[i].topic));
    rd_kafka_topic_partition_list_destroy(all);
}

static void clean_markers(void *context)
{
    struct marker_cleanup *cleanup = context;
    g_autoptr(GHashTable) topics = g_steal_pointer(&cleanup->topics);
    cleanup->job = NULL;
    if (topics)
        markers_visit(cleanup->markers, clean_marker, topics);
    else
        marker_cleanup_request(cleanup);
}

static void start_job(void *context)
{
    struct marker_cleanup *cleanup = context;
    if (cleanup->job)
        marker_cleanup_request(cleanup);
    else
        cleanup->job = background_start(cleanup->base, list_topics, clean_markers, cleanup);
}

struct marker_cleanup *marker_cleanup_new(struct event_base *base, rd_kafka_t *client,
                                          struct markers *markers)
{
    struct marker_cleanup *cleanup = g_new(struct marker_cleanup, 1);
    *cleanup = (struct marker_cleanup){
        .base = base, .client = client, .markers = markers, .timer = timer_new(base, start_job, cleanup)};
    return cleanup;
}

void marker_cleanup_free(struct marker_cleanup *cleanup)
{
    if (!cleanup)
        return;
    background_abandon(cleanup->job);
    g_clear_pointer(&cleanup->topics, g_hash_table_unref);
    timer_free(cleanup->timer);
    g_free(cleanup);
}

void marker_cleanup_request(struct marker_cleanup *cleanup)
{
    timer_fire_within(cleanup->timer, DELAY_MS);
}
