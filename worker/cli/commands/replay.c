#include <inttypes.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/config/value.h"
#include "common/kafka/query.h"
#include "common/loop.h"
#include "common/timer.h"
#include "worker/cli/command.h"
#include "worker/session/progress.h"
#include "worker/sources/kafka/kafka_source.h"

enum { POLL_MS = 20 };

static char *since;
static char **topics;

struct replay {
    struct event_base *base;
    struct engine engine;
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
    if (is_done(replay) || engine_is_stalled(&replay->engine, &replay->stall, read > 0))
        event_base_loopbreak(replay->base);
    else
        timer_fire_within(replay->poll, POLL_MS);
}

static bool report(const struct replay *replay, struct error *error)
{
    const struct engine *engine = &replay->engine;
    const struct double_delete_counts counts = double_delete_counts(engine->double_delete);
    const struct dead_letters *letters = engine->sources[SOURCE_OF_KAFKA].letters;
    size_t unreadable = letters->repeated - counts.refusals;
    printf("Replayed %" PRId64 " messages and deleted %.0f keys.\n", replay->progress.done,
           tally_total_found());
    if (unreadable > 0)
        log_warning("%zu of the messages could not be read in full", unreadable);
    if (counts.overdue_keys > 0)
        log_warning(
            "%zu keys were deleted before MySQL was known to show their change; replay again once it does",
            counts.overdue_keys);
    if (!is_done(replay)) {
        engine_explain_stall(engine, &replay->stall, error);
        return false;
    }
    return counts.refusals == 0 || error_set(error, "%" PRIu64 " deletes failed; the last: %s",
                                             counts.refusals, letters->last_reason.message);
}

static bool replay_partitions(const struct configuration *configuration, rd_kafka_t *client,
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
        engine_add_source(&replay.engine, configuration, SOURCE_OF_KAFKA,
                          kafka_redo_reader_new(replay.base, configuration, client),
                          kafka_dead_letters_new(replay.base, configuration));
    for (const rd_kafka_topic_partition_t *entry = partitions->elems;
         entry < partitions->elems + partitions->cnt; entry++) {
        if (strcmp(entry->topic, kafka->letters->place) != 0)
            redo_start(kafka->redo, &(struct redo_request){.topic = entry->topic,
                                                           .partition = entry->partition,
                                                           .from = REDO_NO_OFFSET,
                                                           .since_ms = since_ms,
                                                           .until = REDO_NO_OFFSET});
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
    AUTO_ARENA(arena);
    g_autoptr(rd_kafka_t) client =
        kafka_query_open(configuration->kafka, invalidate_group_id(configuration, &arena), error);
    if (!client)
        return false;
    struct string_list chosen = topics ? (struct string_list){(const char **)topics, g_strv_length(topics)}
                                       : invalidate_settings_of(configuration)->topics;
    g_autoptr(rd_kafka_topic_partition_list_t) partitions = kafka_query_partitions(client, chosen, error);
    return partitions && (partitions->cnt > 0 || error_set(error, "none of the topics exists")) &&
           replay_partitions(configuration, client, partitions, since_ms, error);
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
    {"topic", 0, 0, G_OPTION_ARG_STRING_ARRAY, &topics, "Only this topic; repeatable", "TOPIC"},
    {0},
};

COMMAND(replay_command) = {
    .name = "replay",
    .summary = "Invalidate again from a point in time, beside the running service",
    .options = options,
    .run = run,
};
