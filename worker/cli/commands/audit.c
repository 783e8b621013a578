#include "worker/audit/audit.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/json/output.h"
#include "worker/cli/command.h"
#include "worker/cli/options.h"
#include "worker/session/key_scan.h"

enum { MOST_LISTED_KEYS = 100 };

static gboolean as_json, repairs, takes_all;
static char *sample_text, *grace_text, *rate_text;

static void list_key(void *keys, struct text key)
{
    AUTO_ARENA(arena);
    if (cJSON_GetArraySize(keys) < MOST_LISTED_KEYS)
        cJSON_AddItemToArray(keys, cJSON_CreateString(key_printable(key, &arena)));
}

static void print_as_json(const struct audit *audit, cJSON *keys)
{
    cJSON *report = cJSON_CreateObject();
    cJSON_AddStringToObject(report, "rule", audit->rule->name);
    cJSON_AddNumberToObject(report, "checked", (double)audit->checked);
    cJSON_AddNumberToObject(report, "stale", (double)audit->stale);
    cJSON_AddNumberToObject(report, "stale_ratio", audit_stale_ratio(audit));
    cJSON_AddNumberToObject(report, "uncomparable", (double)audit->uncomparable);
    cJSON_AddNumberToObject(report, "repaired", (double)audit->repaired);
    cJSON_AddItemReferenceToObject(report, "stale_keys", keys);
    json_print_line(report);
}

static void print_as_text(const struct audit *audit, cJSON *keys)
{
    if (audit->uncomparable > 0)
        printf("%s: %" PRId64 " keys can't be compared, as they hold another type or format\n",
               audit->rule->name, audit->uncomparable);
    if (isnan(audit_stale_ratio(audit)))
        return;
    printf("%s: %" PRId64 " of %" PRId64 " keys are stale (%.2f%%)%s\n", audit->rule->name, audit->stale,
           audit->checked, 100 * audit_stale_ratio(audit), audit->repaired > 0 ? ", and were deleted" : "");
    const cJSON *key;
    cJSON_ArrayForEach (key, keys) {
        printf("  %s\n", cJSON_GetStringValue(key));
    }
    if (audit->stale > MOST_LISTED_KEYS)
        printf("  and %" PRId64 " more\n", audit->stale - MOST_LISTED_KEYS);
}

/* False if it failed, or has left stale keys. */
static bool audit_rule(struct session *session, const struct audit_settings *settings,
                       const struct refresh_rule *rule)
{
    struct error error;
    struct progress progress = {.action = "auditing", .unit = "keys", .total = settings->sample};
    cJSON *keys = cJSON_CreateArray();
    struct audit audit = {.settings = *settings, .rule = rule, .found_stale = list_key, .context = keys};
    session->progress = &progress;
    bool is_done = audit_run(session, &audit, &error);
    progress_clear(&progress);
    session->progress = NULL;
    if (audit.is_complete)
        (as_json ? print_as_json : print_as_text)(&audit, keys);
    if (!is_done)
        log_error("%s", error.message);
    cJSON_Delete(keys);
    return is_done && audit.stale == audit.repaired;
}

static enum exit_status run(const struct invocation *invocation)
{
    const struct configuration *configuration = invocation->configuration;
    struct error error;
    struct audit_settings settings = audit_settings_of(configuration);
    settings.repairs = repairs;
    settings.sample = takes_all ? 0 : settings.sample;
    if (!refresh_require(configuration, "audit", invocation->arguments, &error) ||
        !option_read("sample", SETTING_INTEGER, "0", sample_text, &settings.sample, &error) ||
        !option_read("grace", SETTING_DURATION, "0", grace_text, &settings.grace_ms, &error) ||
        !option_read("rate", SETTING_INTEGER, "0", rate_text, &settings.keys_per_second, &error))
        return command_fail(EXIT_USAGE, &error);
    const struct refresh_settings *refresh = refresh_settings_of(configuration);
    g_autoptr(session_t) session = session_new("audit", configuration);
    bool is_clean = true;
    for (size_t i = 0; i < refresh->rules.count; i++) {
        if (refresh_rule_is_named(refresh_rule_at(refresh, i), invocation->arguments))
            is_clean &= audit_rule(session, &settings, refresh_rule_at(refresh, i));
    }
    return is_clean ? EXIT_OK : EXIT_FAILED;
}

static const GOptionEntry options[] = {
    {"repair", 0, 0, G_OPTION_ARG_NONE, &repairs, "Delete the stale keys", NULL},
    {"sample", 0, 0, G_OPTION_ARG_FILENAME, &sample_text,
     "Keys to compare for each rule (default: audit.sample)", "N"},
    {"all", 0, 0, G_OPTION_ARG_NONE, &takes_all, "Compare every key", NULL},
    {"grace", 0, 0, G_OPTION_ARG_FILENAME, &grace_text,
     "How long a key must differ from MySQL to count as stale (default: audit.grace)", "TIME"},
    {"rate", 0, 0, G_OPTION_ARG_FILENAME, &rate_text, "Keys scanned a second (audit.keys_per_second)", "N"},
    {"json", 0, 0, G_OPTION_ARG_NONE, &as_json, "Print a line of JSON for each rule", NULL},
    {0},
};

COMMAND(audit_command) = {.name = "audit",
                          .arguments = "[RULE...]",
                          .summary = "Compare cached keys with MySQL, and report the stale ones",
                          .options = options,
                          .run = run};
