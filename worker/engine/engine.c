#include "worker/engine/engine.h"

#include "common/clock.h"
#include "common/pacer.h"
#include "worker/config/write_behind_settings.h"

enum { LEAST_STALL_MS = 15000 };

void engine_regulate(struct engine *engine)
{
    bool held = engine->is_draining || budget_is_full(&engine->budget) ||
                (engine->dispatcher && dispatcher_is_behind(engine->dispatcher)) ||
                (engine->router && !router_wants_ops(engine->router));
    engine->is_held = held;
    if (engine->source)
        engine->source->hold(engine->source->context, held);
}

static void regulate(void *engine)
{
    engine_regulate(engine);
}

static void on_ops(void *context, struct op_queue *ops)
{
    struct engine *engine = context;
    if (ops->head)
        double_delete_submit(engine->double_delete, ops);
    engine_regulate(engine);
}

static void on_acknowledged(void *context, struct delete_op *op, int64_t found)
{
    double_delete_acknowledged(((struct engine *)context)->double_delete, op, found);
}

static void on_refused(void *context, struct delete_op *op, const char *reason)
{
    double_delete_refused(((struct engine *)context)->double_delete, op, reason);
}

static void on_node_changed(void *context, struct node *node)
{
    struct engine *engine = context;
    if (engine->markers)
        marker_keeper_node_changed(engine->markers, node);
}

static void on_node_lost(void *context, struct node *node, bool is_removed)
{
    struct engine *engine = context;
    engine->lost_connections++;
    sweeper_lose_node(engine->sweeper, node);
    marker_keeper_node_lost(node, is_removed);
}

/* A refused key's letter takes thirty times the memory of its delete. */
static bool may_send(void *context)
{
    const struct engine *engine = context;
    const struct change_source *source = engine->source;
    return !source || source->letter_bytes(source->context) < engine->budget.limit;
}

static void open_common(struct engine *engine, struct event_base *base,
                        const struct configuration *configuration, const struct invalidate_settings *settings,
                        enum engine_mode mode, const char *part)
{
    static const struct router_events events = {on_acknowledged, on_refused,   regulate,
                                                on_node_changed, on_node_lost, may_send};
    const struct pacer pacer = {.per_second = settings->max_deletes_per_second};
    *engine = (struct engine){
        .mode = mode,
        .budget = {.limit = (size_t)settings->buffer_bytes, .relieved = regulate, .context = engine},
        .most_targets_per_op = (size_t)pacer_piece(&pacer, OP_MOST_TARGETS)};
    engine->tallies = tallies_make(&engine->arena);
    engine->protected_keys = protected_keys_of(configuration, &engine->arena);
    if (mode == ENGINE_DRY_RUN)
        return;
    engine->router = router_new(base, part, configuration->redis, settings, &events, engine);
    engine->sweeper =
        sweeper_new(base, &(struct sweeper_options){engine->router, &engine->budget, &engine->protected_keys,
                                                    settings->sweep_keys_per_second,
                                                    settings->paced_sweep_deletes_per_second,
                                                    engine->most_targets_per_op, on_acknowledged, engine});
}

static void open_double_delete(struct engine *engine, struct event_base *base,
                               const struct configuration *configuration,
                               const struct invalidate_settings *settings,
                               struct double_delete_options options)
{
    options.budget = &engine->budget;
    options.router = engine->router;
    options.sweeper = engine->sweeper;
    options.source = engine->source;
    options.longest_wait_ms = settings->max_replica_wait_ms;
    options.broadcasts = settings->broadcast;
    engine->double_delete = double_delete_new(base, configuration, &options);
}

void engine_open(struct engine *engine, struct event_base *base, const struct configuration *configuration,
                 enum engine_mode mode, const struct change_source *source)
{
    const struct invalidate_settings *settings = invalidate_settings_of(configuration);
    open_common(engine, base, configuration, settings, mode, "invalidate");
    engine->source = source;
    engine->dispatcher = dispatcher_new(
        base, configuration,
        &(struct dispatcher_options){engine->router, &engine->budget, &engine->tallies, source,
                                     &engine->protected_keys, engine->most_targets_per_op, on_ops, engine});
    if (mode == ENGINE_DRY_RUN)
        return;
    open_double_delete(engine, base, configuration, settings,
                       (struct double_delete_options){.waits_for_mysql = configuration->mysql != NULL,
                                                      .is_replay = mode == ENGINE_REPLAY,
                                                      .refused = source->keep_letter,
                                                      .context = source->context});
    if (mode == ENGINE_LIVE)
        engine->markers = marker_keeper_new(base, configuration, engine->router, source);
    engine_regulate(engine);
}

void engine_open_direct(struct engine *engine, struct event_base *base,
                        const struct configuration *configuration, const struct invalidate_settings *settings,
                        const char *part, struct double_delete_options options)
{
    open_common(engine, base, configuration, settings, ENGINE_DIRECT, part);
    open_double_delete(engine, base, configuration, settings, options);
    engine_regulate(engine);
}

/* Each goes before those that it calls into: the router reports to all the others as it closes. */
void engine_close(struct engine *engine)
{
    engine->budget.relieved = NULL;
    g_clear_pointer(&engine->router, router_free);
    g_clear_pointer(&engine->markers, marker_keeper_free);
    g_clear_pointer(&engine->double_delete, double_delete_free);
    g_clear_pointer(&engine->sweeper, sweeper_free);
    g_clear_pointer(&engine->dispatcher, dispatcher_free);
    arena_free(&engine->arena);
}

bool engine_has_work_before(const struct engine *engine, int64_t deadline_ms)
{
    return dispatcher_is_behind(engine->dispatcher) ||
           (engine->double_delete && double_delete_has_work_before(engine->double_delete, deadline_ms)) ||
           (engine->markers && !marker_keeper_are_settled(engine->markers));
}

struct stall_watch stall_watch_start(const struct redis_settings *redis)
{
    return (struct stall_watch){MAX(LEAST_STALL_MS, 2 * redis->timeout_ms), clock_monotonic_ms(), 0};
}

bool engine_is_stalled(const struct engine *engine, struct stall_watch *watch, bool has_input)
{
    uint64_t outcomes = double_delete_counts(engine->double_delete).outcomes + sweeper_steps(engine->sweeper);
    if (has_input || outcomes != watch->last_outcomes ||
        double_delete_is_only_delaying(engine->double_delete))
        watch->last_progress_ms = clock_monotonic_ms();
    watch->last_outcomes = outcomes;
    return clock_monotonic_ms() - watch->last_progress_ms > watch->limit_ms;
}

void engine_explain_stall(const struct engine *engine, const struct stall_watch *watch, struct error *error)
{
    const char *guess = engine->dispatcher ? "is Redis, Kafka or MySQL away?" : "is Redis away?";
    error_write(error, "gave up after %" G_GINT64_FORMAT " s without progress; %s", watch->limit_ms / 1000,
                sweeper_trouble(engine->sweeper) ? sweeper_trouble(engine->sweeper) : guess);
}
