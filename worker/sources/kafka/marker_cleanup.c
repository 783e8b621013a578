#include "worker/sources/kafka/marker_cleanup.h"

#include "common/background.h"
#include "common/hash_table.h"
#include "common/kafka/query.h"
#include "common/timer.h"
#include "worker/engine/gap.h"
#include "worker/engine/marker/watermark.h"

enum { DELAY_MS = 3000, HOLDS_UNREAD = 0x100 /* beside enum topic_content */ };

struct marker_cleanup {
    struct event_base *base;
    rd_kafka_t *client;
    struct marker_keeper *markers;
    struct timer *timer;
    struct background_job *job;
    GHashTable *topics; /* the job's result, or NULL */
    struct dispatcher *dispatcher;
    GHashTable
        *contents;    /* by topic that this instance has seen: 0, or once it is gone, what its marks say */
    GHashTable *gaps; /* by deleted topic, the tracker of its sweep */
};

struct topic_listing {
    struct marker_cleanup *cleanup;
    struct redis_link *link;
    char *key;
    GHashTable *topics;
};

/* A mark whose topic is gone. */
struct leftover {
    struct marker_cleanup *cleanup;
    struct redis_link *link;
    char *key, *field;
};

/* Nothing tells what a topic got just before its deletion. But one that no rule needs is deleted in the
 * ordinary course of things, and is no gap. Marks show that only if this instance saw the topic, since other
 * tables may have been routed to it while none ran. */
static bool may_forget(struct marker_cleanup *cleanup, const char *field)
{
    size_t size = strcspn(field, ":");
    g_autofree char *topic = g_strndup(field, size);
    if (dispatcher_is_of_other_table(cleanup->dispatcher, topic,
                                     GPOINTER_TO_UINT(g_hash_table_lookup(cleanup->contents, topic))))
        return true;
    struct offset_tracker *gap = g_hash_table_lookup(cleanup->gaps, topic);
    if (!gap) {
        gap = offset_tracker_new(topic,
                                 field[size] ? (int32_t)g_ascii_strtoll(field + size + 1, NULL, 10) : 0, 0);
        g_hash_table_insert(cleanup->gaps, gap->topic, gap);
        gap_report_unmeasured(topic, gap->partition, "the topic was deleted");
        dispatcher_take_gap(cleanup->dispatcher, gap, 0);
    }
    if (!offset_tracker_oldest_range(gap))
        return true;
    marker_cleanup_request(cleanup);
    return false;
}

static void free_leftover(struct leftover *leftover)
{
    g_free(leftover->key);
    g_free(leftover->field);
    g_free(leftover);
}

static void on_contents(void *context, redisReply *reply)
{
    struct leftover *leftover = context;
    struct watermark mark;
    g_autofree char *topic = g_strndup(leftover->field, strcspn(leftover->field, ":"));
    void *contents;
    if (reply && reply->type == REDIS_REPLY_STRING && watermark_parse(reply->str, &mark) &&
        g_hash_table_lookup_extended(leftover->cleanup->contents, topic, NULL, &contents))
        g_hash_table_insert(leftover->cleanup->contents, g_steal_pointer(&topic),
                            GUINT_TO_POINTER(mark.contents | GPOINTER_TO_UINT(contents)));
    free_leftover(leftover);
}

/* Release 0.1 removed no marks, so its topic may have gone years ago. A mark that goes by mistake is written
 * again, as after an eviction. */
static void on_leftover(void *context, redisReply *reply)
{
    struct leftover *leftover = context;
    struct watermark mark;
    if (reply && reply->type == REDIS_REPLY_STRING &&
        ((watermark_parse(reply->str, &mark) && mark.is_of_first_release) ||
         may_forget(leftover->cleanup, leftover->field)))
        redis_link_send(leftover->link,
                        REDIS_COMMAND(TEXT("HDEL"), text_from(leftover->key), text_from(leftover->field)),
                        NULL, NULL);
    free_leftover(leftover);
}

static void read_leftover(const struct topic_listing *listing, struct text field, redis_handler *answered)
{
    struct leftover *leftover = g_new(struct leftover, 1);
    *leftover =
        (struct leftover){listing->cleanup, listing->link, g_strdup(listing->key), g_strdup(field.data)};
    redis_link_send(listing->link, REDIS_COMMAND(TEXT("HGET"), text_from(listing->key), field), answered,
                    leftover);
}

static void on_fields(void *context, redisReply *reply)
{
    struct topic_listing *listing = context;
    /* All of a topic's marks are read before any is judged, since some partitions may have been empty. */
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; reply && reply->type == REDIS_REPLY_ARRAY && i < reply->elements; i++) {
            struct text field = redis_reply_text(reply->element[i]);
            g_autofree char *topic = g_strndup(field.data, strcspn(field.data, ":"));
            if (g_hash_table_contains(listing->topics, topic))
                marker_cleanup_note_topic(listing->cleanup, topic, false);
            else if (strchr(field.data, ':')) /* or it is no mark */
                read_leftover(listing, field, round == 0 ? on_contents : on_leftover);
        }
    }
    g_hash_table_unref(listing->topics);
    g_free(listing->key);
    g_free(listing);
}

static void clean_marker(void *context, struct redis_link *link, const char *key)
{
    struct marker_cleanup *cleanup = context;
    struct topic_listing *listing = g_new(struct topic_listing, 1);
    *listing = (struct topic_listing){cleanup, link, g_strdup(key), g_hash_table_ref(cleanup->topics)};
    redis_link_send(link, REDIS_COMMAND(TEXT("HKEYS"), text_from(key)), on_fields, listing);
}

static void list_topics(void *context)
{
    struct marker_cleanup *cleanup = context;
    struct error error;
    g_autoptr(rd_kafka_topic_partition_list_t) all =
        kafka_query_partitions(cleanup->client, (struct string_list){(const char *[]){"^"}, 1}, &error);
    if (!all)
        return;
    cleanup->topics = string_table_new(NULL);
    for (int i = 0; i < all->cnt; i++)
        g_hash_table_add(cleanup->topics, g_strdup(all->elems[i].topic));
}

static void clean_markers(void *context)
{
    struct marker_cleanup *cleanup = context;
    cleanup->job = NULL;
    if (!cleanup->topics) {
        marker_cleanup_request(cleanup);
        return;
    }
    /* Another instance, which knows of no backlog, may remove the marks first. */
    FOR_EACH_PAIR (topic, contents, cleanup->contents) {
        if (GPOINTER_TO_UINT(contents) & HOLDS_UNREAD && !g_hash_table_contains(cleanup->topics, topic))
            may_forget(cleanup, topic);
    }
    marker_keeper_visit(cleanup->markers, clean_marker, cleanup);
    g_clear_pointer(&cleanup->topics, g_hash_table_unref);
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
                                          struct marker_keeper *markers, struct dispatcher *dispatcher)
{
    struct marker_cleanup *cleanup = g_new(struct marker_cleanup, 1);
    *cleanup = (struct marker_cleanup){
        .base = base,
        .client = client,
        .markers = markers,
        .timer = timer_new(base, start_job, cleanup),
        .dispatcher = dispatcher,
        .contents = string_table_new(NULL),
        .gaps = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)offset_tracker_abandon)};
    return cleanup;
}

void marker_cleanup_free(struct marker_cleanup *cleanup)
{
    background_join(cleanup->job);
    g_clear_pointer(&cleanup->topics, g_hash_table_unref);
    g_hash_table_destroy(cleanup->contents);
    g_hash_table_destroy(cleanup->gaps);
    timer_free(cleanup->timer);
    g_free(cleanup);
}

void marker_cleanup_request(struct marker_cleanup *cleanup)
{
    timer_fire_within(cleanup->timer, DELAY_MS);
}

void marker_cleanup_note_topic(struct marker_cleanup *cleanup, const char *topic, bool may_have_unread)
{
    g_hash_table_remove(cleanup->gaps, topic);
    g_hash_table_insert(cleanup->contents, g_strdup(topic),
                        GUINT_TO_POINTER(may_have_unread ? HOLDS_UNREAD : 0));
}
