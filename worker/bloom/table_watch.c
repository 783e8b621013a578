#include "worker/bloom/table_watch.h"

#include "common/problems.h"

struct bloom_table_watch {
    const char *name;
    struct rule rule; /* only to name the table */
    struct feed_watch_settings settings;
    struct table_poller *poller;
    struct table_feed feed;
    bool reads_binlog;
};

static struct table_selection select_table(const struct configuration *unused, void *context)
{
    (void)unused;
    struct bloom_table_watch *watch = context;
    return (struct table_selection){&watch->rule, 1, &watch->settings};
}

struct bloom_table_watch *bloom_table_watch_new(const char *name, const struct bloom_filter *filter,
                                                const struct configuration *configuration,
                                                struct feed_record record)
{
    struct bloom_table_watch *watch = g_new(struct bloom_table_watch, 1);
    *watch = (struct bloom_table_watch){
        .name = name,
        .rule = {.table_text = filter->table_text,
                 .pattern = {text_from(filter->database), text_from(filter->table)}},
        .settings.timeout_ms = filter->feed_timeout_ms,
        .reads_binlog = bloom_filter_topics(filter, configuration).count == 0,
        .feed.record = record};
    watch->poller = table_poller_new(configuration, select_table, watch);
    return watch;
}

void bloom_table_watch_free(struct bloom_table_watch *watch)
{
    problem_clear(PROBLEM_SILENT_FEED, watch->name);
    problem_clear(PROBLEM_UNWATCHED_FEED, watch->name);
    table_poller_free(watch->poller);
    g_free(watch);
}

static void take_arrival(void *context, const struct arrival *arrival)
{
    struct bloom_table_watch *watch = context;
    struct feed_record record = table_poller_date(watch->poller, arrival);
    feed_record_merge(&watch->feed.record, &record);
}

static void take_survey(struct bloom_table_watch *watch)
{
    struct survey_result *survey = table_poller_take(watch->poller);
    for (unsigned i = 0; survey && i < survey->tables->len; i++) {
        const struct surveyed_table *table = &g_array_index(survey->tables, struct surveyed_table, i);
        if (survey->tables->len == 1 || strcmp(table->name, watch->rule.table_text) == 0)
            table_feed_observe(&watch->feed, &table->sample, watch->settings.timeout_ms);
    }
    survey_result_free(survey);
}

enum bloom_feed_state bloom_table_watch_update(struct bloom_table_watch *watch, struct arrivals *arrivals,
                                               struct feed_record *record)
{
    int64_t timeout_ms = watch->settings.timeout_ms;
    take_survey(watch);
    if (table_poller_has_tried(watch->poller))
        arrivals_take(arrivals, take_arrival, watch);
    const struct table_change_run *change = table_feed_match(&watch->feed, timeout_ms);
    *record = watch->feed.record;
    if (change && table_poller_now_ms(watch->poller) - change->waits_since_ms >= timeout_ms) {
        problem_raise(PROBLEM_SILENT_FEED, watch->name,
                      "%s answers maybe, because %s has changed and no event has followed in %s. %s",
                      watch->name, watch->rule.table_text,
                      watch->reads_binlog ? "the binlog" : "the filter's topics",
                      silent_feed_advice(watch->reads_binlog));
        return BLOOM_FEED_SILENT;
    }
    problem_clear(PROBLEM_SILENT_FEED, watch->name);
    struct error error;
    if (!table_poller_check(watch->poller, timeout_ms, &error)) {
        problem_raise(PROBLEM_UNWATCHED_FEED, watch->name,
                      "%s answers maybe, because MySQL can't be asked whether its table has changed: %s",
                      watch->name, error.message);
        return BLOOM_FEED_UNKNOWN;
    }
    problem_clear(PROBLEM_UNWATCHED_FEED, watch->name);
    return BLOOM_FEED_SOUND;
}
