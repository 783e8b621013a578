#include "worker/cli/command.h"
#include "worker/cli/options.h"
#include "worker/fill/loader.h"

static gboolean as_json, dry_run, overwrites;
static char *condition, *rate_text;

static void print_counts(const struct refresh_rule *rule, const int64_t *counts)
{
    const char *const meanings[LOAD_RESULTS] = {
        [LOAD_FILLED] = dry_run ? "keys would be tried" : "keys filled",
        [LOAD_PRESENT] = "were cached, or being loaded",
        [LOAD_REVOKED] = "were invalidated meanwhile, or outlasted refresh.lease",
        [LOAD_NO_ROW] = "have no value",
        [LOAD_FOREIGN] = "hold another type or format, and were left",
        [LOAD_FAILED] = "failed",
    };
    struct tally tallies[LOAD_RESULTS + 1] = {0};
    for (int result = 0; result < LOAD_RESULTS; result++)
        tallies[result] = (struct tally){load_result_names[result], meanings[result], counts[result]};
    output_tallies(as_json, rule->name, tallies);
}

static bool warm_rule(struct session *session, const struct refresh_rule *rule, struct pacer *pacer)
{
    struct error error;
    struct progress progress = {.action = "warming", .unit = "keys"};
    struct loader loader = {
        .query = rule_query_open(session, rule, condition ? condition : rule->hot_condition, &error),
        .guard = &(struct format_guard){.session = session, .rule = rule, .is_thorough = true},
        .pacer = pacer,
        .lease_ms = refresh_settings_of(session->configuration)->lease_ms,
        .overwrites = overwrites,
        .dry_run = dry_run};
    session->progress = &progress;
    bool is_done = loader.query && loader_load_all(&loader, &error) &&
                   (loader.counts[LOAD_FAILED] == 0 ||
                    error_set(&error, "some keys are in a slot that is migrating; repeat this later"));
    progress_clear(&progress);
    session->progress = NULL;
    if (loader.query)
        print_counts(rule, loader.counts);
    if (!is_done)
        log_error("rule %s: %s", rule->name, error.message);
    rule_query_free(loader.query);
    return is_done;
}

static enum exit_status run(const struct invocation *invocation)
{
    const struct configuration *configuration = invocation->configuration;
    struct error error;
    if (!refresh_require(configuration, "warm", invocation->arguments, &error))
        return command_fail(EXIT_USAGE, &error);
    const struct refresh_settings *settings = refresh_settings_of(configuration);
    struct pacer pacer = {.per_second = settings->keys_per_second};
    if (!option_read("rate", SETTING_INTEGER, "0", rate_text, &pacer.per_second, &error))
        return command_fail(EXIT_USAGE, &error);
    g_autoptr(session_t) session = session_new("warm", configuration);
    bool is_done = true;
    for (size_t i = 0; i < settings->rules.count; i++) {
        const struct refresh_rule *rule = refresh_rule_at(settings, i);
        if (!refresh_rule_is_named(rule, invocation->arguments))
            continue;
        if (refresh_rule_may_write(rule)) {
            is_done &= warm_rule(session, rule, &pacer);
        } else {
            log_warning("rule %s has no ttl, so it is only for audit, and was left out", rule->name);
            is_done &= invocation->argument_count == 0;
        }
    }
    return is_done ? EXIT_OK : EXIT_FAILED;
}

static const GOptionEntry options[] = {
    {"where", 0, 0, G_OPTION_ARG_FILENAME, &condition,
     "An SQL condition on the query's columns, in place of the rule's hot", "SQL"},
    {"overwrite", 0, 0, G_OPTION_ARG_NONE, &overwrites, "Also reload the keys that have a value", NULL},
    {"rate", 0, 0, G_OPTION_ARG_FILENAME, &rate_text,
     "Most keys per second (default: refresh.keys_per_second); 0 for no limit", "N"},
    {"dry-run", 0, 0, G_OPTION_ARG_NONE, &dry_run, "Count the keys, and change nothing", NULL},
    {"json", 0, 0, G_OPTION_ARG_NONE, &as_json, "Print a line of JSON for each rule", NULL},
    {0},
};

COMMAND(warm_command) = {.name = "warm",
                         .arguments = "[RULE...]",
                         .summary = "Fill the cache from the refresh rules' queries",
                         .options = options,
                         .run = run};
