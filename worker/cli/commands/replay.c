#include <inttypes.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/config/value.h"
#include "common/kafka/query.h"
#include "common/loop.h"
#include "common/timer.h"
#include "worker/cli/command.h"
#include "worker/session/progress.h"
#include "worker/sources/binlog/binlog_source.h"
#include "worker/sources/kafka/kafka_source.h"

enum { POLL_MS = 20 };

static char *since;
static char **topics;

struct replay {
    struct event_base *base;
    struct engine engine;
    struct redo_reader *binlog; /* or NULL */
    struct timer *poll;
    struct progress progress;
    struct stall_watch stall;
};

static bool is_done(const struct replay *replay)
{
    return engine_pending_redos(&replay->engine) == 0;
}

static void watch(void *context)
{
    struct replay *replay = context;
    int64_t read = (int64_t)redo_total_messages() - replay->progress.done;
    progress_add(&replay->progress, read);
    bool has_input = (replay->binlog && binlog_redo_reader_take_progress(replay->binlog)) || read > 0;
    if (is_done(replay) || engine_is_stalled(&replay->engine, &replay->stall, has_input))
        event_base_loopbreak(replay->base);
    else
        timer_fire_within(replay->poll, POLL_MS);
}

static bool report(const struct replay *replay, struct error *error)
{
    const struct engine *engine = &replay->engine;
    const struct double_delete_counts counts = double_delete_counts(engine->double_delete);
    size_t repeated = 0;
    const char *last_reason = "";
    for (int kind = 0; kind < SOURCE_KINDS; kind++) {
        const struct dead_letters *letters = engine->sources[kind].letters;
        repeated += letters ? letters->repeated : 0;
        last_reason = letters && letters->repeated > 0 ? letters->last_reason.message : last_reason;
    }
    size_t unreadable = repeated - counts.refusals;
    printf("Replayed %" PRId64 " messages and deleted %.0f keys.\n", replay->progress.done,
           tally_total_found());
    if (unreadable > 0)
        log_warning("%zu of the messages could not be read in full", unreadable);
    if (counts.overdue_keys > 0)
        log_warning(
            "%zu keys were deleted before MySQL was known to show their change; replay again once it does",
            counts.overdue_keys);
    if (!is_done(replay)) {
        if (!replay->binlog || !binlog_redo_reader_is_failing(replay->binlog, error))
            engine_explain_stall(engine, &replay->stall, error);
        return false;
    }
    return counts.refusals == 0 ||
           error_set(error, "%" PRIu64 " deletes failed; the last: %s", counts.refusals, last_reason);
}

static void start_redo(const struct engine_source *source, const char *topic, int32_t partition,
                       int64_t since_ms)
{
    redo_start(source->redo, &(struct redo_request){.topic = topic,
                                                    .partition = partition,
                                                    .from = REDO_NO_OFFSET,
                                                    .since_ms = since_ms,
                                                    .until = REDO_NO_OFFSET});
}

/* The client and the partitions are NULL without topics. */
static bool replay_sources(const struct configuration *configuration, rd_kafka_t *client,
                           const rd_kafka_topic_partition_list_t *partitions, int64_t since_ms,
                           struct error *error)
{
    struct replay replay = {.base = loop_new(error),
                            .progress = {.action = "replaying", .unit = "messages"},
                            .stall = stall_watch_start(configuration->redis)};
    if (!replay.base)
        return false;
    engine_open(&replay.engine, replay.base, configuration, ENGINE_REPLAY);
    const struct engine_source *kafka =
        client ? engine_add_source(&replay.engine, configuration, SOURCE_OF_KAFKA,
                                   kafka_redo_reader_new(replay.base, configuration, client),
                                   kafka_dead_letters_new(replay.base, configuration))
               : NULL;
    for (int i = 0; kafka && i < partitions->cnt; i++) {
        if (strcmp(partitions->elems[i].topic, kafka->letters->place) != 0)
            start_redo(kafka, partitions->elems[i].topic, partitions->elems[i].partition, since_ms);
    }
    if (invalidate_reads_binlog(configuration) && !topics) {
        replay.binlog = binlog_redo_reader_new(replay.base, configuration);
        start_redo(engine_add_source(&replay.engine, configuration, SOURCE_OF_BINLOG, replay.binlog,
                                     binlog_dead_letters_new(replay.base, configuration)),
                   BINLOG_TOPIC, 0, since_ms);
    }
    replay.poll = timer_new(replay.base, watch, &replay);
    timer_fire_within(replay.poll, POLL_MS);
    event_base_dispatch(replay.base);
    progress_clear(&replay.progress);
    bool is_complete = report(&replay, error);
    timer_free(replay.poll);
    engine_close(&replay.engine);
    event_base_free(replay.base);
    return is_complete;
}

static bool replay_topics(const struct configuration *configuration, int64_t since_ms, struct error *error)
{
    if (!invalidate_reads_kafka(configuration))
        return replay_sources(configuration, NULL, NULL, since_ms, error);
    AUTO_ARENA(arena);
    g_autoptr(rd_kafka_t) client =
        kafka_query_open(configuration->kafka, invalidate_group_id(configuration, &arena), error);
    if (!client)
        return false;
    struct string_list chosen = topics ? (struct string_list){(const char **)topics, g_strv_length(topics)}
                                       : invalidate_settings_of(configuration)->topics;
    g_autoptr(rd_kafka_topic_partition_list_t) partitions = kafka_query_partitions(client, chosen, error);
    return partitions && (partitions->cnt > 0 || error_set(error, "none of the topics exists")) &&
           replay_sources(configuration, client, partitions, since_ms, error);
}

static bool check_topics(const struct invalidate_settings *settings, struct error *error)
{
    for (char **topic = topics; topic && *topic; topic++) {
        if (!kafka_topics_cover(settings->topics, *topic))
            return error_set(error, "%s is not among the change_topics or message_topics", *topic);
    }
    return true;
}

static enum exit_status run(const struct invocation *invocation)
{
    const struct configuration *configuration = invocation->configuration;
    const struct invalidate_settings *settings = invalidate_settings_of(configuration);
    struct error error;
    int64_t since_ms = 0;
    bool is_usable =
        (since || error_set(&error, "say how far back to go, such as --since 10m")) &&
        (value_parse_time(since, clock_wall_ms(), &since_ms, &error) || error_prefix(&error, "--since")) &&
        configuration_require(settings, "invalidate", "replay", &error) &&
        invalidate_validate(configuration, &error) && check_topics(settings, &error);
    if (!is_usable)
        return command_fail(EXIT_USAGE, &error);
    return replay_topics(configuration, since_ms, &error) ? EXIT_OK : command_fail(EXIT_FAILED, &error);
}

static const GOptionEntry options[] = {
    {"since", 0, 0, G_OPTION_ARG_STRING, &since, "An age such as 10m, or a time such as 2026-03-01T08:00:00Z",
     "WHEN"},
    {"topic", 0, 0, G_OPTION_ARG_STRING_ARRAY, &topics, "Only this topic, and not the binlog; repeatable",
     "TOPIC"},
    {0},
};

COMMAND(replay_command) = {
    .name = "replay",
    .summary = "Repeat the deletes since a point in time; the service can keep running",
    .options = options,
    .run = run,
};
