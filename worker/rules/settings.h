#pragma once

#include "common/config/setting.h"
#include "worker/changes/producer_settings.h"

enum { LONGEST_SECOND_DELETE_MS = 10 * 60 * 1000 };

enum key_encoding { KEY_ENCODING_PLAIN, KEY_ENCODING_JAVA };
enum gap_handling { ON_GAP_SWEEP, ON_GAP_REPORT };
enum snapshot_handling { SNAPSHOTS_DELETE, SNAPSHOTS_SKIP };

extern const char *const key_encoding_names[];

/* The part of the `invalidate` section that says what a message means. */
struct rule_settings {
    struct string_list change_topics, message_topics; /* names, or patterns that start with ^ */
    int64_t second_delete_after_ms;
    struct string_list allowed_prefixes;
    enum key_encoding key_encoding;
    enum snapshot_handling snapshots;
    enum gap_handling on_gap;
    const char *time_zone_name;
    struct section_list feeds; /* of struct producer_settings */
    struct section_list rules; /* of struct rule */

    GTimeZone *time_zone;
};

/* For SETTING_INLINE. Templates are compiled as it is read. */
extern const struct setting_section rule_settings_section;

/* For metric labels and logs; no two rules share one. `index` is an effect's `rule`, or EFFECT_NO_RULE. */
const char *rules_name(const struct rule_settings *settings, int index);

/* The name of a rule without `cache_aside: true` that can match the same table as these two patterns, in
 * which * is a wildcard; NULL if there is none. */
const char *rules_cover_table(const struct rule_settings *settings, const char *database, const char *table);

/* The settings that the service needs but `explain` doesn't: a source to read, and rules for the changes. */
MUST_CHECK bool rules_validate_for_service(const struct rule_settings *settings, bool reads_binlog,
                                           struct error *error);
