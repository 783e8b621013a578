#pragma once

#include <stdatomic.h>

#include "common/redis/settings.h"

/* Looks at a bounded sample of each primary's keys for one of a given form. It blocks. */

enum key_sample_result { KEY_SAMPLE_HAS_ONE, KEY_SAMPLE_HAS_NONE, KEY_SAMPLE_UNKNOWN };

/* `pattern` is for SCAN, and `form` a GRegex pattern that narrows it, as in a sweep. */
enum key_sample_result key_sample_search(const struct redis_settings *redis, struct text pattern,
                                         const char *form, const atomic_bool *is_cancelled);
