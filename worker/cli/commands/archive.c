#include "common/key_names.h"
#include "worker/archive/restore.h"
#include "worker/archive/store.h"
#include "worker/archive/table.h"
#include "worker/cli/command.h"
#include "worker/cli/options.h"
#include "worker/database/worker_tables.h"
#include "worker/rules/protected_keys.h"

enum { DEFAULT_RATE = 20000 };

static gboolean as_json, dry_run, keeps_rows, is_forced, ignores_replicas;
static char *prefix, *idle_text, *frequency_text, *rate_text;

static bool read_shared_options(const struct configuration *configuration, struct pacer *pacer,
                                struct error *error)
{
    pacer->per_second = DEFAULT_RATE;
    return session_require_servers(configuration, "archive", error) &&
           worker_tables_require_database(configuration->mysql, error) &&
           option_read("rate", SETTING_INTEGER, "0", rate_text, &pacer->per_second, error);
}

static bool read_store_options(struct archiving *archiving, struct error *error)
{
    if (!prefix || !*prefix)
        return error_set(error, "name the keys to archive with --prefix, such as --prefix session:");
    if (protected_keys_role(NULL, text_from(prefix)) != KEY_OF_APPLICATION)
        return error_set(error, "keys under " OWN_KEY_PREFIX " are the worker's own, and are never archived");
    if (frequency_text)
        return error_set(error,
                         "--max-frequency can't tell a cold key from one that was just read, since the "
                         "counter falls every minute; use --idle, such as --idle 7d");
    if (!idle_text)
        return error_set(error, "say what is cold with --idle: --idle 7d archives keys unused for 7 days");
    archiving->prefix = text_from(prefix);
    return option_read("idle", SETTING_DURATION, "1s", idle_text, &archiving->least_idle_ms, error);
}

static enum exit_status store(const struct invocation *invocation)
{
    struct error error;
    struct archiving archiving = {.ignores_replicas = ignores_replicas, .dry_run = dry_run};
    if (!read_store_options(&archiving, &error) ||
        !read_shared_options(invocation->configuration, &archiving.pacer, &error))
        return command_fail(EXIT_USAGE, &error);
    g_autoptr(session_t) session = session_new("archive", invocation->configuration);
    session->progress = &(struct progress){.action = "archiving", .unit = "keys seen"};
    bool is_done = archive_store(session, &archiving, &error);
    progress_clear(session->progress);
    const struct tally tallies[] = {
        {"archived", dry_run ? "keys would be archived" : "keys archived", archiving.archived},
        {"bytes", "bytes", archiving.bytes},
        {"scanned", "keys under the prefix", archiving.scanned},
        {"changed", "changed meanwhile, and were left", archiving.changed},
        {"unjudged", "are small integers, for which Redis keeps no idle time per key, and were left",
         archiving.unjudged},
        {"too_big", "are too big, and were left", archiving.too_big},
        {0},
    };
    output_tallies(as_json, NULL, tallies);
    return is_done ? EXIT_OK : command_fail(EXIT_FAILED, &error);
}

static bool restore_all(struct session *session, const struct invocation *invocation,
                        struct restoring *restoring, struct error *error)
{
    if (!archive_table_open(session, false, error))
        return false;
    if (prefix)
        return archive_restore(session, restoring, text_from(prefix), true, error);
    const char *missing = NULL;
    for (int i = 0; i < invocation->argument_count; i++) {
        int64_t found_before = restoring->found;
        if (!archive_restore(session, restoring, text_from(invocation->arguments[i]), false, error))
            return false;
        if (restoring->found == found_before)
            missing = invocation->arguments[i];
    }
    return !missing || error_set(error, "the archive has no key %s", missing);
}

static enum exit_status restore(const struct invocation *invocation)
{
    struct error error;
    struct restoring restoring = {
        .dry_run = dry_run, .keeps_rows = keeps_rows, .takes_invalidated = is_forced};
    bool is_named = (prefix ? *prefix && invocation->argument_count == 0 : invocation->argument_count > 0) ||
                    error_set(&error, "name either some keys or a --prefix to restore");
    if (!is_named || !read_shared_options(invocation->configuration, &restoring.pacer, &error))
        return command_fail(EXIT_USAGE, &error);
    g_autoptr(session_t) session = session_new("archive", invocation->configuration);
    session->progress = &(struct progress){.action = "restoring", .unit = "keys"};
    bool is_done = restore_all(session, invocation, &restoring, &error);
    progress_clear(session->progress);
    const struct tally tallies[] = {
        {"restored", dry_run ? "keys would be restored" : "keys restored", restoring.restored},
        {"existing", "exist in Redis, and stay archived", restoring.existing},
        {"expired", "have expired", restoring.expired},
        {"invalidated", "may be stale, as an invalidation rule covers them, and need --force",
         restoring.invalidated},
        {0},
    };
    output_tallies(as_json, NULL, tallies);
    if (is_done && restoring.reserved > 0)
        is_done = error_set(
            &error, "%" G_GINT64_FORMAT " keys stay archived, as their names are now those of write streams",
            restoring.reserved);
    return is_done ? EXIT_OK : command_fail(EXIT_FAILED, &error);
}

#define SHARED_OPTIONS \
    {"prefix", 0, 0, G_OPTION_ARG_FILENAME, &prefix, "Only keys that start with this text", "TEXT"}, \
        {"rate",     0, \
         0,          G_OPTION_ARG_FILENAME, \
         &rate_text, "Most keys per second (default: 20000); 0 for no limit", \
         "N"}, \
        {"dry-run", 0, 0, G_OPTION_ARG_NONE, &dry_run, "Count the keys, and change nothing", NULL}, \
    { \
        "json", 0, 0, G_OPTION_ARG_NONE, &as_json, "Print the counts as JSON", NULL \
    }

static const GOptionEntry store_options[] = {
    SHARED_OPTIONS,
    {"idle", 0, 0, G_OPTION_ARG_FILENAME, &idle_text,
     "Archive keys that have been unused for this long, such as 7d", "TIME"},
    {"ignore-replicas", 0, 0, G_OPTION_ARG_NONE, &ignores_replicas,
     "Don't ask the replicas which keys they have served", NULL},
    {"max-frequency", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_FILENAME, &frequency_text, "Refused", "N"},
    {0},
};

static const GOptionEntry restore_options[] = {
    SHARED_OPTIONS,
    {"keep", 0, 0, G_OPTION_ARG_NONE, &keeps_rows, "Keep the restored keys in the archive table too", NULL},
    {"force", 0, 0, G_OPTION_ARG_NONE, &is_forced, "Also restore keys that an invalidation rule covers",
     NULL},
    {0},
};

COMMAND(archive_command) = {.name = "archive",
                            .summary = "Move cold keys from Redis to MySQL",
                            .options = store_options,
                            .run = store};
COMMAND(restore_command) = {.name = "archive restore",
                            .arguments = "[KEY...]",
                            .summary = "Move archived keys back to Redis",
                            .options = restore_options,
                            .run = restore};
