/* Write-behind as a part of the service: readers -> WAL -> flushers. */
#include "common/clock.h"
#include "worker/config/invalidate_settings.h"
#include "worker/config/write_behind_settings.h"
#include "worker/write_behind/flush/flushers.h"
#include "worker/write_behind/reader.h"
#include "worker/write_behind/service/backlog.h"
#include "worker/write_behind/service/check.h"
#include "worker/write_behind/status.h"

static const struct reader_kind *const kinds[] = {&topics_reader, &streams_reader};
enum { KIND_COUNT = G_N_ELEMENTS(kinds), FINISH_READING_MS = 1000 };

struct write_behind {
    struct write_state *shared;
    struct flushers *flushers;
    void *readers[KIND_COUNT]; /* NULL where not configured */
};

/* Where Redis holds the live value, deleting it when MySQL changes would throw away a newer one. */
static bool check_no_overlap(const struct configuration *configuration, struct error *error)
{
    const struct invalidate_settings *invalidate = invalidate_settings_of(configuration);
    const struct section_list list = write_behind_settings_of(configuration)->apply.tables;
    const struct table_settings *tables = list.items;
    for (size_t i = 0; invalidate && i < list.count; i++) {
        const char *database = tables[i].database ? tables[i].database : configuration->mysql->url.path;
        const char *rule = rules_cover_table(&invalidate->rules, database, tables[i].name);
        if (rule)
            return error_set(
                error,
                "the write-behind table %s overlaps the invalidation rule %s, which would delete "
                "values in Redis that are newer than MySQL's. If the rule's keys only cache what is "
                "read from MySQL, add `cache_aside: true` to it",
                tables[i].pattern, rule);
    }
    return true;
}

static bool validate(const struct configuration *configuration, struct error *error)
{
    const struct write_behind_settings *settings = write_behind_settings_of(configuration);
    if (settings->topics.count == 0 && settings->streams.count == 0)
        return error_set(error, WRITE_BEHIND_PART " has nothing to read: list \"topics\" or \"streams\"");
    return write_behind_require_database(configuration, WRITE_BEHIND_PART, error) &&
           check_no_overlap(configuration, error) &&
           (settings->topics.count == 0 ||
            configuration_require(configuration->kafka, "kafka", WRITE_BEHIND_PART ".topics", error)) &&
           (settings->streams.count == 0 ||
            configuration_require(configuration->redis, "redis", WRITE_BEHIND_PART ".streams", error));
}

static void stop(void *running, int64_t deadline_ms)
{
    struct write_behind *half = running;
    /* A reader that is stuck on its server must leave the flushers their time. */
    int64_t reading_ends_ms = MIN(deadline_ms, clock_monotonic_ms() + FINISH_READING_MS);
    for (size_t i = 0; i < KIND_COUNT; i++) {
        if (half->readers[i])
            kinds[i]->finish_reading(half->readers[i], reading_ends_ms);
    }
    flushers_drain(half->flushers, deadline_ms);
    status_report_unflushed(half->shared);
    for (size_t i = 0; i < KIND_COUNT; i++) {
        if (half->readers[i])
            kinds[i]->stop(half->readers[i], deadline_ms);
    }
    flushers_stop(half->flushers);
    write_state_close(half->shared);
    g_free(half);
}

static void *start(const struct configuration *configuration, bool dry_run, struct error *error)
{
    struct write_state *shared =
        write_state_open(configuration, dry_run ? WRITE_MODE_DRY_RUN : WRITE_MODE_LIVE, NULL, error);
    if (!shared)
        return NULL;
    struct write_behind *half = g_new(struct write_behind, 1);
    *half = (struct write_behind){.shared = shared, .flushers = flushers_start(shared)};
    const size_t source_counts[KIND_COUNT] = {shared->settings->topics.count,
                                              shared->settings->streams.count};
    for (size_t i = 0; i < KIND_COUNT; i++) {
        if (source_counts[i] == 0)
            continue;
        half->readers[i] = kinds[i]->start(configuration, shared, error);
        if (!half->readers[i]) {
            stop(half, 0);
            return NULL;
        }
    }
    return half;
}

static bool knows_all_sources(const struct write_behind *half)
{
    bool is_complete = true;
    for (size_t i = 0; i < KIND_COUNT; i++)
        is_complete &= !half->readers[i] || kinds[i]->is_complete(half->readers[i]);
    return is_complete;
}

/* The service asks at least once a second, which keeps the gauges moving while a flusher waits for MySQL. */
static bool is_ready(void *running)
{
    struct write_behind *half = running;
    status_update_gauges(half->shared, knows_all_sources(half));
    bool are_ready = true;
    for (size_t i = 0; i < KIND_COUNT; i++)
        are_ready &= !half->readers[i] || kinds[i]->is_ready(half->readers[i]);
    MONITOR_HOLD(&half->shared->monitor);
    half->shared->are_readers_ready = are_ready;
    return are_ready;
}

static void describe(void *running, cJSON *status)
{
    struct write_behind *half = running;
    status_describe(half->shared, knows_all_sources(half), status);
}

static void reload(void *running, const struct configuration *configuration)
{
    write_state_reload(((struct write_behind *)running)->shared, configuration);
}

PART(write_behind_part) = {
    .name = WRITE_BEHIND_PART,
    .help = "Writes from Kafka topics and Redis streams, applied to MySQL exactly once.",
    .section = &write_behind_section,
    .validate = validate,
    .check = write_behind_check,
    .await_writes = write_backlog_await,
    .start = start,
    .is_ready = is_ready,
    .describe = describe,
    .reload = reload,
    .stop = stop,
};
