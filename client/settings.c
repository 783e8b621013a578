#include "client/settings.h"

static bool check_topic(const char *topic, struct error *error)
{
    if (kafka_is_pattern(topic))
        return error_set(error, "messages go to one topic, not to a pattern");
    return kafka_check_topic(topic, error);
}

static bool finish(void *object, struct arena *arena, struct error *error)
{
    (void)arena;
    const struct client_settings *settings = object;
    if ((settings->delete_topic || settings->write_topic) && !settings->kafka)
        return error_set(error, "delete_topic and write_topic need the section \"kafka\"");
    return !(settings->write_topic && settings->write_stream) ||
           error_set(error, "set write_topic or write_stream, not both");
}

static const struct setting breaker_settings[] = {
    {SETTING("failures", SETTING_INTEGER, struct breaker_settings, failures), .fallback = "5",
     .help =
         "Consecutive failures after which calls to a Redis node, or the loader, pause. 0 turns this off."},
    {SETTING("pause", SETTING_DURATION, struct breaker_settings, pause_ms), .fallback = "1s", .least = "1ms",
     .most = "1h", .help = "How long calls pause before one trial call."},
    {0},
};
static const struct setting_section breaker_section = {sizeof(struct breaker_settings), breaker_settings,
                                                       NULL};

static const struct setting local_settings[] = {
    {SETTING("size", SETTING_SIZE, struct local_cache_settings, size), .required = true, .least = "1KB",
     .help = "Memory for values kept in this process. The least recently used go first."},
    {SETTING("ttl", SETTING_DURATION, struct local_cache_settings, ttl_ms), .fallback = "1m", .least = "1ms",
     .most = "365d", .help = "How long a value is kept there, unless its own TTL is shorter."},
    {SETTING("max_lag", SETTING_DURATION, struct local_cache_settings, max_lag_ms), .fallback = "1s",
     .least = "200ms", .most = "1h",
     .help = "How far behind invalidations the local cache may fall before it is bypassed."},
    {0},
};
static const struct setting_section local_section = {sizeof(struct local_cache_settings), local_settings,
                                                     NULL};

static const struct setting settings[] = {
    {SETTING("redis", SETTING_SECTION, struct client_settings, redis), .section = &redis_section,
     .required = true, .help = "As for the worker."},
    {SETTING("kafka", SETTING_SECTION, struct client_settings, kafka), .section = &kafka_section,
     .help = "As for the worker."},
    {SETTING("connections", SETTING_INTEGER, struct client_settings, connections), .fallback = "16",
     .least = "1", .most = "1024", .help = "The most connections to each Redis primary. Loads hold none."},
    {SETTING("ttl", SETTING_DURATION, struct client_settings, ttl_ms), .fallback = "10m", .least = "1ms",
     .most = "3650d", .help = "The default TTL of entries."},
    {SETTING("absent_ttl", SETTING_DURATION, struct client_settings, absent_ttl_ms), .fallback = "30s",
     .most = "3650d",
     .help = "How long a missing row is remembered, unless the TTL is shorter. 0 turns this off."},
    {SETTING("tag_ttl", SETTING_DURATION, struct client_settings, tag_ttl_ms), .fallback = "7d",
     .least = "1ms", .most = "3650d", .help = "A tag's TTL. Its expiry invalidates its entries."},
    {SETTING("lease", SETTING_DURATION, struct client_settings, lease_ms), .fallback = "5s", .least = "1ms",
     .most = "1h", .help = "How long a load may take and still be cached, and how long others wait for it."},
    {SETTING("max_loads", SETTING_INTEGER, struct client_settings, max_loads), .fallback = "16", .least = "1",
     .most = "1000000", .help = "The most loaders that run at once."},
    {SETTING("load_wait", SETTING_DURATION, struct client_settings, load_wait_ms), .fallback = "2s",
     .most = "1h", .help = "How long a fetch waits for its turn to load."},
    {SETTING("breaker", SETTING_GROUP, struct client_settings, breaker), .section = &breaker_section,
     .help = "The circuit breakers."},
    {SETTING("local_cache", SETTING_SECTION, struct client_settings, local_cache), .section = &local_section,
     .help = "A cache in this process. It needs the worker's `invalidate.broadcast`."},
    {SETTING("delete_topic", SETTING_STRING, struct client_settings, delete_topic), .check = check_topic,
     .help = "One of the worker's `invalidate.message_topics`."},
    {SETTING("write_topic", SETTING_STRING, struct client_settings, write_topic), .check = check_topic,
     .help = "One of the worker's `write_behind.topics`."},
    {SETTING("write_stream", SETTING_STRING, struct client_settings, write_stream),
     .help = "One of the worker's `write_behind.streams`."},
    {SETTING("database", SETTING_STRING, struct client_settings, database),
     .help = "The database of the worker's `mysql.url`, for writes that name a bare table."},
    {SETTING("send_timeout", SETTING_DURATION, struct client_settings, send_timeout_ms), .fallback = "10s",
     .least = "100ms", .most = "1h", .help = "How long Kafka may take to acknowledge a message."},
    {0},
};

const struct setting_section client_section = {sizeof(struct client_settings), settings, finish};
