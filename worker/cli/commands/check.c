#include <stdio.h>

#include "common/json/output.h"
#include "worker/cli/command.h"
#include "worker/cli/diagnosis/connectivity.h"

static gboolean as_json;

static const char *const level_names[] = {"ok", "note", "warning", "fault"};

struct report {
    const char *subject; /* "configuration", "servers" or a part */
    const char *printed_subject;
    cJSON *findings;
};

static void print_finding(void *context, enum finding_level level, const char *message, const char *advice)
{
    struct report *report = context;
    if (report->printed_subject != report->subject)
        printf("%s\n", report->subject);
    report->printed_subject = report->subject;
    g_autofree char *line = log_on_one_line(message);
    printf("  %-8s %s\n", level == FINDING_FAULT ? "FAULT" : level_names[level], line);
    if (advice) {
        g_autofree char *remedy = log_on_one_line(advice);
        printf("  %-8s -> %s\n", "", remedy);
    }
    fflush(stdout);
}

static void collect_finding(void *context, enum finding_level level, const char *message, const char *advice)
{
    struct report *report = context;
    cJSON *finding = json_append_object(report->findings);
    cJSON_AddStringToObject(finding, "subject", report->subject);
    cJSON_AddStringToObject(finding, "level", level_names[level]);
    cJSON_AddStringToObject(finding, "message", message);
    if (advice)
        cJSON_AddStringToObject(finding, "advice", advice);
}

static void report_server(const struct connectivity *server, struct findings *findings)
{
    if (!server->is_up) {
        findings_fault(findings, server->advice, "%s at %s cannot be used: %s", server->title,
                       server->address, server->detail);
        return;
    }
    findings_ok(findings, "%s at %s answers: %s", server->title, server->address, server->detail);
    if (server->caution)
        findings_warn(findings, server->advice, "%s: %s", server->title, server->caution);
}

/* A part is examined only if it does without the servers that are away: it would wait for each of them again,
 * and repeat the fault. MySQL serves every part that is told of it. */
static bool can_examine(const struct part *part, const struct configuration *configuration,
                        const struct connectivity servers[CONNECTIVITY_KINDS])
{
    struct configuration reachable = *configuration;
    reachable.kafka = servers[CONNECTIVITY_KAFKA].is_up ? configuration->kafka : NULL;
    reachable.redis = servers[CONNECTIVITY_REDIS].is_up ? configuration->redis : NULL;
    struct error unused;
    return (!configuration->mysql || servers[CONNECTIVITY_MYSQL].is_up) &&
           part->validate(&reachable, &unused);
}

static void examine(const struct configuration *configuration, struct report *report,
                    struct findings *findings)
{
    AUTO_ARENA(arena);
    const struct connectivity *servers = connectivity_try_servers(configuration, &arena);
    report->subject = "servers";
    for (enum connectivity_kind kind = 0; kind < CONNECTIVITY_KINDS; kind++) {
        if (servers[kind].kind)
            report_server(&servers[kind], findings);
    }
    for (size_t i = 0; parts_all()[i]; i++) {
        const struct part *part = parts_all()[i];
        if (!configuration->part_settings[i] || !part->check)
            continue;
        report->subject = part->name;
        if (can_examine(part, configuration, servers))
            part->check(configuration, findings);
        else
            findings_warn(findings, "fix the servers' faults, then check again", "not examined");
    }
}

static void conclude(struct report *report, const struct findings *findings)
{
    size_t faults = findings->counts[FINDING_FAULT], warnings = findings->counts[FINDING_WARNING];
    if (!as_json) {
        printf("\n%zu fault%s, %zu warning%s\n", faults, faults == 1 ? "" : "s", warnings,
               warnings == 1 ? "" : "s");
        return;
    }
    cJSON *summary = cJSON_CreateObject();
    cJSON_AddBoolToObject(summary, "ok", faults == 0);
    cJSON_AddNumberToObject(summary, "faults", (double)faults);
    cJSON_AddNumberToObject(summary, "warnings", (double)warnings);
    cJSON_AddItemToObject(summary, "findings", report->findings);
    json_print(summary);
}

static enum exit_status run(const struct invocation *invocation)
{
    struct report report = {.subject = "configuration", .findings = as_json ? cJSON_CreateArray() : NULL};
    struct findings findings = {.show = as_json ? collect_finding : print_finding, .context = &report};
    struct error error;
    const struct configuration *configuration = configuration_load(invocation->path, &error);
    bool is_valid = configuration && configuration_validate_service(configuration, &error);
    if (is_valid) {
        findings_ok(&findings, "%s is valid", configuration->path);
        examine(configuration, &report, &findings);
    } else if (as_json) {
        findings_fault(&findings, "`cachewarden reference settings` lists every setting", "%s",
                       error.message);
    }
    configuration_release(configuration);
    if (is_valid || as_json)
        conclude(&report, &findings);
    if (!is_valid)
        return command_fail(EXIT_USAGE, &error);
    return findings.counts[FINDING_FAULT] > 0 ? EXIT_FAILED : EXIT_OK;
}

static const GOptionEntry options[] = {
    {"json", 0, 0, G_OPTION_ARG_NONE, &as_json, "Print the findings as JSON", NULL},
    {0},
};

COMMAND(check_command) = {
    .name = "check",
    .summary = "Check the configuration and the servers, and say how to fix each fault",
    .options = options,
    .takes_path_only = true,
    .run = run,
};
