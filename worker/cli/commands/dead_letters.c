#include <stdio.h>

#include "common/clock.h"
#include "common/config/value.h"
#include "worker/cli/commands/dead_letters/letter.h"
#include "worker/config/invalidate_settings.h"
#include "worker/config/write_behind_settings.h"

enum { DEFAULT_BATCH_SIZE = 1000, LARGEST_BATCH_SIZE = 10000 };

static struct {
    char *half, *source, *table, *reason, *since, *before;
    gint64 limit;
    int batch_size;
    gboolean json, dry_run, force, all, any_rules;
} given = {.batch_size = DEFAULT_BATCH_SIZE};

/* Where letters are kept: in MySQL, in a topic of Kafka, and in a stream of Redis. */
struct letter_stores {
    bool writes, topic, binlog;
};

static bool read_filter(const struct invocation *invocation, struct letter_filter *filter,
                        struct error *error)
{
    *filter = (struct letter_filter){.source = given.source,
                                     .table = given.table,
                                     .reason = given.reason,
                                     .before_ms = INT64_MAX,
                                     .limit = given.limit};
    for (int i = 0; i < invocation->argument_count; i++) {
        if (!g_regex_match_simple("^\\d+([:-]\\d+)?$", invocation->arguments[i], 0, 0))
            return error_set(error,
                             "\"%s\" is not the id of a dead letter, such as 17, 0:42 or 1767225600000-0",
                             invocation->arguments[i]);
        filter->ids = filter->ids ? filter->ids : g_hash_table_new(g_str_hash, g_str_equal);
        g_hash_table_add(filter->ids, invocation->arguments[i]);
    }
    /* An unset shell variable must not choose every letter. */
    const char *const texts[][2] = {
        {"source", given.source}, {"table", given.table}, {"reason", given.reason}};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        if (texts[i][1] && !texts[i][1][strspn(texts[i][1], " \t\r\n")])
            return error_set(error, "--%s is empty", texts[i][0]);
    }
    if (given.limit < 0 || given.batch_size < 1 || given.batch_size > LARGEST_BATCH_SIZE)
        return error_set(error, "--limit cannot be negative, and --batch-size is from 1 to %d",
                         LARGEST_BATCH_SIZE);
    if (given.since && !value_parse_time(given.since, clock_wall_ms(), &filter->since_ms, error))
        return error_prefix(error, "--since");
    return !given.before || value_parse_time(given.before, clock_wall_ms(), &filter->before_ms, error) ||
           error_prefix(error, "--before");
}

/* `drop $IDS` must not take every letter when $IDS is empty. */
static bool check_choice(const struct letter_job *job, struct error *error)
{
    bool is_narrowed = job->filter.ids || given.half || given.limit > 0 || given.source || given.table ||
                       given.reason || given.since || given.before;
    if (given.all && job->filter.ids)
        return error_set(error, "give either ids or --all");
    return is_narrowed || given.all || job->action == LETTER_LIST || job->is_dry_run ||
           error_set(error,
                     "choose letters by their ids or with a filter such as --reason; "
                     "to %s every letter, add --all",
                     job->action == LETTER_DROP ? "drop" : "retry");
}

/* What follows an id's first number tells its store. */
static bool may_want_ids_with(const struct invocation *invocation, char separator)
{
    for (char **id = invocation->arguments; *id; id++) {
        if ((*id)[strspn(*id, "0123456789")] == separator)
            return true;
    }
    return invocation->argument_count == 0;
}

/* Leaves out a store that can't have a chosen letter, so that its servers needn't be up. */
static bool choose_stores(const struct invocation *invocation, struct letter_stores *stores,
                          struct error *error)
{
    const struct configuration *configuration = invocation->configuration;
    bool wants_writes =
        !given.half || strcmp(given.half, "write-behind") == 0 || strcmp(given.half, "write_behind") == 0;
    bool wants_invalidations = !given.half || strcmp(given.half, "invalidate") == 0;
    if (!wants_writes && !wants_invalidations)
        return error_set(error, "--half is invalidate or write-behind");
    bool reads_binlog = invalidate_reads_binlog(configuration);
    *stores = (struct letter_stores){wants_writes && write_behind_settings_of(configuration),
                                     wants_invalidations && rule_settings_of(configuration) &&
                                         (!reads_binlog || invalidate_reads_kafka(configuration)),
                                     wants_invalidations && reads_binlog};
    if (!stores->writes && !stores->topic && !stores->binlog)
        return error_set(error, "%s has no %s section", configuration->path,
                         !given.half    ? "invalidate or write_behind"
                         : wants_writes ? "write_behind"
                                        : "invalidate");
    stores->writes &= may_want_ids_with(invocation, '\0');
    stores->topic &= !given.table && may_want_ids_with(invocation, ':');
    stores->binlog &= may_want_ids_with(invocation, '-');
    return (!stores->writes || write_behind_require_database(configuration, "dead-letters", error)) &&
           (!stores->binlog || configuration_require(configuration->redis, "redis", "dead-letters", error)) &&
           (!stores->topic || configuration_require(configuration->kafka, "kafka", "dead-letters", error));
}

/* Returns whether everything that was asked for was done. */
static bool summarise(const struct letter_job *job)
{
    const size_t *fates = job->fates;
    const char *tense = job->is_dry_run ? " would be" : "";
    fflush(stdout);
    if (job->action == LETTER_LIST)
        log_info("%zu dead letter(s)", fates[FATE_LISTED]);
    else if (job->action == LETTER_DROP)
        log_info("%zu dead letter(s)%s dropped", fates[FATE_DROPPED], tense);
    else
        log_info("%zu dead letter(s)%s retried", fates[FATE_RETRIED], tense);
    if (fates[FATE_FAILED] > 0)
        log_error("%zu cannot go through yet, and are kept", fates[FATE_FAILED]);
    if (fates[FATE_NEEDS_FORCE] > 0)
        log_error("%zu could overwrite a newer value, and are kept; add --force to retry them too",
                  fates[FATE_NEEDS_FORCE]);
    GList *unfound =
        job->filter.ids && !letter_job_is_full(job) ? g_hash_table_get_keys(job->filter.ids) : NULL;
    for (const GList *id = unfound; id; id = id->next)
        log_error("found no dead letter %s", (const char *)id->data);
    bool is_complete = !unfound && (job->is_dry_run || fates[FATE_FAILED] + fates[FATE_NEEDS_FORCE] == 0);
    g_list_free(unfound);
    return is_complete;
}

/* Trouble with one store doesn't keep the others' letters from being handled. */
static enum exit_status process(struct letter_job *job, struct letter_stores stores)
{
    struct error error;
    enum exit_status status = EXIT_OK;
    if (stores.writes && !write_letters_process(job, &error))
        status = command_fail(EXIT_FAILED, &error);
    if (stores.topic && !topic_letters_process(job, &error))
        status = command_fail(EXIT_FAILED, &error);
    if (stores.binlog && !binlog_letters_process(job, &error))
        status = command_fail(EXIT_FAILED, &error);
    return summarise(job) ? status : EXIT_FAILED;
}

static enum exit_status run(const struct invocation *invocation, enum letter_action action)
{
    struct letter_job job = {.configuration = invocation->configuration,
                             .action = action,
                             .is_dry_run = given.dry_run,
                             .is_forced = given.force,
                             .takes_any_rules = given.any_rules,
                             .prints_json = given.json,
                             .batch_size = (size_t)given.batch_size};
    struct letter_stores stores = {0};
    struct error error;
    enum exit_status status = read_filter(invocation, &job.filter, &error) && check_choice(&job, &error) &&
                                      choose_stores(invocation, &stores, &error)
                                  ? process(&job, stores)
                                  : command_fail(EXIT_USAGE, &error);
    g_clear_pointer(&job.filter.ids, g_hash_table_unref);
    return status;
}

static enum exit_status list(const struct invocation *invocation)
{
    return run(invocation, LETTER_LIST);
}

static enum exit_status retry(const struct invocation *invocation)
{
    return run(invocation, LETTER_RETRY);
}

static enum exit_status drop(const struct invocation *invocation)
{
    return run(invocation, LETTER_DROP);
}

/* Each command takes the options from its own first one onwards. */
enum { RETRY_OPTIONS = 0, DROP_OPTIONS = 2, LIST_OPTIONS = 4 };

static const GOptionEntry options[] = {
    {"force", 0, 0, G_OPTION_ARG_NONE, &given.force, "Also retry writes that could overwrite a newer value",
     NULL},
    {"batch-size", 0, 0, G_OPTION_ARG_INT, &given.batch_size,
     "Writes to retry in each transaction (default: 1000)", "N"},
    {"all", 0, 0, G_OPTION_ARG_NONE, &given.all, "Every dead letter; required if you give no id or filter",
     NULL},
    {"dry-run", 0, 0, G_OPTION_ARG_NONE, &given.dry_run, "Show what would happen, and change nothing", NULL},
    {"half", 0, 0, G_OPTION_ARG_STRING, &given.half,
     "Only dead letters from this part: invalidate or write-behind", "HALF"},
    {"source", 0, 0, G_OPTION_ARG_STRING, &given.source,
     "Only from this topic or stream, or from binlog; * is a wildcard", "NAME"},
    {"table", 0, 0, G_OPTION_ARG_STRING, &given.table,
     "Only writes and binlog changes of this table; * is a wildcard", "NAME"},
    {"reason", 0, 0, G_OPTION_ARG_STRING, &given.reason, "Only dead letters whose reason contains this text",
     "TEXT"},
    {"any-rules", 0, 0, G_OPTION_ARG_NONE, &given.any_rules,
     "Include binlog dead letters made under other rules, if several workers share this Redis", NULL},
    {"since", 0, 0, G_OPTION_ARG_STRING, &given.since,
     "Only messages refused since this time, or this long ago", "TIME"},
    {"before", 0, 0, G_OPTION_ARG_STRING, &given.before,
     "Only messages refused before this time, or this long ago", "TIME"},
    {"limit", 0, 0, G_OPTION_ARG_INT64, &given.limit, "At most this many, oldest first", "N"},
    {"json", 0, 0, G_OPTION_ARG_NONE, &given.json, "Print one JSON object per dead letter", NULL},
    {0},
};

COMMAND(list_command) = {.name = "dead-letters list",
                         .arguments = "[ID...]",
                         .summary = "Show dead letters: the messages that were refused, and why",
                         .options = options + LIST_OPTIONS,
                         .run = list};
COMMAND(retry_command) = {.name = "dead-letters retry",
                          .arguments = "[ID...]",
                          .summary = "Retry dead letters, and remove those that succeed",
                          .options = options + RETRY_OPTIONS,
                          .run = retry};
COMMAND(drop_command) = {.name = "dead-letters drop",
                         .arguments = "[ID...]",
                         .summary = "Discard dead letters without applying them",
                         .options = options + DROP_OPTIONS,
                         .run = drop};
