#include <semaphore.h>

#include "common/clock.h"
#include "common/loop.h"
#include "common/thread.h"
#include "common/timer.h"
#include "worker/engine/gap.h"
#include "worker/engine/visibility/watch.h"
#include "worker/invalidate/checks/check.h"
#include "worker/invalidate/feed_watch/watch.h"
#include "worker/sources/binlog/live.h"
#include "worker/sources/kafka/partitions.h"

enum { DRAIN_POLL_MS = 10 };

/* Once the thread runs, it owns everything here; other threads go through call_on_loop. */
struct invalidate_half {
    struct event_base *base;
    struct thread thread;
    struct engine engine;
    struct partitions *partitions; /* NULL without topics */
    struct binlog_live *binlog;    /* or NULL */
    struct feed_watch *feed_watch; /* safe from any thread */
    struct timer *drain;
    int64_t deadline_ms;
};

struct loop_call {
    struct invalidate_half *invalidation;
    void (*function)(struct invalidate_half *invalidation, void *argument);
    void *argument;
    sem_t finished;
};

static void run_call(evutil_socket_t unused, short events, void *context)
{
    (void)unused, (void)events;
    struct loop_call *call = context;
    call->function(call->invalidation, call->argument);
    sem_post(&call->finished);
}

/* The loop never blocks, so neither does this for long. */
static void call_on_loop(struct invalidate_half *invalidation,
                         void (*function)(struct invalidate_half *, void *), void *argument)
{
    struct loop_call call = {.invalidation = invalidation, .function = function, .argument = argument};
    sem_init(&call.finished, 0, 0);
    event_base_once(invalidation->base, -1, EV_TIMEOUT, run_call, &call, NULL);
    while (sem_wait(&call.finished) != 0) {
    }
    sem_destroy(&call.finished);
}

static void *run_loop(void *context)
{
    event_base_dispatch(((struct invalidate_half *)context)->base);
    return NULL;
}

static void check_drained(void *context)
{
    struct invalidate_half *invalidation = context;
    if (clock_monotonic_ms() < invalidation->deadline_ms &&
        engine_has_work_before(&invalidation->engine, invalidation->deadline_ms))
        timer_fire_within(invalidation->drain, DRAIN_POLL_MS);
    else
        event_base_loopbreak(invalidation->base);
}

static void *start(const struct configuration *configuration, bool dry_run, struct error *error)
{
    struct event_base *base = loop_new(error);
    if (!base)
        return NULL;
    struct invalidate_half *invalidation = g_new(struct invalidate_half, 1);
    *invalidation = (struct invalidate_half){.base = base};
    engine_open(&invalidation->engine, base, configuration, dry_run ? ENGINE_DRY_RUN : ENGINE_LIVE);
    bool is_open =
        (!invalidate_reads_binlog(configuration) ||
         (invalidation->binlog = binlog_live_new(base, configuration, &invalidation->engine, error))) &&
        (!invalidate_reads_kafka(configuration) ||
         (invalidation->partitions = partitions_new(base, configuration, &invalidation->engine, error)));
    if (!is_open) {
        g_clear_pointer(&invalidation->binlog, binlog_live_free);
        engine_close(&invalidation->engine);
        event_base_free(invalidation->base);
        g_free(invalidation);
        return NULL;
    }
    invalidation->feed_watch = feed_watch_start(
        base, configuration, invalidation->partitions ? partitions_client(invalidation->partitions) : NULL,
        invalidation->binlog, &invalidation->engine, dry_run);
    dispatcher_note_arrivals(invalidation->engine.dispatcher, feed_watch_arrivals(invalidation->feed_watch));
    if (!dry_run)
        sweeper_index_prefixes(invalidation->engine.sweeper, configuration);
    invalidation->drain = timer_new(invalidation->base, check_drained, invalidation);
    thread_start(&invalidation->thread, "invalidate", run_loop, invalidation);
    return invalidation;
}

static bool is_ready(void *running)
{
    const struct invalidate_half *invalidation = running;
    return (!invalidation->partitions || partitions_are_ready(invalidation->partitions)) &&
           (!invalidation->binlog || binlog_live_is_ready(invalidation->binlog));
}

static void describe_on_loop(struct invalidate_half *invalidation, void *status)
{
    const struct engine *engine = &invalidation->engine;
    if (invalidation->partitions)
        partitions_describe(invalidation->partitions, status);
    if (invalidation->binlog) {
        cJSON_DeleteItemFromObject(status, "oldest_pending_seconds");
        cJSON_AddNumberToObject(status, "oldest_pending_seconds", engine_oldest_seconds(engine));
        binlog_live_describe(invalidation->binlog, status);
    }
    cJSON_AddNumberToObject(status, "messages", dispatcher_total_messages());
    feed_watch_describe(invalidation->feed_watch, status);
    cJSON_AddNumberToObject(status, "buffer_bytes", (double)engine->budget.used);
    cJSON_AddBoolToObject(status, "buffer_full", budget_is_full(&engine->budget));
    cJSON_AddNumberToObject(status, "waiting_for_column_types",
                            (double)dispatcher_parked(engine->dispatcher));
    visibility_describe(status);
    sweeper_describe(engine->sweeper, status);
    lookup_runner_describe(engine->lookups, status);
    cJSON_AddNumberToObject(status, "redos_pending", (double)engine_pending_redos(engine));
    cJSON_AddNumberToObject(status, "gap_messages", gap_total());
    cJSON_AddNumberToObject(status, "dead_letters", dead_letters_total());
    for (int kind = 0; kind < SOURCE_KINDS && dead_letters_total() > 0; kind++) {
        const struct dead_letters *letters = engine->sources[kind].letters;
        if (letters && *letters->last_reason.message && !cJSON_HasObjectItem(status, "last_dead_letter"))
            cJSON_AddStringToObject(status, "last_dead_letter", letters->last_reason.message);
    }
    cJSON_AddItemToObject(status, "rules", tallies_describe(&engine->tallies));
    cJSON_AddItemToObject(status, "templates", dispatcher_describe_templates(engine->dispatcher));
}

static void describe(void *running, cJSON *status)
{
    call_on_loop(running, describe_on_loop, status);
}

static void reload_on_loop(struct invalidate_half *invalidation, void *configuration)
{
    dispatcher_reload(invalidation->engine.dispatcher, configuration);
    lookup_runner_reload(invalidation->engine.lookups, configuration);
    if (invalidation->partitions)
        partitions_reload(invalidation->partitions, configuration);
    if (invalidation->binlog)
        binlog_live_reload(invalidation->binlog, configuration);
    if (invalidation->engine.sweeper)
        sweeper_index_prefixes(invalidation->engine.sweeper, configuration);
    feed_watch_reload(invalidation->feed_watch, configuration);
}

static bool may_reload(const struct configuration *old, const struct configuration *fresh,
                       struct error *error)
{
    if (!old->mysql && invalidate_has_lookups(fresh))
        return error_set(error, "adding the section \"mysql\" for a `lookup` takes a restart");
    if (invalidate_reads_binlog(old) && invalidate_reads_binlog(fresh) &&
        strcmp(invalidate_binlog_server(old).url.address.name,
               invalidate_binlog_server(fresh).url.address.name) != 0)
        return error_set(error, "reading the binlog at another address takes a restart");
    return (invalidate_reads_binlog(old) == invalidate_reads_binlog(fresh) &&
            invalidate_reads_kafka(old) >= invalidate_reads_kafka(fresh)) ||
           error_set(error,
                     "adding or removing invalidate.binlog, or adding the first topic, takes a restart");
}

static void reload(void *running, const struct configuration *configuration)
{
    call_on_loop(running, reload_on_loop, (void *)configuration);
}

static void begin_draining(struct invalidate_half *invalidation, void *deadline_ms)
{
    invalidation->deadline_ms = *(int64_t *)deadline_ms;
    invalidation->engine.is_draining = true;
    engine_regulate(&invalidation->engine);
    check_drained(invalidation);
}

static void stop(void *running, int64_t deadline_ms)
{
    struct invalidate_half *invalidation = running;
    call_on_loop(invalidation, begin_draining, &deadline_ms);
    feed_watch_finish(invalidation->feed_watch); /* it may wait for Redis, so not after the deadline */
    thread_join(&invalidation->thread);
    if (invalidation->engine.mode == ENGINE_DRY_RUN)
        log_info(
            "invalidate: the dry run read %.0f messages, which came to %.0f deletes and %.0f dead letters",
            dispatcher_total_messages(), tally_total_effects(), dead_letters_total());
    else if (invalidation->engine.budget.used > 0)
        log_info("invalidate: the deletes that are still pending will be made by the next instance to read "
                 "their changes");
    if (invalidation->partitions)
        partitions_stop(invalidation->partitions);
    g_clear_pointer(&invalidation->binlog, binlog_live_free);
    engine_close(&invalidation->engine);
    if (invalidation->partitions)
        partitions_free(invalidation->partitions, deadline_ms);
    feed_watch_free(invalidation->feed_watch);
    timer_free(invalidation->drain);
    event_base_free(invalidation->base);
    g_free(invalidation);
}

PART(invalidate_part) = {
    .name = "invalidate",
    .help = "Deletes cache keys when rows change, and when applications ask.",
    .section = &invalidate_section,
    .validate = invalidate_validate,
    .check = invalidate_check,
    .start = start,
    .is_ready = is_ready,
    .describe = describe,
    .may_reload = may_reload,
    .reload = reload,
    .stop = stop,
};
