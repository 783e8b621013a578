#include "worker/engine/double_delete.h"

#include "common/clock.h"
#include "common/embed.h"
#include "common/metrics.h"
#include "common/redis/lease.h"
#include "common/timer.h"
#include "worker/engine/observer.h"
#include "worker/engine/pending/tally.h"
#include "worker/engine/second_delete.h"
#include "worker/engine/visibility/watch.h"

EMBED_TEXT(keepalive_script, "worker/engine/redis/broadcast_keepalive.lua");

METRIC(latency_metric, METRIC_HISTOGRAM, "invalidate_latency_seconds",
       "From the database's commit, or a delete-cache message's timestamp, to the first delete. Many feeds "
       "give the commit time in whole seconds.");
METRIC(resets_metric, METRIC_COUNTER, "invalidate_broadcast_resets_total",
       "Times that Redis refused a broadcast, so that the stream was deleted to make local caches clear "
       "themselves.");
METRIC(overdue_metric, METRIC_COUNTER, "invalidate_replica_overdue_total",
       "Keys whose second delete was made without the MySQL replicas, after `max_replica_wait`.");
METRIC(unseen_metric, METRIC_COUNTER, "invalidate_primary_overdue_total",
       "Keys whose second delete went ahead before the MySQL primary was known to show the change. They are "
       "deleted again when it does.");
METRIC(wait_metric, METRIC_GAUGE, "invalidate_replica_wait_seconds",
       "How long the oldest change has been waiting until the MySQL primary and replicas show it.");

enum { GATE_POLL_MS = 20, RENEWAL_MS = 500 };
#define STREAM_LIFETIME_MS "15000" /* outlasts a restart */

struct double_delete {
    struct double_delete_options options;
    struct visibility_watch *watch; /* NULL without MySQL */
    struct second_deletes seconds;
    struct timer *next_due, *gate_poll, *renewal;
    GQueue overdue_redos;
    bool are_replicas_late, has_renewed_stream;
    uint64_t outcomes;
    uint64_t refusals;
    struct series *latency;
};

struct overdue_redo {
    struct double_delete *double_delete;
    struct overdue_range *range;
    struct redo_job *job;
    GList link;
};

/* One that the gate let go unseen will be redone. */
static bool comes_again(const struct second_deletes *seconds, const struct delete_op *op)
{
    return second_deletes_next_stage(seconds, op) != OP_DONE ||
           (op->may_be_invisible && seconds->gate.keeps_overdue_ranges);
}

static void dispatch(struct double_delete *double_delete, struct delete_op *op)
{
    op->is_early = op->kind == OP_LOOKUP && comes_again(&double_delete->seconds, op);
    if (op->kind == OP_LOOKUP)
        lookup_runner_submit(double_delete->options.lookups, op);
    else if (delete_op_is_sweep(op))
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

static void await_due(struct double_delete *double_delete, int64_t now_ms)
{
    if (double_delete->seconds.next_due_ms != INT64_MAX)
        timer_fire_within(double_delete->next_due, double_delete->seconds.next_due_ms - now_ms);
}

static void send_due(void *context)
{
    struct double_delete *double_delete = context;
    int64_t now_ms = clock_monotonic_ms();
    struct op_queue due = second_deletes_on_time(&double_delete->seconds, now_ms);
    await_due(double_delete, now_ms);
    double_delete_submit(double_delete, &due);
}

static void end_redo(void *context, int64_t offsets)
{
    (void)offsets;
    struct overdue_redo *redo = context;
    g_queue_unlink(&redo->double_delete->overdue_redos, &redo->link);
    overdue_range_free(redo->range);
    g_free(redo);
}

static void start_redo(struct double_delete *double_delete, struct overdue_range *range)
{
    const struct change_source *source = double_delete->options.source;
    const struct offset_tracker *tracker = range->oldest->tracker;
    if (tracker->is_abandoned) { /* its next owner starts from the commit, which the range held back */
        overdue_range_free(range);
        return;
    }
    struct overdue_redo *redo = g_new(struct overdue_redo, 1);
    *redo = (struct overdue_redo){double_delete, range, NULL, {.data = redo}};
    g_queue_push_tail_link(&double_delete->overdue_redos, &redo->link);
    redo->job =
        source->start_redo(source->context, &(struct redo_request){.topic = tracker->topic,
                                                                   .partition = tracker->partition,
                                                                   .from = range->oldest->start.offset,
                                                                   .since_ms = REDO_NO_TIME,
                                                                   .until = range->until,
                                                                   .has_known_gap = range->has_gap,
                                                                   .done = end_redo,
                                                                   .context = redo});
}

static void report_waits(struct double_delete *double_delete, const struct gate_actions *actions)
{
    if (actions->unseen.head)
        series_add(metric_series(&unseen_metric), (double)actions->unseen.targets);
    if (actions->passed.head && double_delete->are_replicas_late)
        log_info("invalidate: the MySQL replicas have caught up");
    double_delete->are_replicas_late &= !actions->passed.head;
    if (!actions->unreplicated.head)
        return;
    series_add(metric_series(&overdue_metric), (double)actions->unreplicated.targets);
    if (!double_delete->are_replicas_late)
        log_warning(
            "invalidate: the MySQL replicas are too far behind to wait for; deleting without them, and "
            "again when they catch up");
    double_delete->are_replicas_late = true;
}

static void poll_gate(void *context)
{
    struct double_delete *double_delete = context;
    int64_t now_ms = clock_monotonic_ms();
    const struct visibility visibility = visibility_watch_read(double_delete->watch);
    struct gate_actions actions = {.shown = g_ptr_array_new()};
    second_deletes_on_visibility(&double_delete->seconds, &visibility, now_ms, &actions);
    for (unsigned i = 0; i < actions.shown->len; i++)
        observer_notify(actions.shown->pdata[i]);
    g_ptr_array_unref(actions.shown);
    for (struct overdue_range *range; (range = g_queue_pop_head(&actions.redos));)
        start_redo(double_delete, range);
    if (actions.wants_visibility)
        visibility_watch_want(double_delete->watch, now_ms);
    report_waits(double_delete, &actions);
    await_due(double_delete, now_ms);
    int64_t since_ms = gate_waiting_since_ms(&double_delete->seconds.gate);
    series_set(metric_series(&wait_metric), (double)(now_ms - MIN(since_ms, now_ms)) / 1000);
    if (since_ms != INT64_MAX)
        timer_fire_within(double_delete->gate_poll, GATE_POLL_MS);
}

/* Local caches serve only while the broadcast stream exists. This creates it and renews its expiry, so it is
 * gone soon after the last worker that broadcasts, and no local cache can go on trusting a silence. A failure
 * needs no answer: the stream then expires, which is the safe outcome. */
static void renew_stream(void *context)
{
    struct double_delete *double_delete = context;
    const struct router *router = double_delete->options.router;
    const struct text stream = TEXT(BROADCAST_STREAM);
    struct node *node = router_owner_of(router, router_slot_of(router, stream));
    struct lease_token nonce = lease_token_new();
    double_delete->has_renewed_stream = node && node->state == NODE_UP;
    if (double_delete->has_renewed_stream)
        redis_link_send(node->link,
                        REDIS_COMMAND(TEXT("EVAL"), text_from(keepalive_script), TEXT("1"), stream,
                                      text_from(nonce.digits), TEXT(STREAM_LIFETIME_MS)),
                        NULL, NULL);
    timer_fire_within(double_delete->renewal, RENEWAL_MS);
}

/* After the delete, or a local cache could refill itself from Redis with the old value. */
static void announce(struct double_delete *double_delete, const struct delete_op *deleted)
{
    /* A command may end before the first renewal is due, and would leave a stream that never expires. */
    if (!double_delete->has_renewed_stream)
        renew_stream(double_delete);
    struct delete_op *op = delete_op_copy(deleted);
    op->kind = OP_ANNOUNCE;
    op->slot = -1;
    op->count = delete_op_is_sweep(deleted) ? 0 : deleted->count;
    dispatch(double_delete, op);
    timer_fire_within(double_delete->next_due, 0);
}

static void record(struct double_delete *double_delete, const struct delete_op *op, int64_t found)
{
    if (op->kind == OP_ANNOUNCE || op->kind == OP_LOOKUP || !op->tally)
        return;
    if (op->kind == OP_PREFIX)
        tally_count_prefix(op);
    if (!delete_op_is_sweep(op)) {
        tally_count_deletes(op, found);
        observer_notify(op);
    }
    if (op->stage == OP_FIRST && op->changed_at_ms > 0)
        series_observe(double_delete->latency, (double)(g_get_real_time() - op->changed_at_ms * 1000) / 1e6,
                       op->count);
    if (double_delete->options.broadcasts && !op->is_swept)
        announce(double_delete, op);
}

void double_delete_acknowledged(struct double_delete *double_delete, struct delete_op *op, int64_t found)
{
    int64_t now_ms = clock_monotonic_ms();
    enum op_stage next = second_deletes_next_stage(&double_delete->seconds, op);
    double_delete->outcomes++;
    op->may_be_invisible |= next == OP_GATED;
    record(double_delete, op, found);
    second_deletes_on_acknowledged(&double_delete->seconds, op, now_ms);
    if (next == OP_DELAYED)
        await_due(double_delete, now_ms);
    if (next != OP_GATED)
        return;
    visibility_watch_want(double_delete->watch, now_ms);
    timer_fire_within(double_delete->gate_poll, GATE_POLL_MS);
}

/* A delete works on a full Redis, and tells the stream's readers that they have missed something. */
static void reset_broadcast(struct double_delete *double_delete, struct delete_op *op)
{
    const struct op_target stream = {TEXT(BROADCAST_STREAM), op->target.range, op->target.offset};
    *op = (struct delete_op){
        .batch = op->batch, .kind = OP_DELETE, .slot = -1, .stage = OP_SECOND, .target = stream, .count = 1};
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
    const struct op_target *target = &op->target;
    bool is_field = op->kind == OP_DELETE_FIELD;
    if (op->is_swept)
        sweeper_keep_key(double_delete->options.sweeper, target->key);
    struct error error;
    error_write(&error, "Redis refused to delete \"%.*s\": %s", (int)MIN(target->key.size, 200),
                target->key.data, reason);
    double_delete->refusals++;
    double_delete->options.refused(double_delete->options.context,
                                   &(struct dead_letter){target->range, target->offset, error.message,
                                                         is_field ? "delete-field" : "delete",
                                                         is_field ? op->detail : (struct text){0},
                                                         .value = target->key});
    delete_op_finish(op);
}

struct double_delete *double_delete_new(struct event_base *base, const struct configuration *configuration,
                                        const struct double_delete_options *options)
{
    struct double_delete *double_delete = g_new(struct double_delete, 1);
    *double_delete = (struct double_delete){
        .options = *options,
        .watch = options->waits_for_mysql ? visibility_watch_new(configuration) : NULL,
        .seconds = {.has_gate = options->waits_for_mysql,
                    .is_replay = options->is_replay,
                    .gate = {.longest_wait_ms = options->longest_wait_ms,
                             .keeps_overdue_ranges = options->source && !options->is_replay},
                    .next_due_ms = INT64_MAX},
        .next_due = timer_new(base, send_due, double_delete),
        .gate_poll = timer_new(base, poll_gate, double_delete),
        .renewal = timer_new(base, renew_stream, double_delete),
        .latency = metric_series(&latency_metric),
    };
    delay_queue_init(&double_delete->seconds.delayed);
    if (options->broadcasts)
        timer_fire_within(double_delete->renewal, RENEWAL_MS);
    return double_delete;
}

void double_delete_free(struct double_delete *double_delete)
{
    timer_free(double_delete->renewal);
    g_clear_pointer(&double_delete->watch, visibility_watch_free);
    for (struct overdue_redo *redo; (redo = g_queue_peek_head(&double_delete->overdue_redos));) {
        double_delete->options.source->cancel_redo(redo->job);
        end_redo(redo, 0);
    }
    gate_clear(&double_delete->seconds.gate);
    delay_queue_clear(&double_delete->seconds.delayed);
    timer_free(double_delete->gate_poll);
    timer_free(double_delete->next_due);
    g_free(double_delete);
}

bool double_delete_has_work_before(const struct double_delete *double_delete, int64_t deadline_ms)
{
    return double_delete->options.budget->open_ops >
               double_delete->seconds.counts[OP_DELAYED] +
                   sweeper_paced_pending(double_delete->options.sweeper) +
                   lookup_runner_paged(double_delete->options.lookups) ||
           double_delete->seconds.next_due_ms <= deadline_ms;
}

struct double_delete_counts double_delete_counts(const struct double_delete *double_delete)
{
    return (struct double_delete_counts){double_delete->outcomes, double_delete->refusals,
                                         double_delete->seconds.gate.overdue_keys};
}

bool double_delete_is_only_delaying(const struct double_delete *double_delete)
{
    size_t waiting = double_delete->seconds.counts[OP_DELAYED] + double_delete->seconds.counts[OP_GATED];
    return waiting > 0 && double_delete->options.budget->open_ops == waiting;
}
