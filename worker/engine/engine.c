#include "worker/engine/engine.h"

#include <math.h>

#include "common/clock.h"
#include "common/health.h"
#include "common/metrics.h"
#include "common/pacer.h"
#include "worker/config/write_behind_settings.h"
#include "worker/rules/unswept.h"

METRIC(oldest_metric, METRIC_GAUGE, "invalidate_oldest_pending_seconds",
       "The age of the oldest message with pending deletes, second deletes included and paced sweeps "
       "excluded. NaN if the lag is unknown.");
METRIC(buffer_metric, METRIC_GAUGE, "invalidate_buffer_ratio",
       "How full `invalidate.buffer` is; at 1, reading stops.");
METRIC(ticks_metric, METRIC_COUNTER, "invalidate_ticks_total",
       "Passes of the loop that commits finished messages, about ten a second, or fewer with over 1,000 idle "
       "partitions. Otherwise, fewer mean CPU starvation.");

enum { LEAST_STALL_MS = 15000 };

#define FOR_EACH_SOURCE(source, engine) \
    for (const struct engine_source *(source) = (engine)->sources; \
         (source) < (engine)->sources + SOURCE_KINDS; (source)++) \
        if ((source)->redo)

void engine_regulate(struct engine *engine)
{
    bool held = engine->is_draining || budget_is_full(&engine->budget) ||
                (engine->dispatcher && dispatcher_is_behind(engine->dispatcher)) ||
                (engine->router && !router_wants_ops(engine->router));
    /* The reader that is let go first may take all the room again, so they take turns. */
    engine->first_reader += engine->is_held && !held;
    engine->is_held = held;
    for (unsigned i = 0; i < 2 * SOURCE_KINDS; i++) {
        unsigned reader = engine->first_reader + i;
        const struct engine_source *source = &engine->sources[reader / 2 % SOURCE_KINDS];
        if (reader % 2 && source->redo)
            redo_hold(source->redo, held);
        else if (reader % 2 == 0 && source->hold)
            source->hold(source->context, held);
    }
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
    FOR_EACH_SOURCE (source, (struct engine *)context) {
        if (source->markers)
            marker_keeper_node_changed(source->markers, node);
    }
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
    size_t bytes = 0;
    FOR_EACH_SOURCE (source, engine)
        bytes += source->letters->bytes_of_keys;
    return bytes < engine->budget.limit;
}

static struct redo_job *start_redo(void *engine, const struct redo_request *request)
{
    return redo_start(((struct engine *)engine)->sources[source_kind_of(request->topic)].redo, request);
}

/* A sweep that the feed watch asks for belongs to no source, and any store will do for it. */
static void keep_letter(void *context, const struct dead_letter *letter)
{
    const struct engine *engine = context;
    struct dead_letters *own = engine->sources[source_kind_of(letter->range->tracker->topic)].letters;
    dead_letters_keep(own ? own : engine->last_source->letters, letter);
}

static void open_common(struct engine *engine, struct event_base *base,
                        const struct configuration *configuration, const struct invalidate_settings *settings,
                        enum engine_mode mode, const char *part)
{
    static const struct router_events events = {on_acknowledged, on_refused,   regulate,
                                                on_node_changed, on_node_lost, may_send};
    const struct pacer pacer = {.per_second = settings->max_deletes_per_second};
    *engine = (struct engine){
        .base = base,
        .mode = mode,
        .budget = {.limit = (size_t)settings->buffer_bytes, .relieved = regulate, .context = engine},
        .most_targets_per_op = (size_t)pacer_piece(&pacer, OP_MOST_TARGETS)};
    engine->tallies = tallies_make(&engine->arena);
    engine->protected_keys = protected_keys_of(configuration, &engine->arena);
    if (mode == ENGINE_DRY_RUN)
        return;
    engine->router = router_new(base, part, configuration->redis, settings, &events, engine);
    engine->sweeper = sweeper_new(
        base, &(struct sweeper_options){
                  engine->router, &engine->budget, &engine->protected_keys, settings->sweep_keys_per_second,
                  settings->paced_sweep_deletes_per_second, engine->most_targets_per_op, on_acknowledged,
                  engine, configuration->mysql ? row_checker_new(base, configuration) : NULL});
}

static void open_double_delete(struct engine *engine, struct event_base *base,
                               const struct configuration *configuration,
                               const struct invalidate_settings *settings,
                               struct double_delete_options options)
{
    if (configuration->mysql && invalidate_settings_of(configuration))
        engine->lookups = lookup_runner_new(
            base, configuration,
            &(struct lookup_runner_options){engine->router, &engine->budget, &engine->protected_keys,
                                            engine->most_targets_per_op, on_ops, on_acknowledged, engine});
    options.lookups = engine->lookups;
    options.budget = &engine->budget;
    options.router = engine->router;
    options.sweeper = engine->sweeper;
    options.source = engine->dispatcher ? &engine->any_source : NULL;
    options.longest_wait_ms = settings->max_replica_wait_ms;
    options.broadcasts = settings->broadcast;
    engine->double_delete = double_delete_new(base, configuration, &options);
}

void engine_open(struct engine *engine, struct event_base *base, const struct configuration *configuration,
                 enum engine_mode mode)
{
    const struct invalidate_settings *settings = invalidate_settings_of(configuration);
    open_common(engine, base, configuration, settings, mode, "invalidate");
    engine->any_source = (struct change_source){start_redo, redo_cancel, redo_disown, keep_letter, engine};
    engine->dispatcher = dispatcher_new(
        base, configuration,
        &(struct dispatcher_options){engine->router, &engine->budget, &engine->tallies, &engine->any_source,
                                     &engine->protected_keys, engine->most_targets_per_op, on_ops, engine});
    if (mode == ENGINE_DRY_RUN)
        return;
    open_double_delete(engine, base, configuration, settings,
                       (struct double_delete_options){.waits_for_mysql = configuration->mysql != NULL,
                                                      .is_replay = mode == ENGINE_REPLAY,
                                                      .refused = keep_letter,
                                                      .context = engine});
}

struct engine_source *engine_add_source(struct engine *engine, const struct configuration *configuration,
                                        enum source_kind kind, struct redo_reader *reader,
                                        struct dead_letters *letters)
{
    struct engine_source *source = engine->last_source = &engine->sources[kind];
    *source = (struct engine_source){.redo = redo_new(engine->base, reader, engine->dispatcher),
                                     .letters = letters};
    letters->budget = &engine->budget;
    letters->is_dry_run = engine->mode == ENGINE_DRY_RUN;
    letters->is_replay = engine->mode == ENGINE_REPLAY;
    if (engine->mode == ENGINE_LIVE)
        source->markers =
            marker_keeper_new(engine->base, configuration, engine->router, &engine->any_source, kind);
    engine_regulate(engine);
    return source;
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
    for (int kind = 0; kind < SOURCE_KINDS; kind++)
        g_clear_pointer(&engine->sources[kind].markers, marker_keeper_free);
    g_clear_pointer(&engine->double_delete, double_delete_free);
    g_clear_pointer(&engine->sweeper, sweeper_free);
    g_clear_pointer(&engine->lookups, lookup_runner_free);
    g_clear_pointer(&engine->dispatcher, dispatcher_free);
    FOR_EACH_SOURCE (source, engine) {
        redo_free(source->redo);
        source->letters->free(source->letters);
    }
    arena_free(&engine->arena);
}

bool engine_has_work_before(const struct engine *engine, int64_t deadline_ms)
{
    FOR_EACH_SOURCE (source, engine) {
        if (source->letters->pending > 0 || (source->markers && !marker_keeper_are_settled(source->markers)))
            return true;
    }
    return dispatcher_is_behind(engine->dispatcher) ||
           (engine->double_delete && double_delete_has_work_before(engine->double_delete, deadline_ms));
}

size_t engine_pending_redos(const struct engine *engine)
{
    size_t count = 0;
    FOR_EACH_SOURCE (source, engine)
        count += redo_pending(source->redo);
    return count;
}

double engine_oldest_seconds(const struct engine *engine)
{
    double oldest = 0;
    FOR_EACH_SOURCE (source, engine)
        oldest = isnan(source->oldest_seconds) || source->oldest_seconds > oldest ? source->oldest_seconds
                                                                                  : oldest;
    return oldest;
}

void engine_note_tick(struct engine *engine, enum source_kind kind, double oldest_seconds)
{
    engine->sources[kind].oldest_seconds = oldest_seconds;
    series_set(metric_series(&oldest_metric), engine_oldest_seconds(engine));
    series_set(metric_series(&buffer_metric), (double)engine->budget.used / (double)engine->budget.limit);
    if (&engine->sources[kind] == engine->last_source)
        series_add(metric_series(&ticks_metric), 1);
    unswept_expire(clock_monotonic_ms());
}

/* The likelier causes come first, and those that can bring the later ones about. */
static const char *name_cause(const struct engine *engine, enum source_kind kind,
                              const struct invalidate_settings *settings, bool is_unread)
{
    if (dispatcher_parked(engine->dispatcher) > 0)
        return "messages wait for MySQL; `cachewarden check` shows what keeps it from answering";
    if (lookup_runner_is_stuck(engine->lookups))
        return "a rule's lookup fails, or MySQL doesn't answer it";
    if (engine->sweeper && sweeper_trouble(engine->sweeper))
        return sweeper_trouble(engine->sweeper);
    if (engine->sources[kind].letters->is_failing)
        return source_traits[kind].why_letters_wait;
    if (budget_is_full(&engine->budget))
        return "invalidate.buffer is full; raise it, or shorten second_delete_after";
    if (settings->max_deletes_per_second > 0 && (engine->is_held || !is_unread))
        return "max_deletes_per_second may be delaying the deletes";
    if (engine->is_held)
        return "Redis can't keep up with the deletes";
    if (is_unread)
        return source_traits[kind].why_unread;
    if (engine->sweeper && sweeper_pending(engine->sweeper) > 0)
        return "a sweep is under way, at sweep_keys_per_second";
    return "the second deletes wait for Redis, or until MySQL and its replicas show the change";
}

void engine_explain_overdue(const struct engine *engine, enum source_kind kind,
                            const struct invalidate_settings *settings, bool is_unread, struct error *cause)
{
    if (!health_find_down("invalidate", "redis", cause) &&
        (is_unread || !health_find_down("invalidate", "mysql", cause)))
        error_write(cause, "%s", name_cause(engine, kind, settings, is_unread));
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
    const char *guess =
        engine->dispatcher ? "is Redis, Kafka or MySQL unreachable?" : "is Redis unreachable?";
    error_write(error, "gave up after %" G_GINT64_FORMAT " s without progress; %s", watch->limit_ms / 1000,
                sweeper_trouble(engine->sweeper) ? sweeper_trouble(engine->sweeper) : guess);
}
