#include "common/kafka/unreadable.h"

#include <glib.h>

#include "common/background.h"
#include "common/kafka/scan.h"
#include "common/log.h"
#include "common/timer.h"

/* Gathers the partitions that one failure stops, and keeps a failure that stays from becoming a busy loop. */
enum { START_DELAY_MS = 100 };

struct unreadable_search {
    const struct kafka_settings *settings;
    const char *group_id;
    struct event_base *base;
    void (*found)(void *context, const struct unreadable_batch *batch);
    void *context;
    struct timer *start;
    struct background_job *job;
    atomic_bool is_cancelled;
    GArray *waiting;
    GArray *sought; /* the job's own while it runs */
};

static void clear_batch(void *batch)
{
    g_free(((struct unreadable_batch *)batch)->topic);
}

static GArray *new_list(void)
{
    GArray *list = g_array_new(false, false, sizeof(struct unreadable_batch));
    g_array_set_clear_func(list, clear_batch);
    return list;
}

static void seek_batches(void *context)
{
    struct unreadable_search *search = context;
    struct error error;
    struct kafka_scan *scan = kafka_scan_new(search->settings, search->group_id, KAFKA_SCAN_COMMITTED,
                                             &search->is_cancelled, &error);
    for (unsigned i = 0; i < search->sought->len; i++) {
        struct unreadable_batch *batch = &g_array_index(search->sought, struct unreadable_batch, i);
        if (!scan ||
            !kafka_scan_past_unreadable(scan, batch->topic, batch->partition, &batch->next_offset, &error))
            log_warning("cannot look into %s partition %d: %s", batch->topic, batch->partition,
                        error.message);
        batch->reason = error;
    }
    kafka_scan_free(scan);
}

static void report_batches(void *context)
{
    struct unreadable_search *search = context;
    search->job = NULL;
    for (unsigned i = 0; i < search->sought->len; i++)
        search->found(search->context, &g_array_index(search->sought, struct unreadable_batch, i));
    g_clear_pointer(&search->sought, g_array_unref);
    timer_fire_within(search->start, START_DELAY_MS);
}

static void start_job(void *context)
{
    struct unreadable_search *search = context;
    if (search->job || search->waiting->len == 0)
        return;
    search->sought = search->waiting;
    search->waiting = new_list();
    search->job = background_start(search->base, seek_batches, report_batches, search);
}

struct unreadable_search *unreadable_search_new(const struct kafka_settings *settings, const char *group_id,
                                                struct event_base *base,
                                                void (*found)(void *context, const struct unreadable_batch *),
                                                void *context)
{
    struct unreadable_search *search = g_new(struct unreadable_search, 1);
    *search = (struct unreadable_search){.settings = settings,
                                         .group_id = group_id,
                                         .base = base,
                                         .found = found,
                                         .context = context,
                                         .start = timer_new(base, start_job, search),
                                         .waiting = new_list()};
    return search;
}

void unreadable_search_free(struct unreadable_search *search)
{
    search->is_cancelled = true;
    background_join(search->job);
    timer_free(search->start);
    g_clear_pointer(&search->sought, g_array_unref);
    g_array_unref(search->waiting);
    g_free(search);
}

void unreadable_search_add(struct unreadable_search *search, const char *topic, int32_t partition,
                           int64_t offset)
{
    const struct unreadable_batch batch = {
        .topic = g_strdup(topic), .partition = partition, .offset = offset, .next_offset = offset};
    g_array_append_val(search->waiting, batch);
    timer_fire_within(search->start, START_DELAY_MS);
}
