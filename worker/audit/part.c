#include "common/metrics.h"
#include "worker/audit/audit.h"

METRIC(ratio_metric, METRIC_GAUGE, "audit_stale_ratio",
       "The share of this rule's sampled keys that the last audit found stale. Absent if that audit failed, "
       "and NaN if it could compare no key.",
       "rule");
METRIC(keys_metric, METRIC_COUNTER, "audit_keys_total",
       "Keys that audits have compared with MySQL, by result: current or stale.", "rule", "result");
METRIC(repairs_metric, METRIC_COUNTER, "audit_repairs_total", "Stale keys that audits have deleted.", "rule");

struct auditing {
    struct session *session;
    bool dry_run;
};

static bool audit_rule(struct auditing *auditing, const struct refresh_rule *rule, struct error *error)
{
    struct audit audit = {.settings = audit_settings_of(auditing->session->latest), .rule = rule};
    audit.settings.repairs &= !auditing->dry_run;
    struct series *ratio = metric_series(&ratio_metric, rule->name);
    if (!audit_run(auditing->session, &audit, error)) {
        series_hide(ratio);
        return false;
    }
    if (audit.stale > 0 && !(series_value(ratio) > 0))
        log_warning("audit: %" G_GINT64_FORMAT " of %" G_GINT64_FORMAT
                    " keys of %s are stale; `cachewarden audit` lists them",
                    audit.stale, audit.checked, rule->name);
    series_set(ratio, audit_stale_ratio(&audit));
    series_add(metric_series(&keys_metric, rule->name, "current"), (double)(audit.checked - audit.stale));
    series_add(metric_series(&keys_metric, rule->name, "stale"), (double)audit.stale);
    series_add(metric_series(&repairs_metric, rule->name), (double)audit.repaired);
    return true;
}

static void take_new_rules(struct auditing *auditing)
{
    const struct configuration *old = configuration_hold(auditing->session->latest);
    if (session_take_offer(auditing->session)) {
        for (size_t i = 0; i < refresh_settings_of(old)->rules.count; i++)
            series_hide(metric_series(&ratio_metric, refresh_rule_at(refresh_settings_of(old), i)->name));
    }
    configuration_release(old);
}

static void *run(void *context)
{
    struct auditing *auditing = context;
    do {
        take_new_rules(auditing);
        const struct refresh_settings *refresh = refresh_settings_of(auditing->session->latest);
        struct error error;
        bool is_sound = true;
        for (size_t i = 0; i < refresh->rules.count; i++)
            is_sound &= audit_rule(auditing, refresh_rule_at(refresh, i), &error);
        session_report(auditing->session, is_sound ? NULL : &error);
    } while (session_wait(auditing->session, audit_settings_of(auditing->session->latest).every_ms));
    return NULL;
}

static bool validate(const struct configuration *configuration, struct error *error)
{
    return refresh_require(configuration, "audit", NULL, error);
}

static void check(const struct configuration *configuration, struct findings *findings)
{
    findings_ok(findings, "audit counts a key as stale after %.1f s",
                (double)audit_settings_of(configuration).grace_ms / 1000);
}

static void *start(const struct configuration *configuration, bool dry_run, struct error *error)
{
    (void)error;
    struct auditing *auditing = g_new(struct auditing, 1);
    *auditing = (struct auditing){session_new("audit", configuration), dry_run};
    session_start(auditing->session, run, auditing);
    return auditing;
}

static void describe(void *running, cJSON *status)
{
    cJSON_AddNumberToObject(status, "checked_keys", metric_total(&keys_metric));
    session_describe(((struct auditing *)running)->session, status);
}

static void reload(void *running, const struct configuration *configuration)
{
    session_offer(((struct auditing *)running)->session, configuration);
}

static void stop(void *running, int64_t deadline_ms)
{
    (void)deadline_ms;
    struct auditing *auditing = running;
    session_free(auditing->session);
    g_free(auditing);
}

PART(audit_part) = {
    .name = "audit",
    .help = "Makes the service compare samples of the `refresh` rules' keys with MySQL. The `audit` command "
            "works without this section.",
    .section = &audit_section,
    .validate = validate,
    .check = check,
    .start = start,
    .describe = describe,
    .reload = reload,
    .stop = stop,
};
