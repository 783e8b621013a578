#include "common/config/reader.h"
#include "worker/audit/audit.h"
#include "worker/config/invalidate_settings.h"
#include "worker/rules/rule.h"

enum { DELIVERY_MS = 2000 };

static const struct setting settings[] = {
    {SETTING("every", SETTING_DURATION, struct audit_settings, every_ms), .fallback = "5m", .least = "100ms",
     .most = "30d", .help = "The pause between audits. Each instance audits separately."},
    {SETTING("sample", SETTING_INTEGER, struct audit_settings, sample), .fallback = "1000",
     .help = "How many keys of each rule are compared, shared among the primaries. 0 is all of them."},
    {SETTING("grace", SETTING_DURATION, struct audit_settings, grace_ms), .most = "1h",
     .help = "How long a key must differ from MySQL to count as stale. The default is the longest "
             "`second_delete_after`, plus 2s."},
    {SETTING("keys_per_second", SETTING_INTEGER, struct audit_settings, keys_per_second), .fallback = "50000",
     .help =
         "The most keys that `SCAN` looks at in a second, whether or not they are a rule's. 0 is no limit."},
    {SETTING("repair", SETTING_BOOL, struct audit_settings, repairs), .fallback = "false",
     .help =
         "Makes the service delete the stale keys that it finds. The command does so only with `--repair`."},
    {0},
};

const struct setting_section audit_section = {sizeof(struct audit_settings), settings, NULL};

struct audit_settings audit_settings_of(const struct configuration *configuration)
{
    const struct audit_settings *configured = configuration_part_settings(configuration, "audit");
    const struct rule_settings *invalidate = rule_settings_of(configuration);
    struct audit_settings chosen = {0};
    AUTO_ARENA(arena);
    struct error error;
    if (configured)
        chosen = *configured;
    else if (!config_read("audit", TEXT("{}"), &audit_section, &chosen, &arena, &error))
        g_error("%s", error.message);
    int64_t longest_ms = invalidate ? invalidate->second_delete_after_ms : 0;
    for (size_t i = 0; invalidate && i < invalidate->rules.count; i++)
        longest_ms = MAX(longest_ms, rules_at(invalidate, i)->second_delete_after_ms);
    if (chosen.grace_ms == SETTING_UNSET)
        chosen.grace_ms = longest_ms + DELIVERY_MS;
    return chosen;
}
