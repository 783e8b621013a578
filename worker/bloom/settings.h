#pragma once

#include "worker/config/configuration.h"

struct bloom_filter {
    const char *name;
    const char *table_text;
    const char *column;
    struct string_list topics;
    double error_rate;
    int64_t capacity;
    int64_t rebuild_every_ms;
    int64_t longest_write_ms;
    int64_t most_lag_ms;
    int64_t most_silence_ms;
    int64_t feed_timeout_ms;
    int64_t id_headroom;
    int64_t rows_per_second;

    const char *database, *table;
    struct text key;
};

struct bloom_settings {
    struct section_list filters; /* of struct bloom_filter */
};

extern const struct setting_section bloom_section;

/* The filter's own topics, or else the change topics of `invalidate`. May be empty. */
struct string_list bloom_filter_topics(const struct bloom_filter *filter,
                                       const struct configuration *configuration);
