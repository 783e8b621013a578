#include "worker/config/write_behind_settings.h"

static bool check_stream(const char *key, struct error *error)
{
    return (*key && strlen(key) <= STREAM_KEY_MAX) ||
           error_set(error, "a stream's key has 1 to %d bytes", STREAM_KEY_MAX);
}

static bool check_start(const char *text, struct error *error)
{
    int64_t start = 0;
    return kafka_parse_start(text, &start, error);
}

static bool check_directory(const char *path, struct error *error)
{
    return *path || error_set(error, "name a directory");
}

static bool finish(void *object, struct arena *arena, struct error *error)
{
    (void)arena;
    struct write_behind_settings *settings = object;
    g_autoptr(GHashTable) streams = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < settings->streams.count; i++) {
        if (!g_hash_table_add(streams, (void *)settings->streams.items[i]))
            return error_set(error, "the stream \"%s\" is listed twice", settings->streams.items[i]);
    }
    return kafka_parse_start(settings->start_from, &settings->start, error);
}

#define OWN(name, type, field) SETTING(name, type, struct write_behind_settings, field)

static const struct setting settings[] = {
    {OWN("topics", SETTING_STRING_LIST, topics), .check = kafka_check_topic,
     .help = "Kafka topics of write messages: names, or patterns starting with `^`."},
    {OWN("streams", SETTING_STRING_LIST, streams), .check = check_stream,
     .help = "Redis streams whose entries each hold a write message in the field `write`. The worker trims "
             "them. Needs Redis 6.2 or later."},
    {OWN(NULL, SETTING_INLINE, apply), .section = &apply_section},
    {OWN("start_from", SETTING_STRING, start_from), .fallback = "earliest", .check = check_start,
     .help = "Where a partition or stream with no checkpoint starts: `earliest`, `latest`, a time such as "
             "`2026-03-01T08:00:00Z`, or a duration before now. It applies once, to those that exist at the "
             "first start."},
    {OWN("wal_dir", SETTING_STRING, wal_dir), .fallback = "./wal", .check = check_directory,
     .help = "The directory of the write-ahead log, created if need be. Each instance needs its own."},
    {OWN("wal_max_size", SETTING_SIZE, wal_max_size), .fallback = "1GB", .least = "1MB",
     .help = "The WAL's size limit. Flushed segments are deleted first; after that the worker stops reading "
             "until MySQL catches up."},
    {OWN("keep_after_flush", SETTING_DURATION, keep_after_flush_ms), .fallback = "15m", .most = "30d",
     .help = "How long the WAL and the streams keep what MySQL already has, so that it can be written again "
             "if a failover forgets it. Set it above your replicas' worst lag."},
    {OWN("stream_keep_entries", SETTING_INTEGER, stream_keep_entries), .fallback = "100000",
     .help = "Above this length, a stream's flushed entries are trimmed without waiting for "
             "`keep_after_flush`. Entries that MySQL lacks are never trimmed."},
    {OWN("flush_interval", SETTING_DURATION, flush_interval_ms), .fallback = "100ms", .most = "24h",
     .help = "How long a write waits for others to share its transaction. A longer wait merges more writes, "
             "but delays them."},
    {OWN("flush_max_messages", SETTING_INTEGER, flush_max_messages), .fallback = "100000", .least = "1",
     .most = "1000000",
     .help = "The most messages in one transaction. Flushes grow towards it while there is a backlog and "
             "they take under a second."},
    {OWN("flushers", SETTING_INTEGER, flushers), .fallback = "4", .least = "1", .most = "64",
     .help = "The most MySQL connections that write at once. Each partition or stream uses one of them. One "
             "more is opened for those that wait for a lock."},
    {OWN("max_rows_per_second", SETTING_INTEGER, max_rows_per_second), .fallback = "0", .most = "100000000",
     .help = "This instance's limit on rows written, counted after merging; 0 is none. The excess waits in "
             "the WAL."},
    {OWN("takeover_after", SETTING_DURATION, takeover_after_ms), .fallback = "10s", .least = "2s",
     .most = "1h",
     .help = "How long a dead or frozen instance keeps its streams and its locks in MySQL. For partitions, "
             "Kafka's `session.timeout.ms` decides."},
    {0},
};

const struct setting_section write_behind_section = {sizeof(struct write_behind_settings), settings, finish};

const struct write_behind_settings *write_behind_settings_of(const struct configuration *configuration)
{
    return configuration_part_settings(configuration, WRITE_BEHIND_PART);
}

bool write_behind_require_database(const struct configuration *configuration, const char *user,
                                   struct error *error)
{
    return configuration_require(configuration->mysql, "mysql", user, error) &&
           (*configuration->mysql->url.path ||
            error_set(error, "%s keeps its checkpoints in the database of mysql.url, which names none",
                      user));
}

struct protected_keys protected_keys_of(const struct configuration *configuration, struct arena *arena)
{
    const struct write_behind_settings *write_behind = write_behind_settings_of(configuration);
    struct protected_keys keys = {.count = write_behind ? write_behind->streams.count : 0};
    keys.streams = ARENA_NEW(arena, struct text, keys.count);
    for (size_t i = 0; i < keys.count; i++)
        keys.streams[i] = text_from(write_behind->streams.items[i]);
    return keys;
}
