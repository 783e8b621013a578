#pragma once

#include "worker/config/apply_settings.h"
#include "worker/config/configuration.h"
#include "worker/rules/protected_keys.h"

#define WRITE_BEHIND_PART "write_behind"
#define WRITE_BEHIND_GROUP_SUFFIX ".write-behind"

enum { STREAM_KEY_MAX = 500 };

struct write_behind_settings {
    struct string_list topics;
    struct string_list streams;
    const char *start_from;
    const char *wal_dir;
    int64_t wal_max_size;
    int64_t keep_after_flush_ms;
    int64_t stream_keep_entries;
    int64_t flush_interval_ms;
    int64_t flush_max_messages;
    int64_t flushers;
    int64_t max_rows_per_second;
    int64_t takeover_after_ms;
    struct apply_settings apply;

    int64_t start; /* start_from, as kafka_parse_start gives it */
};

extern const struct setting_section write_behind_section;

/* NULL if the file has no such section. */
const struct write_behind_settings *write_behind_settings_of(const struct configuration *configuration);

/* Fails unless the configuration names a MySQL server and the database for the worker's tables. */
MUST_CHECK bool write_behind_require_database(const struct configuration *configuration, const char *user,
                                              struct error *error);

struct protected_keys protected_keys_of(const struct configuration *configuration, struct arena *arena);
