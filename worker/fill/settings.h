#pragma once

#include "worker/config/configuration.h"
#include "worker/rules/template.h"

/* Keys whose values a query gives: what `refresh`, `warm` and `audit` work on. */

enum { REFRESH_MOST_COLUMNS = 8 };

struct refresh_rule {
    const char *name;
    const char *key;
    const char *query;
    const char *hot_condition;
    int64_t ttl_ms, stale_for_ms; /* without a TTL, the rule is only for audits */
    bool on_change;
    int64_t every_ms;

    struct key_template template; /* it starts with a literal */
    struct template_columns columns;
};

/* Sets `template` and `columns` from `key`. */
MUST_CHECK bool refresh_rule_compile_key(struct refresh_rule *rule, struct arena *arena, struct error *error);

struct refresh_settings {
    struct section_list rules; /* of struct refresh_rule */
    int64_t keys_per_second;
    int64_t lease_ms;
    int64_t most_pending;
};

extern const struct setting_section refresh_section;

/* NULL if the configuration has no such section. */
const struct refresh_settings *refresh_settings_of(const struct configuration *configuration);

static inline const struct refresh_rule *refresh_rule_at(const struct refresh_settings *settings,
                                                         size_t index)
{
    return (const struct refresh_rule *)settings->rules.items + index;
}

static inline struct text refresh_rule_prefix(const struct refresh_rule *rule)
{
    return rule->template.parts[0].text;
}

static inline bool refresh_rule_may_write(const struct refresh_rule *rule)
{
    return rule->ttl_ms != SETTING_UNSET;
}

/* Fails unless the configuration has rules, Redis and MySQL, and a rule for each of the names. */
MUST_CHECK bool refresh_require(const struct configuration *configuration, const char *user,
                                char *const *names, struct error *error);

/* True if the list, which ends with NULL, has the rule's name or is empty. */
bool refresh_rule_is_named(const struct refresh_rule *rule, char *const *names);
