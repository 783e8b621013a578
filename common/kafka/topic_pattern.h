#pragma once

#include <glib.h>

#include "common/config/setting.h"

/* Settings list topics by name, or by a pattern that starts with ^. A pattern is a Perl-compatible regular
 * expression, as Java's nearly are, and need not match to the end of the name. librdkafka never sees one,
 * because its dialect depends on how it was built. */

/* A `check` for such settings. */
bool kafka_check_topic(const char *name_or_pattern, struct error *error);

static inline bool kafka_is_pattern(const char *name_or_pattern)
{
    return name_or_pattern[0] == '^';
}

/* Safe from any thread. A pattern that fails the check matches nothing. */
bool kafka_topic_matches(const char *name_or_pattern, const char *topic);
bool kafka_topics_cover(struct string_list topics, const char *topic);

/* For asking about many topics: the patterns are compiled once. The list must outlive the matcher. */
struct kafka_matcher *kafka_matcher_new(struct string_list topics, struct arena *arena);
bool kafka_matcher_covers(const struct kafka_matcher *matcher, const char *topic);

bool kafka_is_legal_name(const char *name);
