#pragma once

#include "worker/changes/table_types.h"
#include "worker/rules/lookup_query.h"
#include "worker/rules/settings.h"
#include "worker/rules/template.h"

/* One entry of `rules`, as written and as compiled. */

enum truncate_handling { ON_TRUNCATE_SWEEP, ON_TRUNCATE_REPORT, ON_TRUNCATE_SWEEP_ALL };
enum target_kind { TARGET_KEY, TARGET_TAG, TARGET_HASH_FIELD, TARGET_PREFIX };

/* One thing to delete for each row. */
struct rule_target {
    enum target_kind kind;
    int index; /* in its rule */
    struct key_template key;
    struct key_template field; /* of a hash */
    uint64_t columns;          /* that either uses */
};

struct table_pattern {
    struct text database; /* empty for any */
    struct text table;
};

struct rule {
    const char *name;
    const char *table_text;
    struct string_list excluded_text;
    const char *lookup_text;
    struct string_list keys, prefixes, tags;
    struct section_list hash_fields;
    struct string_map column_types;
    struct string_list ignored_columns;
    const char *null_as;
    int64_t copies;
    int64_t second_delete_after_ms;
    enum key_encoding key_encoding, field_encoding;
    enum truncate_handling on_truncate;
    bool cache_aside;
    bool allows_cascades;

    int index;
    struct table_pattern pattern;
    struct table_pattern *excluded;
    struct rule_target *targets;
    size_t target_count;
    struct template_columns columns;
    struct table_types configured_types;
    struct lookup_query lookup;
    struct rule_target lookup_target; /* stands for the targets that use the lookup, until it has been made */
    uint64_t columns_beside_found;    /* those of the changed row that they use */
};

extern const struct setting_section rule_section;

static inline const struct rule *rules_at(const struct rule_settings *settings, size_t index)
{
    return (const struct rule *)settings->rules.items + index;
}

static inline bool rule_target_uses_lookup(const struct rule_target *target)
{
    return target->key.uses_lookup || target->field.uses_lookup;
}

bool rule_matches_table(const struct rule *rule, struct text database, struct text table);

/* True if every table that matches these two patterns is excluded. */
bool rule_excludes(const struct rule *rule, struct text database, struct text table);

bool rule_ignores_column(const struct rule *rule, struct text column);
