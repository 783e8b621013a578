#include <inttypes.h>

#include "common/json/output.h"
#include "worker/cli/command.h"
#include "worker/cli/options.h"
#include "worker/config/write_behind_settings.h"
#include "worker/session/key_scan.h"
#include "worker/write_behind/counter/counters.h"

#define ARGUMENTS "TABLE COLUMN KEY_TEMPLATE"

static gboolean as_json;
static char *condition, *stream, *timeout_text;

static void report(struct text key, const struct counter_verdict *verdict)
{
    AUTO_ARENA(arena);
    if (verdict->outcome == COUNTER_UNREADABLE) {
        log_error("%s, or its value in MySQL, is not a whole number of up to 15 digits",
                  key_printable(key, &arena));
    } else if (as_json) {
        cJSON *line = cJSON_CreateObject();
        json_add_bytes(line, "key", key);
        cJSON_AddNumberToObject(line, "found", (double)verdict->found);
        cJSON_AddNumberToObject(line, "expected", (double)verdict->wanted);
        json_print_line(line);
    } else {
        printf("%s held %" PRId64 ", not %" PRId64 "\n", key_printable(key, &arena), verdict->found,
               verdict->wanted);
    }
}

static void print_counts(const struct counter_job *job)
{
    const int64_t *counts = job->counts;
    const struct tally unreadable = {"unreadable", "can't be read", counts[COUNTER_UNREADABLE]};
    const struct tally loading[] = {{"loaded", "loaded", counts[COUNTER_LOADED]},
                                    {"live", "existed, and were left", counts[COUNTER_LIVE]},
                                    unreadable,
                                    {0}};
    const struct tally comparing[] = {{"right", "right", counts[COUNTER_RIGHT]},
                                      {"off", "off", counts[COUNTER_OFF]},
                                      {"mended", "mended", counts[COUNTER_MENDED]},
                                      {"missing", "not loaded", counts[COUNTER_MISSING]},
                                      unreadable,
                                      {0}};
    output_tallies(as_json, NULL, job->action == COUNTER_LOAD ? loading : comparing);
}

static bool choose_stream(const struct write_behind_settings *settings, struct counter_job *job,
                          struct error *error)
{
    for (size_t i = 0; settings && i < settings->streams.count; i++) {
        if (stream ? strcmp(stream, settings->streams.items[i]) == 0 : settings->streams.count == 1)
            job->stream = settings->streams.items[i];
    }
    return job->stream ||
           error_set(error,
                     "list the counters' stream in write_behind.streams, and if that has several, name "
                     "it with --stream");
}

static bool parse_job(const struct invocation *invocation, struct counter_job *job, struct arena *arena,
                      struct error *error)
{
    if (invocation->argument_count != 3)
        return error_set(error,
                         "give a table, a column and a key template, as in: stock available 'stock:{sku}'");
    job->table = invocation->arguments[0];
    job->column = invocation->arguments[1];
    job->rule.key = invocation->arguments[2];
    return session_require_servers(invocation->configuration, "counter", error) &&
           choose_stream(write_behind_settings_of(invocation->configuration), job, error) &&
           option_read("timeout", SETTING_DURATION, "0", timeout_text, &job->timeout_ms, error) &&
           refresh_rule_compile_key(&job->rule, arena, error);
}

static enum exit_status run(const struct invocation *invocation, enum counter_action action)
{
    AUTO_ARENA(arena);
    struct error error;
    struct counter_job job = {
        .action = action, .condition = condition, .timeout_ms = 60000, .report = report};
    if (!parse_job(invocation, &job, &arena, &error))
        return command_fail(EXIT_USAGE, &error);
    g_autoptr(session_t) session = session_new("counter", invocation->configuration);
    bool is_done = counters_run(session, &job, &error);
    int64_t total = 0;
    for (int outcome = 0; outcome < COUNTER_OUTCOMES; outcome++)
        total += job.counts[outcome];
    if (total > 0)
        print_counts(&job);
    else if (is_done)
        is_done = error_set(&error, "no row of %s%s has a value in %s, so there is no counter", job.table,
                            condition ? " that matches --where" : "", job.column);
    if (!is_done)
        return command_fail(EXIT_FAILED, &error);
    return job.counts[COUNTER_OFF] + job.counts[COUNTER_UNREADABLE] == 0 ? EXIT_OK : EXIT_FAILED;
}

static enum exit_status run_load(const struct invocation *invocation)
{
    return run(invocation, COUNTER_LOAD);
}

static enum exit_status run_check(const struct invocation *invocation)
{
    return run(invocation, COUNTER_CHECK);
}

static enum exit_status run_mend(const struct invocation *invocation)
{
    return run(invocation, COUNTER_MEND);
}

static const GOptionEntry options[] = {
    {"where", 0, 0, G_OPTION_ARG_FILENAME, &condition, "An SQL condition that chooses the rows", "SQL"},
    {"stream", 0, 0, G_OPTION_ARG_FILENAME, &stream,
     "The stream that carries the counters' writes, if write_behind.streams has several", "KEY"},
    {"timeout", 0, 0, G_OPTION_ARG_FILENAME, &timeout_text,
     "How long to wait for the worker or a server (default: 1m)", "TIME"},
    {"json", 0, 0, G_OPTION_ARG_NONE, &as_json, "Print one JSON object per line", NULL},
    {0},
};

COMMAND(load_command) = {.name = "counter load",
                         .arguments = ARGUMENTS,
                         .summary = "Create the missing Redis counters of a column, such as a sale's stock",
                         .options = options,
                         .run = run_load};

COMMAND(check_command) = {
    .name = "counter check",
    .arguments = ARGUMENTS,
    .summary = "Report the Redis counters that differ from MySQL, allowing for pending writes",
    .options = options,
    .run = run_check};

COMMAND(mend_command) = {
    .name = "counter mend",
    .arguments = ARGUMENTS,
    .summary = "Correct the Redis counters that differ from MySQL, without pausing reservations",
    .options = options,
    .run = run_mend};
