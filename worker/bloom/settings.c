#include "worker/bloom/settings.h"

#include "common/key_names.h"
#include "worker/config/invalidate_settings.h"
#include "worker/rules/settings.h"

enum { MOST_FILTERS = 64 };

static bool check_name(const char *name, struct error *error)
{
    return g_regex_match_simple("\\A[A-Za-z0-9_.:-]{1,100}\\z", name, 0, 0) ||
           error_set(error, "a filter's name has 1 to 100 letters, digits and the signs _ . : -");
}

static bool finish_filter(void *object, struct arena *arena, struct error *error)
{
    struct bloom_filter *filter = object;
    struct text database, table;
    if (!feed_split_table(filter->table_text, &database, &table, error))
        return false;
    if (database.size == 0 || strchr(filter->table_text, '*'))
        return error_set(error, "a filter covers one table, written as database.table: not \"%s\"",
                         filter->table_text);
    filter->database = arena_copy(arena, database).data;
    filter->table = arena_copy(arena, table).data;
    filter->key = text_from(arena_format(arena, BLOOM_KEY_PREFIX "%s", filter->name));
    return true;
}

static bool finish(void *object, struct arena *arena, struct error *error)
{
    (void)arena;
    const struct bloom_settings *settings = object;
    const struct bloom_filter *filters = settings->filters.items;
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < settings->filters.count; i++) {
        if (!g_hash_table_add(names, (char *)filters[i].name))
            return error_set(error, "two filters are called %s", filters[i].name);
    }
    return (settings->filters.count > 0 && settings->filters.count <= MOST_FILTERS) ||
           error_set(error, "list 1 to %d filters in filters", MOST_FILTERS);
}

static const struct setting filter_settings[] = {
    {SETTING("name", SETTING_STRING, struct bloom_filter, name), .required = true, .check = check_name,
     .help = "The filter is the Redis key `cachewarden:bloom:<name>`."},
    {SETTING("table", SETTING_STRING, struct bloom_filter, table_text), .required = true,
     .help = "`database.table`. Its changes must reach the binlog or the filter's topics."},
    {SETTING("column", SETTING_STRING, struct bloom_filter, column), .required = true,
     .help = "An integer, text or binary column that comes first in an index."},
    {SETTING("topics", SETTING_STRING_LIST, struct bloom_filter, topics), .check = kafka_check_topic,
     .help =
         "The topics with the table's changes and DDL: names, or patterns starting with `^`. The default is "
         "the binlog if invalidation reads it, and else `invalidate.change_topics`; fewer cost less to "
         "read."},
    {SETTING("error_rate", SETTING_NUMBER, struct bloom_filter, error_rate), .fallback = "0.01",
     .least = "0.0001", .most = "0.5",
     .help = "The false-positive rate of a full filter. 0.01 takes about 1.8 bytes a row in Redis, and twice "
             "that during a rebuild."},
    {SETTING("capacity", SETTING_INTEGER, struct bloom_filter, capacity), .fallback = "1000",
     .most = "500000000",
     .help = "The least number of rows to make room for. A build allows for a quarter more than the table "
             "has, and a filter that fills up is rebuilt."},
    {SETTING("rebuild_every", SETTING_DURATION, struct bloom_filter, rebuild_every_ms), .fallback = "24h",
     .least = "100ms", .most = "365d",
     .help =
         "How often the filter is built afresh, which drops deleted rows. The old one answers meanwhile."},
    {SETTING("longest_write", SETTING_DURATION, struct bloom_filter, longest_write_ms), .fallback = "10s",
     .most = "1h",
     .help = "The longest a writer takes to commit after calling `add` or getting an id. Each build waits "
             "this long before it reads the table, and so does a filter after a Redis failover."},
    {SETTING("max_lag", SETTING_DURATION, struct bloom_filter, most_lag_ms), .fallback = "5s",
     .least = "200ms", .most = "10m",
     .help =
         "The filter answers maybe to everything once the worker is this far behind Kafka, or has stopped."},
    {SETTING("max_silence", SETTING_DURATION, struct bloom_filter, most_silence_ms), .least = "200ms",
     .most = "30d",
     .help =
         "The filter answers maybe while the newest message in its topics is older than this, as when the "
         "connector has stopped. Set it if the connector sends heartbeats to one of them."},
    {SETTING("feed_timeout", SETTING_DURATION, struct bloom_filter, feed_timeout_ms), .fallback = "30s",
     .least = "1s", .most = "365d",
     .help = "The filter is dropped once a change of its table in MySQL has had no event for this long."},
    {SETTING("id_headroom", SETTING_INTEGER, struct bloom_filter, id_headroom),
     .help = "Ids up to this far above the newest answer maybe. The default, no limit, is safest, but lets "
             "reads of huge ids reach MySQL."},
    {SETTING("rows_per_second", SETTING_INTEGER, struct bloom_filter, rows_per_second), .fallback = "1000000",
     .help = "The most rows that a build reads in a second. 0 is no limit."},
    {0},
};
static const struct setting_section filter_section = {sizeof(struct bloom_filter), filter_settings,
                                                      finish_filter};

static const struct setting settings[] = {
    {SETTING("filters", SETTING_SECTION_LIST, struct bloom_settings, filters), .section = &filter_section,
     .required = true,
     .help = "One for each column that applications look rows up by. A change takes a restart."},
    {0},
};

const struct setting_section bloom_section = {sizeof(struct bloom_settings), settings, finish};

struct string_list bloom_filter_topics(const struct bloom_filter *filter,
                                       const struct configuration *configuration)
{
    const struct rule_settings *invalidate = rule_settings_of(configuration);
    return filter->topics.count == 0 && invalidate && !invalidate_reads_binlog(configuration)
               ? invalidate->change_topics
               : filter->topics;
}
