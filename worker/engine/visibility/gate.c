#include "worker/engine/visibility/gate.h"

#include "common/clock.h"
#include "common/metrics.h"
#include "common/timer.h"
#include "worker/config/invalidate_settings.h"
#include "worker/engine/visibility/watch.h"

METRIC(overdue_metric, METRIC_COUNTER, "invalidate_replica_overdue_total",
       "Keys whose second delete was made without the MySQL replicas, after `max_replica_wait`.");
METRIC(unseen_metric, METRIC_COUNTER, "invalidate_primary_overdue_total",
       "Keys whose second delete went ahead before the MySQL primary was known to show the change. They are "
       "deleted again when it does.");
METRIC(wait_metric, METRIC_GAUGE, "invalidate_replica_wait_seconds",
       "How long the oldest change has been waiting until the MySQL primary and replicas show it.");

enum {
    POLL_MS = 20,
    /* Short, because what holds the primary up is seldom the change in hand. */
    LONGEST_PRIMARY_WAIT_MS = 2000,
    LONGEST_WAIT_WHEN_FULL_MS = 500,
    GROUP_MS = 500,
    MOST_GROUPS = 128,
};

/* The offsets of one partition that are owed another delete. */
struct overdue_range {
    struct gate *gate;
    struct pending_range *oldest;
    int64_t until;
    bool has_gap; /* which may cover no offsets, so that reading them again wouldn't find it */
    struct redo_job *job;
};

/* Overdue ranges that fall due together. */
struct overdue_group {
    GHashTable *overdues; /* by tracker */
    int64_t oldest_ms;
    int64_t newest_ms;
    bool is_last; /* the long XA transactions that it waited for have ended */
};

struct gate {
    struct gate_options options;
    int64_t longest_wait_ms;
    struct visibility_watch *watch;
    struct timer *poll;
    /* These have the oldest first. */
    struct op_queue for_primary, for_replicas;
    GQueue groups;
    GQueue xa_groups; /* they may hold the rows of a long XA transaction, and are owed a delete at its end */
    GHashTable *being_redone;
    bool is_late;
    size_t overdue_keys;
};

static void free_overdue(void *value)
{
    struct overdue_range *overdue = value;
    if (overdue->job)
        overdue->gate->options.source->cancel_redo(overdue->job);
    pending_range_release(overdue->oldest);
    g_free(overdue);
}

static void free_group(void *group)
{
    g_hash_table_destroy(((struct overdue_group *)group)->overdues);
    g_free(group);
}

/* A group is closed after a while, or a replica that is always late would never reach its newest overdue
 * range. */
static struct overdue_group *group_for(GQueue *groups, int64_t time_ms)
{
    struct overdue_group *group = g_queue_peek_tail(groups);
    if (!group || group->is_last || (time_ms - group->oldest_ms > GROUP_MS && groups->length < MOST_GROUPS)) {
        group = g_new(struct overdue_group, 1);
        *group = (struct overdue_group){g_hash_table_new_full(offset_tracker_hash, NULL, NULL, free_overdue), time_ms,
                                        time_ms, false};
        g_queue_push_tail(groups, group);
    }
    group->newest_ms = MAX(group->newest_ms, time_ms);
    return group;
}

static void note_overdue(struct gate *gate, struct overdue_group *group, struct pending_range *range,
                         int64_t until, bool has_gap)
{
    struct overdue_range *overdue = g_hash_table_lookup(group->overdues, range->tracker);
    if (!overdue) {
        overdue = g_new(struct overdue_range, 1);
        *overdue = (struct overdue_range){.gate = gate, .oldest = pending_range_hold(range)};
        g_hash_table_insert(group->overdues, range->tracker, overdue);
    } else if (range->first_offset < overdue->oldest->first_offset) {
        pending_range_release(overdue->oldest);
        overdue->oldest = pending_range_hold(range);
    }
    overdue->until = MAX(overdue->until, until);
    overdue->has_gap |= has_gap;
}

static void note_overdue_op(struct gate *gate, GQueue *groups, const struct delete_op *op)
{
    gate->overdue_keys += op->count;
    for (size_t i = 0; gate->options.source && i < op->batch->range_count; i++) {
        struct pending_range *range = op->batch->ranges[i];
        note_overdue(gate, group_for(groups, op->waiting_since_ms), range, range->next_offset, range->is_gap);
    }
}

static void let_go_overdue(struct gate *gate, struct delete_op *op)
{
    note_overdue_op(gate, &gate->groups, op);
    gate->options.release(gate->options.context, op, true);
}

static void on_redone(void *context, int64_t offsets)
{
    (void)offsets;
    struct overdue_range *overdue = context;
    overdue->job = NULL;
    g_hash_table_remove(overdue->gate->being_redone, overdue);
}

static int start_redo(void *key, void *value, void *context)
{
    struct gate *gate = context;
    const struct offset_tracker *tracker = key;
    struct overdue_range *overdue = value;
    g_hash_table_add(gate->being_redone, overdue);
    if (tracker->is_abandoned) /* its next owner starts from the commit, which the overdue range held back */
        on_redone(overdue, 0);
    else
        overdue->job = gate->options.source->start_redo(
            gate->options.source->context, &(struct redo_request){.topic = tracker->topic,
                                                                  .partition = tracker->partition,
                                                                  .from = overdue->oldest->first_offset,
                                                                  .since_ms = REDO_NO_TIME,
                                                                  .until = overdue->until,
                                                                  .has_known_gap = overdue->has_gap,
                                                                  .done = on_redone,
                                                                  .context = overdue});
    return true;
}

static void keep_for_xa(struct gate *gate, const struct overdue_group *redone)
{
    struct overdue_group *group = group_for(&gate->xa_groups, redone->newest_ms);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, redone->overdues);
    for (struct overdue_range *overdue; g_hash_table_iter_next(&iterator, NULL, (void **)&overdue);)
        note_overdue(gate, group, overdue->oldest, overdue->until, overdue->has_gap);
}

static struct overdue_group *pop_group_before(GQueue *groups, int64_t time_ms)
{
    const struct overdue_group *group = g_queue_peek_head(groups);
    return group && group->newest_ms < time_ms ? g_queue_pop_head(groups) : NULL;
}

static void redo_visible_groups(struct gate *gate, const struct visibility *visibility, int64_t now_ms)
{
    for (struct overdue_group *group; (group = pop_group_before(&gate->groups, visibility->everywhere_ms));) {
        if (!group->is_last && group->newest_ms >= visibility->settled_ms)
            keep_for_xa(gate, group);
        g_hash_table_foreach_steal(group->overdues, start_redo, gate);
        free_group(group);
    }
    /* An XA COMMIT that was only counted may still be under way, so it is waited for like any change. */
    for (struct overdue_group *group; (group = pop_group_before(&gate->xa_groups, visibility->settled_ms));) {
        group->is_last = true;
        group->newest_ms = now_ms;
        g_queue_push_tail(&gate->groups, group);
        visibility_watch_want(gate->watch, now_ms);
    }
}

/* Waiting must not use up the memory that first deletes need. */
static bool is_overdue(const struct delete_op *op, int64_t limit_ms, int64_t now_ms)
{
    if (budget_is_full(op->batch->budget))
        limit_ms = MIN(limit_ms, LONGEST_WAIT_WHEN_FULL_MS);
    return now_ms - op->waiting_since_ms >= limit_ms;
}

static void pass_primary(struct gate *gate, int64_t visible_ms, int64_t now_ms)
{
    int64_t limit_ms = gate->options.source ? LONGEST_PRIMARY_WAIT_MS : gate->longest_wait_ms;
    for (struct delete_op *oldest; (oldest = gate->for_primary.head);) {
        if (oldest->waiting_since_ms < visible_ms) {
            oldest->may_be_invisible = false;
            gate->options.shown(gate->options.context, oldest);
            op_queue_push(&gate->for_replicas, op_queue_pop(&gate->for_primary));
        } else if (is_overdue(oldest, limit_ms, now_ms)) {
            series_add(metric_series(&unseen_metric), (double)oldest->count);
            let_go_overdue(gate, op_queue_pop(&gate->for_primary));
        } else {
            break;
        }
    }
}

static void pass_replicas(struct gate *gate, const struct visibility *visibility, int64_t now_ms)
{
    for (const struct delete_op *oldest; (oldest = gate->for_replicas.head);) {
        if (oldest->waiting_since_ms < visibility->everywhere_ms) {
            if (gate->is_late)
                log_info("invalidate: the MySQL replicas have caught up");
            gate->is_late = false;
            if (oldest->waiting_since_ms >= visibility->settled_ms)
                note_overdue_op(gate, &gate->xa_groups, oldest);
            gate->options.release(gate->options.context, op_queue_pop(&gate->for_replicas), false);
        } else if (is_overdue(oldest, gate->longest_wait_ms, now_ms)) {
            if (!gate->is_late)
                log_warning("invalidate: the MySQL replicas are too far behind to wait for; deleting without "
                            "them, and again when they catch up");
            gate->is_late = true;
            series_add(metric_series(&overdue_metric), (double)oldest->count);
            let_go_overdue(gate, op_queue_pop(&gate->for_replicas));
        } else {
            break;
        }
    }
}

static void poll_watch(void *context)
{
    struct gate *gate = context;
    int64_t now_ms = clock_monotonic_ms();
    const struct visibility visibility = visibility_watch_read(gate->watch);
    pass_primary(gate, visibility.on_primary_ms, now_ms);
    pass_replicas(gate, &visibility, now_ms);
    redo_visible_groups(gate, &visibility, now_ms);
    const struct overdue_group *group =
        g_queue_peek_head(gate->xa_groups.head ? &gate->xa_groups : &gate->groups);
    const struct delete_op *op = gate->for_replicas.head ? gate->for_replicas.head : gate->for_primary.head;
    int64_t since_ms = MIN(group ? group->oldest_ms : now_ms, op ? op->waiting_since_ms : now_ms);
    series_set(metric_series(&wait_metric), (double)(now_ms - since_ms) / 1000);
    if (group || op)
        timer_fire_within(gate->poll, POLL_MS);
}

void gate_submit(struct gate *gate, struct delete_op *op)
{
    op->waiting_since_ms = clock_monotonic_ms();
    op_queue_push(&gate->for_primary, op);
    visibility_watch_want(gate->watch, op->waiting_since_ms);
    timer_fire_within(gate->poll, POLL_MS);
}

size_t gate_overdue_keys(const struct gate *gate)
{
    return gate->overdue_keys;
}

struct gate *gate_new(struct event_base *base, const struct configuration *configuration,
                      const struct gate_options *options)
{
    struct gate *gate = g_new(struct gate, 1);
    *gate = (struct gate){
        .options = *options,
        .longest_wait_ms = invalidate_settings_of(configuration)->max_replica_wait_ms,
        .watch = visibility_watch_new(configuration),
        .poll = timer_new(base, poll_watch, gate),
        .being_redone = g_hash_table_new_full(NULL, NULL, free_overdue, NULL),
    };
    return gate;
}

void gate_free(struct gate *gate)
{
    if (!gate)
        return;
    visibility_watch_free(gate->watch);
    op_queue_finish(&gate->for_primary);
    op_queue_finish(&gate->for_replicas);
    g_queue_clear_full(&gate->groups, free_group);
    g_queue_clear_full(&gate->xa_groups, free_group);
    g_hash_table_destroy(gate->being_redone);
    timer_free(gate->poll);
    g_free(gate);
}
