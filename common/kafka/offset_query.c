#include "common/background.h"
#include "common/kafka/offsets.h"
#include "common/log.h"

#include <glib.h>

struct offset_query {
    struct event_base *base;
    rd_kafka_t *client;
    void (*done)(void *context, const struct kafka_offsets *all, size_t count);
    void *context;
    struct background_job *job;
    GHashTable *forgotten;

    /* The job's thread owns these while it runs. */
    GArray *all;
    struct arena arena;
};

static void run_round(void *context)
{
    struct offset_query *query = context;
    struct error error;
    if (!kafka_offsets_ask(query->client, (struct kafka_offsets *)query->all->data, query->all->len,
                           &query->arena, &error))
        log_debug("%s", error.message);
}

static void finish_round(void *context)
{
    struct offset_query *query = context;
    query->job = NULL;
    /* Set apart, because `done` may start the next round. */
    g_autoptr(GArray) all = query->all;
    struct arena arena = query->arena;
    query->all = g_array_new(false, false, sizeof(struct kafka_offsets));
    query->arena = (struct arena){0};
    for (unsigned i = 0; i < all->len; i++) {
        struct kafka_offsets *offsets = &g_array_index(all, struct kafka_offsets, i);
        if (g_hash_table_contains(query->forgotten, offsets->subject)) {
            offsets->is_answered = false;
            offsets->failure = NULL;
        }
    }
    g_hash_table_remove_all(query->forgotten);
    query->done(query->context, (const struct kafka_offsets *)all->data, all->len);
    arena_free(&arena);
}

struct offset_query *
offset_query_new(struct event_base *base, rd_kafka_t *client,
                 void (*done)(void *context, const struct kafka_offsets *all, size_t count), void *context)
{
    struct offset_query *query = g_new(struct offset_query, 1);
    *query = (struct offset_query){.base = base,
                                   .client = client,
                                   .done = done,
                                   .context = context,
                                   .forgotten = g_hash_table_new(NULL, NULL),
                                   .all = g_array_new(false, false, sizeof(struct kafka_offsets))};
    return query;
}

void offset_query_free(struct offset_query *query)
{
    background_join(query->job);
    g_hash_table_destroy(query->forgotten);
    g_array_unref(query->all);
    arena_free(&query->arena);
    g_free(query);
}

bool offset_query_is_busy(const struct offset_query *query)
{
    return query->job;
}

void offset_query_add(struct offset_query *query, struct kafka_offsets offsets)
{
    g_assert(!query->job);
    offsets.topic = arena_copy(&query->arena, text_from(offsets.topic)).data;
    g_array_append_val(query->all, offsets);
}

void offset_query_start(struct offset_query *query)
{
    if (query->all->len > 0 && !query->job)
        query->job = background_start(query->base, run_round, finish_round, query);
}

void offset_query_forget(struct offset_query *query, void *subject)
{
    if (query->job)
        g_hash_table_add(query->forgotten, subject);
}
