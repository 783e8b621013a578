#include "worker/engine/double_delete.h"

#include "common/clock.h"
#include "common/metrics.h"
#include "common/timer.h"
#include "worker/engine/observer.h"
#include "worker/engine/pending/delay_queue.h"
#include "worker/engine/pending/tally.h"
#include "worker/engine/redis/broadcast_keepalive.h"
#include "worker/engine/redis/delete_command.h"
#include "worker/engine/visibility/gate.h"

METRIC(latency_metric, METRIC_HISTOGRAM, "invalidate_latency_seconds",
       "From the database's commit, or a delete-cache message's timestamp, to the first delete. Many feeds "
       "give the commit time in whole seconds.");
METRIC(resets_metric, METRIC_COUNTER, "invalidate_broadcast_resets_total",
       "Times that Redis refused a broadcast, so that the stream was deleted to make local caches clear "
       "themselves.");

/* Second deletes that fall due close together share a write to Redis. */
enum { DELAY_GRAIN_MS = 4 };

struct double_delete {
    struct double_delete_options options;
    struct keepalive *keepalive; /* NULL unless it broadcasts */
    struct gate *gate;           /* NULL without MySQL */
    struct delay_queue delayed;
    struct timer *next_due;
    int64_t next_due_ms;
    size_t delayed_ops, gated_ops;
    uint64_t outcomes;
    uint64_t refusals;
    struct series *latency;
};

static void dispatch(struct double_delete *double_delete, struct delete_op *op)
{
    if (op->kind == OP_SWEEP)
        sweeper_submit(double_delete->options.sweeper, op);
    else
        router_submit(double_delete->options.router, op);
}

void double_delete_submit(struct double_delete *double_delete, struct op_queue *ops)
{
    for (struct delete_op *op; (op = op_queue_pop(ops));)
        dispatch(double_delete, op);
    router_flush(double_delete->options.router);
}

static void send_due(void *context)
{
    struct double_delete *double_delete = context;
    struct op_queue due = {0};
    int64_t now_ms = clock_monotonic_ms();
    double_delete->next_due_ms = delay_queue_take_due(&double_delete->delayed, now_ms, &due);
    if (double_delete->next_due_ms != INT64_MAX)
        timer_fire_within(double_delete->next_due, double_delete->next_due_ms - now_ms);
    for (const struct delete_op *op = due.head; op; op = op->next)
        double_delete->delayed_ops--;
    double_delete_submit(double_delete, &due);
}

static void delay(struct double_delete *double_delete, struct delete_op *op, int64_t delay_ms)
{
    int64_t now_ms = clock_monotonic_ms();
    int64_t due_ms =
        ((now_ms + delay_ms) / DELAY_GRAIN_MS + 1) * DELAY_GRAIN_MS; /* never early, whatever the rounding */
    op->is_second = true;
    delay_queue_add(&double_delete->delayed, op, due_ms);
    double_delete->delayed_ops++;
    if (due_ms < double_delete->next_due_ms) {
        double_delete->next_due_ms = due_ms;
        timer_fire_within(double_delete->next_due, due_ms - now_ms);
    }
}

static void notify_observer(void *unused, const struct delete_op *op)
{
    (void)unused;
    if (op->kind != OP_SWEEP && op->tally && !op->may_be_invisible)
        observer_notify(&op->targets->key, op->count, sizeof *op->targets);
}

/* A slow reader can fetch the old row until every server shows the new one, so the delay starts only then. */
static void on_released(void *context, struct delete_op *op, bool is_overdue)
{
    struct double_delete *double_delete = context;
    double_delete->gated_ops--;
    delay(double_delete, op,
          is_overdue ? MAX(op->waiting_since_ms + op->delay_ms - clock_monotonic_ms(), 0) : op->delay_ms);
}

/* After the delete, or a local cache could refill itself from Redis with the old value. */
static void announce(struct double_delete *double_delete, const struct delete_op *deleted)
{
    keepalive_prepare(double_delete->keepalive);
    struct delete_op *op = delete_op_copy(deleted);
    op->kind = OP_ANNOUNCE;
    op->slot = -1;
    op->count = deleted->kind == OP_SWEEP ? 0 : deleted->count;
    dispatch(double_delete, op);
    timer_fire_within(double_delete->next_due, 0);
}

static void record(struct double_delete *double_delete, const struct delete_op *op, int64_t found)
{
    if (op->kind == OP_ANNOUNCE || !op->tally)
        return;
    if (op->kind != OP_SWEEP) {
        tally_count_deletes(op, found);
        notify_observer(double_delete, op);
    }
    if (!op->is_second && op->changed_at_ms > 0)
        series_observe(double_delete->latency, (double)(g_get_real_time() - op->changed_at_ms * 1000) / 1e6,
                       op->count);
    if (double_delete->keepalive && !op->is_swept)
        announce(double_delete, op);
}

/* Even with no delay a change needs a second delete, since its first may have come too early; a message that
 * asks for one delete gets one. What a redo reads is, or was, held at the gate by the live reading. */
static bool needs_gate(const struct double_delete *double_delete, const struct delete_op *op)
{
    if (!double_delete->gate || op->is_second || op->is_swept || op->kind == OP_ANNOUNCE ||
        (op->is_requested && op->delay_ms == 0))
        return false;
    const struct pending_range *range = op->targets[0].range;
    return double_delete->options.is_replay || (range && !range->tracker->is_redo);
}

void double_delete_acknowledged(struct double_delete *double_delete, struct delete_op *op, int64_t found)
{
    double_delete->outcomes++;
    bool is_gated = needs_gate(double_delete, op);
    op->may_be_invisible |= is_gated;
    record(double_delete, op, found);
    if (is_gated) {
        double_delete->gated_ops++;
        gate_submit(double_delete->gate, op);
    } else if (op->is_second || op->delay_ms == 0 || op->kind == OP_ANNOUNCE) {
        delete_op_finish(op);
    } else {
        delay(double_delete, op, op->delay_ms);
    }
}

/* A delete works on a full Redis, and tells the stream's readers that they have missed something. */
static void reset_broadcast(struct double_delete *double_delete, struct delete_op *op)
{
    struct op_target *stream = ARENA_NEW(&op->batch->arena, struct op_target, 1);
    *stream = (struct op_target){TEXT(BROADCAST_STREAM), op->targets[0].range, op->targets[0].offset};
    *op = (struct delete_op){
        .batch = op->batch, .kind = OP_DELETE, .slot = -1, .is_second = true, .targets = stream, .count = 1};
    series_add(metric_series(&resets_metric), 1);
    dispatch(double_delete, op);
}

void double_delete_refused(struct double_delete *double_delete, struct delete_op *op, const char *reason)
{
    double_delete->outcomes++;
    if (op->kind == OP_ANNOUNCE) {
        reset_broadcast(double_delete, op);
        return;
    }
    if (op->is_swept && g_str_has_prefix(reason, "WRONGTYPE ")) { /* it is no hash, so not the rule's */
        delete_op_finish(op);
        return;
    }
    const struct op_target *target = &op->targets[0];
    bool is_field = op->kind == OP_DELETE_FIELD;
    struct error error;
    error_write(&error, "Redis refused to delete \"%.*s\": %s", (int)MIN(target->key.size, 200),
                target->key.data, reason);
    double_delete->refusals++;
    double_delete->options.refused(double_delete->options.context,
                                   &(struct dead_letter){target->range, target->offset, error.message,
                                                         is_field ? "delete-field" : "delete",
                                                         is_field ? op->detail : (struct text){0},
                                                         target->key});
    delete_op_finish(op);
}

struct double_delete *double_delete_new(struct event_base *base, const struct configuration *configuration,
                                        const struct double_delete_options *options)
{
    struct double_delete *double_delete = g_new(struct double_delete, 1);
    const struct gate_options gate = {options->is_replay ? NULL : options->source, notify_observer,
                                      on_released, double_delete};
    *double_delete = (struct double_delete){
        .options = *options,
        .keepalive = options->broadcasts ? keepalive_new(base, options->router) : NULL,
        .gate = options->waits_for_mysql ? gate_new(base, configuration, &gate) : NULL,
        .next_due = timer_new(base, send_due, double_delete),
        .next_due_ms = INT64_MAX,
        .latency = metric_series(&latency_metric),
    };
    delay_queue_init(&double_delete->delayed);
    return double_delete;
}

void double_delete_free(struct double_delete *double_delete)
{
    keepalive_free(double_delete->keepalive);
    gate_free(double_delete->gate);
    delay_queue_clear(&double_delete->delayed);
    timer_free(double_delete->next_due);
    g_free(double_delete);
}

bool double_delete_has_work_before(const struct double_delete *double_delete, int64_t deadline_ms)
{
    return double_delete->options.budget->open_ops >
               double_delete->delayed_ops + sweeper_paced_pending(double_delete->options.sweeper) ||
           double_delete->next_due_ms <= deadline_ms;
}

uint64_t double_delete_outcomes(const struct double_delete *double_delete)
{
    return double_delete->outcomes;
}

uint64_t double_delete_refusals(const struct double_delete *double_delete)
{
    return double_delete->refusals;
}

size_t double_delete_overdue_keys(const struct double_delete *double_delete)
{
    return double_delete->gate ? gate_overdue_keys(double_delete->gate) : 0;
}

bool double_delete_is_only_delaying(const struct double_delete *double_delete)
{
    size_t waiting = double_delete->delayed_ops + double_delete->gated_ops;
    return waiting > 0 && double_delete->options.budget->open_ops == waiting;
}
