#include "worker/invalidate/schedule.h"

#include "common/clock.h"
#include "common/metrics.h"
#include "common/timer.h"
#include "worker/invalidate/cache/anchor.h"
#include "worker/invalidate/cache/spelling.h"
#include "worker/invalidate/observer.h"
#include "worker/invalidate/visibility/gate.h"
#include "worker/invalidate/work/delay_queue.h"

METRIC(latency_metric, METRIC_HISTOGRAM, "invalidate_latency_seconds",
       "From the database's commit, or a delete-cache message's timestamp, to the first delete. Many feeds "
       "give the commit time in whole seconds.");
METRIC(resets_metric, METRIC_COUNTER, "invalidate_broadcast_resets_total",
       "Times that Redis refused a broadcast, so that the stream was deleted to make local caches clear "
       "themselves.");

/* Second deletes that fall due close together share a write to Redis. */
enum { DELAY_GRAIN_MS = 4 };

struct schedule {
    struct schedule_options options;
    struct anchor *anchor; /* NULL unless it broadcasts */
    struct gate *gate;     /* NULL without MySQL */
    struct delay_queue delayed;
    struct timer *next_due;
    int64_t next_due_ms;
    size_t delayed_orders, gated_orders;
    uint64_t outcomes;
    uint64_t refusals;
    struct series *latency;
};

static void dispatch(struct schedule *schedule, struct order *order)
{
    if (order->kind == ORDER_SWEEP)
        sweeper_submit(schedule->options.sweeper, order);
    else
        cache_submit(schedule->options.cache, order);
}

void schedule_submit(struct schedule *schedule, struct order_queue *orders)
{
    for (struct order *order; (order = order_queue_pop(orders));)
        dispatch(schedule, order);
    cache_flush(schedule->options.cache);
}

static void send_due(void *context)
{
    struct schedule *schedule = context;
    struct order_queue due = {0};
    int64_t now_ms = clock_monotonic_ms();
    schedule->next_due_ms = delay_queue_take_due(&schedule->delayed, now_ms, &due);
    if (schedule->next_due_ms != INT64_MAX)
        timer_fire_within(schedule->next_due, schedule->next_due_ms - now_ms);
    for (const struct order *order = due.head; order; order = order->next)
        schedule->delayed_orders--;
    schedule_submit(schedule, &due);
}

static void delay(struct schedule *schedule, struct order *order, int64_t delay_ms)
{
    int64_t now_ms = clock_monotonic_ms();
    int64_t due_ms =
        ((now_ms + delay_ms) / DELAY_GRAIN_MS + 1) * DELAY_GRAIN_MS; /* never early, whatever the rounding */
    order->is_second = true;
    delay_queue_add(&schedule->delayed, order, due_ms);
    schedule->delayed_orders++;
    if (due_ms < schedule->next_due_ms) {
        schedule->next_due_ms = due_ms;
        timer_fire_within(schedule->next_due, due_ms - now_ms);
    }
}

static void notify_observer(void *unused, const struct order *order)
{
    (void)unused;
    if (order->kind != ORDER_SWEEP && order->tally && !order->may_be_invisible)
        observer_notify(&order->targets->key, order->count, sizeof *order->targets);
}

/* A slow reader can fetch the old row until every server shows the new one, so the delay starts only then. */
static void on_released(void *context, struct order *order, bool is_overdue)
{
    struct schedule *schedule = context;
    schedule->gated_orders--;
    delay(schedule, order,
          is_overdue ? MAX(order->waiting_since_ms + order->delay_ms - clock_monotonic_ms(), 0)
                     : order->delay_ms);
}

/* After the delete, or a local cache could refill itself from Redis with the old value. */
static void announce(struct schedule *schedule, const struct order *deleted)
{
    anchor_prepare(schedule->anchor);
    struct order *order = order_copy(deleted);
    order->kind = ORDER_ANNOUNCE;
    order->slot = -1;
    order->count = deleted->kind == ORDER_SWEEP ? 0 : deleted->count;
    dispatch(schedule, order);
    timer_fire_within(schedule->next_due, 0);
}

static void record(struct schedule *schedule, const struct order *order, int64_t found)
{
    if (order->kind == ORDER_ANNOUNCE || !order->tally)
        return;
    if (order->kind != ORDER_SWEEP) {
        tally_count_deletes(order, found);
        notify_observer(schedule, order);
    }
    if (!order->is_second && order->changed_at_ms > 0)
        series_observe(schedule->latency, (double)(g_get_real_time() - order->changed_at_ms * 1000) / 1e6,
                       order->count);
    if (schedule->anchor && !order->is_swept)
        announce(schedule, order);
}

/* Even with no delay a change needs a second delete, since its first may have come too early; a message that
 * asks for one delete gets one. What a redo reads is, or was, held at the gate by the live reading. */
static bool needs_gate(const struct schedule *schedule, const struct order *order)
{
    if (!schedule->gate || order->is_second || order->is_swept || order->kind == ORDER_ANNOUNCE ||
        (order->is_requested && order->delay_ms == 0))
        return false;
    const struct claim *claim = order->targets[0].claim;
    return schedule->options.is_replay || (claim && !claim->ledger->is_redo);
}

void schedule_acknowledged(struct schedule *schedule, struct order *order, int64_t found)
{
    schedule->outcomes++;
    bool is_gated = needs_gate(schedule, order);
    order->may_be_invisible |= is_gated;
    record(schedule, order, found);
    if (is_gated) {
        schedule->gated_orders++;
        gate_submit(schedule->gate, order);
    } else if (order->is_second || order->delay_ms == 0 || order->kind == ORDER_ANNOUNCE) {
        order_finish(order);
    } else {
        delay(schedule, order, order->delay_ms);
    }
}

/* A delete works on a full Redis, and tells the stream's readers that they have missed something. */
static void reset_broadcast(struct schedule *schedule, struct order *order)
{
    struct target *stream = ARENA_NEW(&order->batch->arena, struct target, 1);
    *stream = (struct target){TEXT(BROADCAST_STREAM), order->targets[0].claim, order->targets[0].offset};
    *order = (struct order){.batch = order->batch,
                            .kind = ORDER_DELETE,
                            .slot = -1,
                            .is_second = true,
                            .targets = stream,
                            .count = 1};
    series_add(metric_series(&resets_metric), 1);
    dispatch(schedule, order);
}

void schedule_refused(struct schedule *schedule, struct order *order, const char *reason)
{
    schedule->outcomes++;
    if (order->kind == ORDER_ANNOUNCE) {
        reset_broadcast(schedule, order);
        return;
    }
    if (order->is_swept && g_str_has_prefix(reason, "WRONGTYPE ")) { /* it is no hash, so not the rule's */
        order_finish(order);
        return;
    }
    const struct target *target = &order->targets[0];
    bool is_field = order->kind == ORDER_DELETE_FIELD;
    struct error error;
    error_write(&error, "Redis refused to delete \"%.*s\": %s", (int)MIN(target->key.size, 200),
                target->key.data, reason);
    schedule->refusals++;
    schedule->options.refused(schedule->options.context,
                              &(struct dead_letter){target->claim, target->offset, error.message,
                                                    is_field ? "delete-field" : "delete",
                                                    is_field ? order->detail : (struct text){0},
                                                    target->key});
    order_finish(order);
}

struct schedule *schedule_new(struct event_base *base, const struct configuration *configuration,
                              const struct schedule_options *options)
{
    struct schedule *schedule = g_new(struct schedule, 1);
    const struct gate_options gate = {options->is_replay ? NULL : options->redo, notify_observer, on_released,
                                      schedule};
    *schedule = (struct schedule){
        .options = *options,
        .anchor = options->broadcasts ? anchor_new(base, options->cache) : NULL,
        .gate = options->waits_for_mysql ? gate_new(base, configuration, &gate) : NULL,
        .next_due = timer_new(base, send_due, schedule),
        .next_due_ms = INT64_MAX,
        .latency = metric_series(&latency_metric),
    };
    delay_queue_init(&schedule->delayed);
    return schedule;
}

void schedule_free(struct schedule *schedule)
{
    anchor_free(schedule->anchor);
    gate_free(schedule->gate);
    delay_queue_clear(&schedule->delayed);
    timer_free(schedule->next_due);
    g_free(schedule);
}

bool schedule_has_work_before(const struct schedule *schedule, int64_t deadline_ms)
{
    return schedule->options.budget->open_orders >
               schedule->delayed_orders + sweeper_paced_pending(schedule->options.sweeper) ||
           schedule->next_due_ms <= deadline_ms;
}

uint64_t schedule_outcomes(const struct schedule *schedule)
{
    return schedule->outcomes;
}

uint64_t schedule_refusals(const struct schedule *schedule)
{
    return schedule->refusals;
}

size_t schedule_overdue_keys(const struct schedule *schedule)
{
    return schedule->gate ? gate_overdue_keys(schedule->gate) : 0;
}

bool schedule_is_only_delaying(const struct schedule *schedule)
{
    size_t waiting = schedule->delayed_orders + schedule->gated_orders;
    return waiting > 0 && schedule->options.budget->open_orders == waiting;
}
