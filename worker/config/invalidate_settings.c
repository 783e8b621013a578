#include "worker/config/invalidate_settings.h"

#include "common/sql/name.h"
#include "worker/rules/rule.h"

static const struct setting feed_watch_settings[] = {
    {SETTING("timeout", SETTING_DURATION, struct feed_watch_settings, timeout_ms), .fallback = "30s",
     .least = "1s", .most = "24h",
     .help = "How long a change's event may take to arrive before the feed counts as silent. Heartbeats may "
             "pause for nearly twice as long."},
    {SETTING("ignore", SETTING_STRING_LIST, struct feed_watch_settings, ignored),
     .help =
         "Tables, as `database.table`, and topics of heartbeats that are not watched. `*` is a wildcard."},
    {0},
};
static const struct setting_section feed_watch_section = {sizeof(struct feed_watch_settings),
                                                          feed_watch_settings, NULL};

bool feed_watch_ignores(const struct feed_watch_settings *settings, const char *name)
{
    for (size_t i = 0; i < settings->ignored.count; i++) {
        if (name_matches(text_from(settings->ignored.items[i]), text_from(name)))
            return true;
    }
    return false;
}

static bool parse_server(const char *text, struct url *url, struct arena *arena, struct error *error)
{
    return url_parse(strstr(text, "://") ? text : arena_format(arena, "mysql://%s", text), 3306, NULL, url,
                     arena, error) &&
           (strcmp(url->scheme, "mysql") == 0 || strcmp(url->scheme, "mysqls") == 0 ||
            error_set(error, "write each as host:port, or as a mysql:// or mysqls:// URL"));
}

static bool parse_replicas(struct invalidate_settings *settings, struct arena *arena, struct error *error)
{
    settings->replica_urls = ARENA_NEW(arena, struct url, settings->replicas.count);
    for (size_t i = 0; i < settings->replicas.count; i++) {
        if (!parse_server(settings->replicas.items[i], &settings->replica_urls[i], arena, error))
            return error_prefix(error, "replicas");
    }
    return true;
}

static bool finish_binlog(void *object, struct arena *arena, struct error *error)
{
    static const char *of_tools[] = {"mysql.*", "*.heartbeat", "percona.checksums"};
    struct binlog_settings *settings = object;
    if (!settings->plain_tables.items)
        settings->plain_tables = (struct string_list){of_tools, G_N_ELEMENTS(of_tools)};
    return (*settings->state_dir || error_set(error, "state_dir is empty")) &&
           (!settings->url_text || parse_server(settings->url_text, &settings->url, arena, error) ||
            error_prefix(error, "url"));
}

static bool check_table(const char *name, struct error *error)
{
    struct text database, table;
    return feed_split_table(name, &database, &table, error);
}

static const struct setting binlog_settings[] = {
    {SETTING("plain_tables", SETTING_STRING_LIST, struct binlog_settings, plain_tables), .check = check_table,
     .help = "Tables with no triggers or cascades, as `database.table` with `*` allowed. A statement that is "
             "logged without its rows sweeps every rule, unless it writes only to these. By default "
             "`mysql.*`, `*.heartbeat` and `percona.checksums`."},
    {SETTING("state_dir", SETTING_STRING, struct binlog_settings, state_dir), .fallback = "./state",
     .help = "Where each instance keeps a copy of its position, in case Redis loses it. The directory is "
             "created if missing."},
    {SETTING("url", SETTING_SECRET, struct binlog_settings, url_text),
     .help = "Where to read the binlog if `mysql.url` leads to a proxy that can't send it, as `host:port` or "
             "a URL. "
             "The account defaults to that of `mysql`."},
    {0},
};
static const struct setting_section binlog_section = {sizeof(struct binlog_settings), binlog_settings,
                                                      finish_binlog};

static bool finish(void *object, struct arena *arena, struct error *error)
{
    struct invalidate_settings *settings = object;
    const struct string_list lists[] = {settings->rules.change_topics, settings->rules.message_topics};
    settings->topics.items = ARENA_NEW(arena, const char *, lists[0].count + lists[1].count);
    for (size_t list = 0; list < G_N_ELEMENTS(lists); list++) {
        for (size_t i = 0; i < lists[list].count; i++)
            settings->topics.items[settings->topics.count++] = lists[list].items[i];
    }
    settings->start = KAFKA_START_EARLIEST;
    return (!settings->start_from || kafka_parse_start(settings->start_from, &settings->start, error)) &&
           parse_replicas(settings, arena, error);
}

#define FIELD(name, type, field) SETTING(name, type, struct invalidate_settings, field)

static const struct setting settings[] = {
    {FIELD(NULL, SETTING_INLINE, rules), .section = &rule_settings_section},
    {FIELD("binlog", SETTING_SECTION, binlog), .section = &binlog_section, .is_switch = true,
     .help = "Reads changes straight from the binlog of `mysql`. Write `binlog: true`, or these settings."},
    {FIELD("start_from", SETTING_STRING, start_from),
     .help =
         "Where a partition or a binlog with no stored position starts: `earliest`, `latest`, a time such as "
         "`2026-03-01T08:00:00Z`, or an age such as `1h`. It applies once, to the partitions that exist "
         "at the first start. Without it, a partition starts at `earliest`, and the binlog starts at its end "
         "with a sweep of the rules' keys."},
    {FIELD("max_deletes_per_second", SETTING_INTEGER, max_deletes_per_second), .fallback = "0",
     .help =
         "Caps this instance's first deletes, so that a bulk update can't empty the cache at once. Keys then "
         "stay stale for as long as they queue. 0 means no cap."},
    {FIELD("sweep_keys_per_second", SETTING_INTEGER, sweep_keys_per_second), .fallback = "500000",
     .least = "100", .help = "How many keys a sweep examines each second on each node."},
    {FIELD("paced_sweep_deletes_per_second", SETTING_INTEGER, paced_sweep_deletes_per_second),
     .fallback = "2000",
     .help = "How many keys this instance deletes each second when it sweeps after a gap, or after DDL that "
             "may change values. Each can cost MySQL a read. 0 means no cap."},
    {FIELD("prefix_index", SETTING_SIZE, prefix_index_bytes), .fallback = "64MB",
     .help =
         "Memory for the names of the keys under the rules' `prefixes` and `allowed_prefixes`, at about 130 "
         "bytes per key plus its length. A prefix whose keys don't fit is swept. 0 turns the index off."},
    {FIELD("lookup_rows_per_second", SETTING_INTEGER, lookup_rows_per_second), .fallback = "50000",
     .help = "The most rows per second that each rule's lookup reads when it pages through a large result. 0 "
             "means no cap."},
    {FIELD("buffer", SETTING_SIZE, buffer_bytes), .fallback = "64MB", .least = "64KB",
     .help = "Memory for pending first and second deletes, at about 20 bytes per short key in a backlog. "
             "When it is full, reading stops."},
    {FIELD("redo_window", SETTING_DURATION, redo_window_ms), .fallback = "15m",
     .help = "How far back deletes are redone on a Redis node that has lost its marker."},
    {FIELD("replicas", SETTING_STRING_LIST, replicas),
     .help = "MySQL replicas that the cache is filled from, as `host:port` or URLs; the account defaults to "
             "that of `mysql`. The delay before a second delete starts once they all have the change."},
    {FIELD("max_replica_wait", SETTING_DURATION, max_replica_wait_ms), .fallback = "30s", .least = "100ms",
     .most = "10m",
     .help = "After this long without the replicas, the second delete is made anyway, and a third once they "
             "catch up. An XA transaction or a stalled commit is reported after this long, or 30s if that is "
             "less."},
    {FIELD("broadcast", SETTING_BOOL, broadcast), .fallback = "false",
     .help = "Also lists each deleted key in the stream `cachewarden:broadcast`, for local caches."},
    {FIELD("broadcast_length", SETTING_INTEGER, broadcast_length), .fallback = "10000", .least = "10",
     .help = "About how many entries that stream keeps, each with up to 256 keys. A local cache that falls "
             "further behind clears itself."},
    {FIELD("feed_watch", SETTING_GROUP, feed_watch), .section = &feed_watch_section,
     .help = "Reports tables that change in MySQL without a change event. Without `mysql`, it reports "
             "stopped heartbeats."},
    {0},
};

const struct setting_section invalidate_section = {sizeof(struct invalidate_settings), settings, finish};

const struct invalidate_settings *invalidate_settings_of(const struct configuration *configuration)
{
    return configuration_part_settings(configuration, "invalidate");
}

const struct rule_settings *rule_settings_of(const struct configuration *configuration)
{
    const struct invalidate_settings *invalidate = invalidate_settings_of(configuration);
    return invalidate ? &invalidate->rules : NULL;
}

const char *invalidate_group_id(const struct configuration *configuration, struct arena *arena)
{
    return arena_format(arena, "%s.invalidate", configuration->kafka->group);
}

const char *invalidate_dead_letter_topic(const struct configuration *configuration, struct arena *arena)
{
    return arena_format(arena, "%s.dead-letters", configuration->kafka->group);
}

static struct mysql_settings other_server(const struct configuration *configuration, const struct url *url)
{
    struct mysql_settings replica = *configuration->mysql;
    replica.url.address = url->address;
    replica.url.path = ""; /* a replica that is far behind may not have the database yet */
    replica.uses_tls |= strcmp(url->scheme, "mysqls") == 0;
    if (url->user) {
        replica.url.user = url->user;
        replica.url.password = url->password;
        replica.url.password_file = NULL;
    }
    return replica;
}

struct mysql_settings invalidate_replica_settings(const struct configuration *configuration, size_t index)
{
    return other_server(configuration, &invalidate_settings_of(configuration)->replica_urls[index]);
}

struct mysql_settings invalidate_binlog_server(const struct configuration *configuration)
{
    const struct binlog_settings *binlog = invalidate_settings_of(configuration)->binlog;
    return binlog->url_text ? other_server(configuration, &binlog->url) : *configuration->mysql;
}

bool invalidate_reads_binlog(const struct configuration *configuration)
{
    return invalidate_settings_of(configuration) && invalidate_settings_of(configuration)->binlog;
}

bool invalidate_reads_kafka(const struct configuration *configuration)
{
    return invalidate_settings_of(configuration) && invalidate_settings_of(configuration)->topics.count > 0;
}

bool invalidate_has_lookups(const struct configuration *configuration)
{
    const struct rule_settings *rules = rule_settings_of(configuration);
    for (size_t i = 0; i < rules->rules.count; i++) {
        if (rules_at(rules, i)->lookup_text)
            return true;
    }
    return false;
}

bool invalidate_validate_lookups(const struct configuration *configuration, struct error *error)
{
    return !invalidate_has_lookups(configuration) ||
           configuration_require(configuration->mysql, "mysql", "a rule's `lookup`", error);
}

bool invalidate_validate(const struct configuration *configuration, struct error *error)
{
    const struct invalidate_settings *invalidate = invalidate_settings_of(configuration);
    return (invalidate->topics.count == 0 ||
            configuration_require(configuration->kafka, "kafka", "invalidate", error)) &&
           (!invalidate->binlog ||
            configuration_require(configuration->mysql, "mysql", "invalidate.binlog", error)) &&
           configuration_require(configuration->redis, "redis", "invalidate", error) &&
           (invalidate->replicas.count == 0 ||
            configuration_require(configuration->mysql, "mysql", "invalidate.replicas", error)) &&
           invalidate_validate_lookups(configuration, error) &&
           rules_validate_for_service(&invalidate->rules, invalidate->binlog, error);
}
