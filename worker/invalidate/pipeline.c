#include "worker/invalidate/pipeline.h"

#include "common/clock.h"
#include "common/kafka/reader.h"
#include "common/pacer.h"

enum { LEAST_STALL_MS = 15000 };

void pipeline_regulate(struct pipeline *pipeline)
{
    bool held = pipeline->is_draining || budget_is_full(&pipeline->budget) ||
                (pipeline->intake && intake_is_behind(pipeline->intake)) ||
                (pipeline->cache && !cache_wants_orders(pipeline->cache));
    /* The reader that is let go first may take all the room again, so they take turns. */
    pipeline->is_redo_first ^= pipeline->is_held && !held;
    pipeline->is_held = held;
    if (pipeline->redo && pipeline->is_redo_first)
        redo_hold(pipeline->redo, held);
    if (pipeline->reader)
        kafka_reader_hold(pipeline->reader, held);
    if (pipeline->redo && !pipeline->is_redo_first)
        redo_hold(pipeline->redo, held);
}

static void regulate(void *pipeline)
{
    pipeline_regulate(pipeline);
}

static void on_orders(void *context, struct order_queue *orders)
{
    struct pipeline *pipeline = context;
    if (orders->head)
        schedule_submit(pipeline->schedule, orders);
    pipeline_regulate(pipeline);
}

static void on_acknowledged(void *context, struct order *order, int64_t found)
{
    schedule_acknowledged(((struct pipeline *)context)->schedule, order, found);
}

static void on_swept(void *context, struct order *sweep)
{
    on_acknowledged(context, sweep, 0);
}

static void on_refused(void *context, struct order *order, const char *reason)
{
    schedule_refused(((struct pipeline *)context)->schedule, order, reason);
}

static void on_node_changed(void *context, struct node *node)
{
    struct pipeline *pipeline = context;
    if (pipeline->markers)
        markers_node_changed(pipeline->markers, node);
}

static void on_node_lost(void *context, struct node *node)
{
    sweeper_lose_node(((struct pipeline *)context)->sweeper, node);
    markers_node_lost(node);
}

static void on_node_removed(void *context, struct node *node)
{
    sweeper_lose_node(((struct pipeline *)context)->sweeper, node);
    markers_node_removed(node);
}

/* A refused key's letter takes thirty times the memory of its delete. */
static bool may_send(void *context)
{
    const struct pipeline *pipeline = context;
    return !pipeline->dead_letters ||
           dead_letters_bytes_of_keys(pipeline->dead_letters) < pipeline->budget.limit;
}

static void keep_letter(void *context, const struct dead_letter *letter)
{
    dead_letters_send(((struct pipeline *)context)->dead_letters, letter);
}

static void open_common(struct pipeline *pipeline, const struct configuration *configuration,
                        const struct invalidate_settings *settings)
{
    const struct pacer pacer = {.per_second = settings->max_deletes_per_second};
    *pipeline = (struct pipeline){
        .budget = {.limit = (size_t)settings->buffer_bytes, .relieved = regulate, .context = pipeline},
        .most_targets_per_order = (size_t)pacer_piece(&pacer, ORDER_MOST_TARGETS)};
    tallies_init(&pipeline->tallies);
    pipeline->protected_keys = protected_keys_of(configuration, &pipeline->arena);
}

static void open_cache(struct pipeline *pipeline, struct event_base *base, const struct redis_settings *redis,
                       const struct invalidate_settings *settings, const char *part)
{
    static const struct cache_events events = {on_acknowledged, on_refused,      regulate, on_node_changed,
                                               on_node_lost,    on_node_removed, may_send};
    pipeline->cache = cache_new(base, part, redis, settings, &events, pipeline);
    pipeline->sweeper = sweeper_new(
        base,
        &(struct sweeper_options){pipeline->cache, &pipeline->budget, &pipeline->protected_keys,
                                  settings->sweep_keys_per_second, settings->paced_sweep_deletes_per_second,
                                  pipeline->most_targets_per_order, on_swept, pipeline});
}

static void open_schedule(struct pipeline *pipeline, struct event_base *base,
                          const struct configuration *configuration,
                          const struct invalidate_settings *settings, struct schedule_options options)
{
    options.budget = &pipeline->budget;
    options.cache = pipeline->cache;
    options.sweeper = pipeline->sweeper;
    options.redo = pipeline->redo;
    options.broadcasts = settings->broadcast;
    pipeline->schedule = schedule_new(base, configuration, &options);
}

void pipeline_open(struct pipeline *pipeline, struct event_base *base,
                   const struct configuration *configuration, enum pipeline_mode mode, rd_kafka_t *client)
{
    const struct invalidate_settings *settings = invalidate_settings_of(configuration);
    open_common(pipeline, configuration, settings);
    pipeline->client = client;
    pipeline->dead_letters =
        dead_letters_new(base, configuration, &pipeline->budget, mode == PIPELINE_DRY_RUN);
    if (mode != PIPELINE_DRY_RUN)
        open_cache(pipeline, base, configuration->redis, settings, "invalidate");
    pipeline->intake =
        intake_new(base, configuration,
                   &(struct intake_options){pipeline->cache, &pipeline->budget, &pipeline->tallies,
                                            pipeline->dead_letters, &pipeline->protected_keys,
                                            pipeline->most_targets_per_order, on_orders, pipeline});
    pipeline->redo = redo_new(base, configuration, client, pipeline->intake);
    if (mode == PIPELINE_DRY_RUN)
        return;
    open_schedule(pipeline, base, configuration, settings,
                  (struct schedule_options){.waits_for_mysql = configuration->mysql != NULL,
                                            .is_replay = mode == PIPELINE_REPLAY,
                                            .refused = keep_letter,
                                            .context = pipeline});
    if (mode == PIPELINE_LIVE)
        pipeline->markers = markers_new(base, configuration, pipeline->cache, pipeline->redo);
    pipeline_regulate(pipeline);
}

void pipeline_open_direct(struct pipeline *pipeline, struct event_base *base,
                          const struct configuration *configuration,
                          const struct invalidate_settings *settings, const char *part,
                          struct schedule_options options)
{
    open_common(pipeline, configuration, settings);
    open_cache(pipeline, base, configuration->redis, settings, part);
    open_schedule(pipeline, base, configuration, settings, options);
    pipeline_regulate(pipeline);
}

void pipeline_close(struct pipeline *pipeline)
{
    pipeline->budget.relieved = NULL;
    g_clear_pointer(&pipeline->cache, cache_free);
    g_clear_pointer(&pipeline->markers, markers_free);
    g_clear_pointer(&pipeline->schedule, schedule_free);
    g_clear_pointer(&pipeline->sweeper, sweeper_free);
    if (pipeline->intake) {
        redo_free(pipeline->redo);
        intake_free(pipeline->intake);
        dead_letters_free(pipeline->dead_letters);
    }
    tallies_clear(&pipeline->tallies);
    arena_free(&pipeline->arena);
}

bool pipeline_has_work_before(const struct pipeline *pipeline, int64_t deadline_ms)
{
    return dead_letters_pending(pipeline->dead_letters) > 0 || intake_is_behind(pipeline->intake) ||
           (pipeline->schedule && schedule_has_work_before(pipeline->schedule, deadline_ms)) ||
           (pipeline->markers && !markers_are_settled(pipeline->markers));
}

struct stall_watch stall_watch_start(const struct redis_settings *redis)
{
    return (struct stall_watch){MAX(LEAST_STALL_MS, 2 * redis->timeout_ms), clock_monotonic_ms(), 0};
}

bool pipeline_is_stalled(const struct pipeline *pipeline, struct stall_watch *watch, bool has_input)
{
    uint64_t outcomes = schedule_outcomes(pipeline->schedule) + sweeper_steps(pipeline->sweeper);
    if (has_input || outcomes != watch->last_outcomes || schedule_is_only_delaying(pipeline->schedule))
        watch->last_progress_ms = clock_monotonic_ms();
    watch->last_outcomes = outcomes;
    return clock_monotonic_ms() - watch->last_progress_ms > watch->limit_ms;
}

void pipeline_explain_stall(const struct pipeline *pipeline, const struct stall_watch *watch,
                            struct error *error)
{
    const char *guess = pipeline->intake ? "is Redis, Kafka or MySQL away?" : "is Redis away?";
    error_write(error, "gave up after %" G_GINT64_FORMAT " s without progress; %s", watch->limit_ms / 1000,
                sweeper_trouble(pipeline->sweeper) ? sweeper_trouble(pipeline->sweeper) : guess);
}
