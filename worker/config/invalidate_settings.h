#pragma once

#include "worker/config/configuration.h"
#include "worker/rules/settings.h"

struct feed_watch_settings {
    int64_t timeout_ms;
    struct string_list ignored;
};

struct binlog_settings {
    const char *state_dir;
    const char *url_text;
    struct string_list plain_tables;

    struct url url; /* from url_text, if that is set */
};

struct invalidate_settings {
    struct rule_settings rules;
    struct binlog_settings *binlog; /* NULL unless it is read */
    const char *start_from;         /* NULL if it is left out */
    int64_t max_deletes_per_second;
    int64_t sweep_keys_per_second;
    int64_t paced_sweep_deletes_per_second;
    int64_t prefix_index_bytes;
    int64_t lookup_rows_per_second;
    int64_t buffer_bytes;
    int64_t redo_window_ms;
    struct string_list replicas;
    int64_t max_replica_wait_ms;
    bool broadcast;
    int64_t broadcast_length;
    struct feed_watch_settings feed_watch;

    int64_t start;             /* as kafka_parse_start gives it */
    struct string_list topics; /* of both kinds */
    struct url *replica_urls;
};

extern const struct setting_section invalidate_section;

/* NULL if the half is not configured. */
const struct invalidate_settings *invalidate_settings_of(const struct configuration *configuration);
const struct rule_settings *rule_settings_of(const struct configuration *configuration);

/* These two are allocated from the arena. */
const char *invalidate_group_id(const struct configuration *configuration, struct arena *arena);
const char *invalidate_dead_letter_topic(const struct configuration *configuration, struct arena *arena);

/* The primary's settings with one replica's address, and its account and TLS if its URL has them. */
struct mysql_settings invalidate_replica_settings(const struct configuration *configuration, size_t index);

/* The same for the server whose binlog is read. */
struct mysql_settings invalidate_binlog_server(const struct configuration *configuration);

/* Whether the configuration has invalidation read the binlog, and whether it has it read any topic. */
bool invalidate_reads_binlog(const struct configuration *configuration);
bool invalidate_reads_kafka(const struct configuration *configuration);
bool invalidate_has_lookups(const struct configuration *configuration);

/* `name` is "database.table", or a topic of heartbeats. */
bool feed_watch_ignores(const struct feed_watch_settings *settings, const char *name);

/* Fails if a rule has a lookup and there is no MySQL to ask. The next one includes this. */
MUST_CHECK bool invalidate_validate_lookups(const struct configuration *configuration, struct error *error);
MUST_CHECK bool invalidate_validate(const struct configuration *configuration, struct error *error);
