#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "worker/cli/command.h"
#include "worker/write_behind/flush/flushers.h"

enum { PROGRESS_MS = 500 };

static void show_progress(struct write_state *shared)
{
    uint64_t total = MAX(wal_written(shared->wal), 1);
    uint64_t done = total;
    MONITOR_HOLD(&shared->monitor);
    for (size_t i = 0; i < shared->lane_count; i++)
        done = MIN(done, shared->lanes[i].address);
    fprintf(stderr, "\r%3" PRIu64 "%%  %" PRIu64 " writes", 100 * done / total, shared->flushed_count);
}

static void flush_everything(struct write_state *shared)
{
    bool is_terminal = isatty(STDERR_FILENO);
    struct flushers *flushers = flushers_start(shared);
    while (!flushers_drain(flushers, clock_monotonic_ms() + PROGRESS_MS)) {
        if (is_terminal)
            show_progress(shared);
    }
    if (is_terminal)
        fputs("\r\033[K", stderr);
    flushers_stop(flushers);
}

static bool report_source(const struct source *source)
{
    if (source->unsettled_address != UINT64_MAX)
        log_error(
            "%s has a gap: its checkpoint is %s, and the WAL goes on from %s. `cachewarden run` reads what "
            "is missing from the source; `cachewarden checkpoint set` skips it",
            source->name, position_format(source->kind, &source->checkpoint).text,
            position_format(source->kind, &source->detached_from).text);
    return source_is_flushed(source);
}

static bool judge_replay(struct write_state *shared, struct error *error)
{
    for (size_t i = 0; i < shared->lane_count; i++) {
        if (shared->lanes[i].is_failing)
            return error_set(error, "the WAL was not flushed in full: %s", shared->failure.message);
    }
    size_t left = 0;
    for (size_t i = 0; i < shared->sources->len; i++)
        left += !report_source(shared->sources->pdata[i]);
    if (left > 0)
        return error_set(error, "%zu of the WAL's %u sources could not be flushed in full", left,
                         shared->sources->len);
    return wal_status(shared->wal).damage_count == 0 ||
           error_set(error, "the WAL is damaged; MySQL has all of it that could be read");
}

static enum exit_status run(const struct invocation *invocation)
{
    struct error error;
    const struct configuration *configuration = invocation->configuration;
    bool has_one_path =
        invocation->argument_count <= 1 || error_set(&error, "name one WAL directory at most");
    if (!has_one_path ||
        !configuration_require(write_behind_settings_of(configuration), WRITE_BEHIND_PART, "wal replay",
                               &error) ||
        !write_behind_require_database(configuration, "wal replay", &error))
        return command_fail(EXIT_USAGE, &error);
    struct write_state *shared =
        write_state_open(configuration, WRITE_MODE_REPLAY, invocation->arguments[0], &error);
    if (!shared)
        return command_fail(EXIT_FAILED, &error);
    flush_everything(shared);
    printf("Flushed %" PRIu64 " writes from %s.\n", shared->flushed_count, shared->wal_path);
    if (shared->aside_count > 0)
        printf("The checkpoints were already past %" PRIu64
               " of them; `cachewarden dead-letters list` shows any that were not applied.\n",
               shared->aside_count);
    bool is_complete = judge_replay(shared, &error);
    write_state_close(shared);
    return is_complete ? EXIT_OK : command_fail(EXIT_FAILED, &error);
}

COMMAND(replay_command) = {
    .name = "wal replay",
    .arguments = "[DIRECTORY]",
    .summary = "Apply the writes in a write-ahead log (WAL) to MySQL, without Kafka or Redis",
    .run = run,
};
