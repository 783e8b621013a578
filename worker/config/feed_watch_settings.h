#pragma once

#include "common/config/setting.h"

struct feed_watch_settings {
    int64_t timeout_ms;
    struct string_list ignored;
};

extern const struct setting_section feed_watch_section;

/* `name` is "database.table", or a topic of heartbeats. */
bool feed_watch_ignores(const struct feed_watch_settings *settings, const char *name);
