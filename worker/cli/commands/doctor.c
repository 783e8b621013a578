#include <math.h>
#include <stdio.h>

#include "common/json/output.h"
#include "worker/cli/command.h"
#include "worker/cli/options.h"
#include "worker/doctor/diagnosis.h"
#include "worker/doctor/examine.h"

static gboolean as_json, is_strict, takes_all;
static char *sample_text, *big_key_text, *rate_text;

static const char *string_in(const cJSON *object, const char *name)
{
    return cJSON_GetStringValue(cJSON_GetObjectItem(object, name));
}

static void print_diagnosis(const cJSON *diagnosis)
{
    const cJSON *finding, *sampled = cJSON_GetObjectItem(diagnosis, "sampled_keys");
    printf("%s", string_in(diagnosis, "node"));
    if (string_in(diagnosis, "role"))
        printf(": %s", string_in(diagnosis, "role"));
    double keys = cJSON_GetNumberValue(cJSON_GetObjectItem(diagnosis, "keys"));
    if (!isnan(keys))
        printf(", %.0f keys", keys);
    if (sampled)
        printf(", %.0f sampled", cJSON_GetNumberValue(sampled));
    putchar('\n');
    cJSON_ArrayForEach (finding, cJSON_GetObjectItem(diagnosis, "findings")) {
        printf("  %-8s %s\n", string_in(finding, "level"), string_in(finding, "message"));
        if (string_in(finding, "advice"))
            printf("  %-8s %s\n", "", string_in(finding, "advice"));
    }
}

static bool has_warning(const cJSON *diagnosis)
{
    const cJSON *finding;
    cJSON_ArrayForEach (finding, cJSON_GetObjectItem(diagnosis, "findings")) {
        if (string_in(finding, "advice"))
            return true;
    }
    return false;
}

/* A node that fails doesn't keep the others from being examined. */
static bool examine_node(struct session *session, struct examination *examination, struct address node,
                         cJSON *nodes)
{
    struct error error;
    cJSON *diagnosis = diagnosis_new(node.name);
    cJSON_AddItemToArray(nodes, diagnosis);
    bool is_examined = doctor_examine(session, examination, node, diagnosis, &error);
    progress_clear(session->progress);
    if (!is_examined) {
        cJSON_AddStringToObject(diagnosis, "error", error.message);
        log_error("cannot examine %s: %s", node.name, error.message);
    }
    if (!as_json)
        print_diagnosis(diagnosis);
    return is_examined && !(is_strict && has_warning(diagnosis));
}

static enum exit_status examine_nodes(struct session *session, struct examination *examination)
{
    AUTO_ARENA(arena);
    struct error error;
    struct address *addresses;
    size_t count = doctor_list_nodes(session, &addresses, &arena, &error);
    if (count == 0)
        return command_fail(EXIT_FAILED, &error);
    cJSON *report = cJSON_CreateObject();
    cJSON *nodes = cJSON_AddArrayToObject(report, "nodes");
    bool is_well = true;
    for (size_t i = 0; i < count; i++)
        is_well &= examine_node(session, examination, addresses[i], nodes);
    if (as_json)
        json_print(report);
    else
        cJSON_Delete(report);
    return is_well ? EXIT_OK : EXIT_FAILED;
}

static enum exit_status run(const struct invocation *invocation)
{
    struct error error;
    struct examination examination = {
        .sample = takes_all ? INT64_MAX : 100000, .big_key_bytes = 1024 * 1024, .pacer.per_second = 50000};
    if (!configuration_require(invocation->configuration->redis, "redis", "doctor", &error) ||
        !option_read("sample", SETTING_INTEGER, "0", sample_text, &examination.sample, &error) ||
        !option_read("big-key", SETTING_SIZE, "1B", big_key_text, &examination.big_key_bytes, &error) ||
        !option_read("rate", SETTING_INTEGER, "0", rate_text, &examination.pacer.per_second, &error))
        return command_fail(EXIT_USAGE, &error);
    g_autoptr(session_t) session = session_new("doctor", invocation->configuration);
    session->progress = &(struct progress){.action = "sampling", .unit = "keys"};
    return examine_nodes(session, &examination);
}

static const GOptionEntry options[] = {
    {"json", 0, 0, G_OPTION_ARG_NONE, &as_json, "Print the report as JSON", NULL},
    {"strict", 0, 0, G_OPTION_ARG_NONE, &is_strict, "Exit with 1 if there is a warning", NULL},
    {"sample", 0, 0, G_OPTION_ARG_FILENAME, &sample_text, "Keys to sample on each primary (default: 100000)",
     "N"},
    {"all", 0, 0, G_OPTION_ARG_NONE, &takes_all, "Look at every key", NULL},
    {"big-key", 0, 0, G_OPTION_ARG_FILENAME, &big_key_text,
     "Report keys of this size or more as big (default: 1MB)", "SIZE"},
    {"rate", 0, 0, G_OPTION_ARG_FILENAME, &rate_text, "Most keys per second (default: 50000); 0 for no limit",
     "N"},
    {0},
};

COMMAND(doctor_command) = {
    .name = "doctor", .summary = "Examine each Redis node, and give advice", .options = options, .run = run};
