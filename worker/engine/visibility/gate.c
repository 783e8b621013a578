#include "worker/engine/visibility/gate.h"

#include "common/hash_table.h"

enum {
    /* Short, because what holds the primary up is seldom the change in hand. */
    LONGEST_PRIMARY_WAIT_MS = 2000,
    LONGEST_WAIT_WHEN_FULL_MS = 500,
    GROUP_MS = 500,
    MOST_GROUPS = 128,
};

/* Overdue ranges that fall due together. */
struct overdue_group {
    GHashTable *overdues; /* by tracker */
    int64_t oldest_ms;
    int64_t newest_ms;
    bool is_last; /* the long XA transactions that it waited for have ended */
};

void overdue_range_free(void *overdue)
{
    pending_range_release(((struct overdue_range *)overdue)->oldest);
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
        *group =
            (struct overdue_group){g_hash_table_new_full(offset_tracker_hash, NULL, NULL, overdue_range_free),
                                   time_ms, time_ms, false};
        g_queue_push_tail(groups, group);
    }
    group->newest_ms = MAX(group->newest_ms, time_ms);
    return group;
}

static void note_overdue(struct overdue_group *group, struct pending_range *range, int64_t until,
                         bool has_gap)
{
    struct overdue_range *overdue = g_hash_table_lookup(group->overdues, range->tracker);
    if (!overdue) {
        overdue = g_new(struct overdue_range, 1);
        *overdue = (struct overdue_range){.oldest = pending_range_hold(range)};
        g_hash_table_insert(group->overdues, range->tracker, overdue);
    } else if (range->first_offset < overdue->oldest->first_offset + range->is_gap) {
        /* A gap that covers no offsets must be held itself, or the commit would not say that it is owed. */
        pending_range_release(overdue->oldest);
        overdue->oldest = pending_range_hold(range);
    }
    overdue->until = MAX(overdue->until, until);
    overdue->has_gap |= has_gap;
}

static bool may_hold_prepared_xa(const struct pending_range *range)
{
    return source_traits[source_kind_of(range->tracker->topic)].delivers_prepared_xa;
}

static void note_overdue_op(struct gate *gate, GQueue *groups, const struct delete_op *op)
{
    gate->overdue_keys += op->count;
    for (size_t i = 0; gate->keeps_overdue_ranges && i < op->batch->range_count; i++) {
        struct pending_range *range = op->batch->ranges[i];
        if (groups != &gate->xa_groups || may_hold_prepared_xa(range))
            note_overdue(group_for(groups, op->waiting_since_ms), range, range->next_offset, range->is_gap);
    }
}

static void keep_for_xa(struct gate *gate, const struct overdue_group *redone)
{
    FOR_EACH_VALUE (struct overdue_range, overdue, redone->overdues) {
        if (may_hold_prepared_xa(overdue->oldest))
            note_overdue(group_for(&gate->xa_groups, redone->newest_ms), overdue->oldest, overdue->until,
                         overdue->has_gap);
    }
}

static struct overdue_group *pop_group_before(GQueue *groups, int64_t time_ms)
{
    const struct overdue_group *group = g_queue_peek_head(groups);
    return group && group->newest_ms < time_ms ? g_queue_pop_head(groups) : NULL;
}

static void redo_visible_groups(struct gate *gate, const struct visibility *visibility, int64_t now_ms,
                                struct gate_actions *actions)
{
    for (struct overdue_group *group; (group = pop_group_before(&gate->groups, visibility->everywhere_ms));) {
        if (!group->is_last && group->newest_ms >= visibility->settled_ms)
            keep_for_xa(gate, group);
        FOR_EACH_VALUE (struct overdue_range, overdue, group->overdues)
            g_queue_push_tail(&actions->redos, overdue);
        g_hash_table_steal_all(group->overdues);
        free_group(group);
    }
    /* An XA COMMIT that was only counted may still be under way, so it is waited for like any change. */
    for (struct overdue_group *group; (group = pop_group_before(&gate->xa_groups, visibility->settled_ms));) {
        group->is_last = true;
        group->newest_ms = now_ms;
        g_queue_push_tail(&gate->groups, group);
        actions->wants_visibility = true;
    }
}

/* Waiting must not use up the memory that first deletes need. */
static bool is_overdue(const struct delete_op *op, int64_t limit_ms, int64_t now_ms)
{
    if (budget_is_full(op->batch->budget))
        limit_ms = MIN(limit_ms, LONGEST_WAIT_WHEN_FULL_MS);
    return now_ms - op->waiting_since_ms >= limit_ms;
}

static void pass_primary(struct gate *gate, int64_t visible_ms, int64_t now_ms, struct gate_actions *actions)
{
    int64_t limit_ms = gate->keeps_overdue_ranges ? LONGEST_PRIMARY_WAIT_MS : gate->longest_wait_ms;
    for (struct delete_op *oldest; (oldest = gate->for_primary.head);) {
        if (oldest->waiting_since_ms < visible_ms) {
            oldest->may_be_invisible = false;
            g_ptr_array_add(actions->shown, oldest);
            op_queue_push(&gate->for_replicas, op_queue_pop(&gate->for_primary));
        } else if (is_overdue(oldest, limit_ms, now_ms)) {
            note_overdue_op(gate, &gate->groups, oldest);
            op_queue_push(&actions->unseen, op_queue_pop(&gate->for_primary));
        } else {
            break;
        }
    }
}

static void pass_replicas(struct gate *gate, const struct visibility *visibility, int64_t now_ms,
                          struct gate_actions *actions)
{
    for (const struct delete_op *oldest; (oldest = gate->for_replicas.head);) {
        if (oldest->waiting_since_ms < visibility->everywhere_ms) {
            if (oldest->waiting_since_ms >= visibility->settled_ms)
                note_overdue_op(gate, &gate->xa_groups, oldest);
            op_queue_push(&actions->passed, op_queue_pop(&gate->for_replicas));
        } else if (is_overdue(oldest, gate->longest_wait_ms, now_ms)) {
            note_overdue_op(gate, &gate->groups, oldest);
            op_queue_push(&actions->unreplicated, op_queue_pop(&gate->for_replicas));
        } else {
            break;
        }
    }
}

void gate_step(struct gate *gate, const struct visibility *visibility, int64_t now_ms,
               struct gate_actions *actions)
{
    /* A command makes no delete at the end of a long XA transaction, so it goes on waiting. */
    bool awaits_xa = !gate->keeps_overdue_ranges && visibility->settled_ms < visibility->everywhere_ms;
    pass_primary(gate, awaits_xa ? visibility->settled_ms : visibility->on_primary_ms, now_ms, actions);
    pass_replicas(gate, visibility, now_ms, actions);
    redo_visible_groups(gate, visibility, now_ms, actions);
}

void gate_submit(struct gate *gate, struct delete_op *op, int64_t now_ms)
{
    op->waiting_since_ms = now_ms;
    op_queue_push(&gate->for_primary, op);
}

int64_t gate_waiting_since_ms(const struct gate *gate)
{
    const GList *oldest = gate->xa_groups.head ? gate->xa_groups.head : gate->groups.head;
    const struct delete_op *op = gate->for_replicas.head ? gate->for_replicas.head : gate->for_primary.head;
    return MIN(oldest ? ((const struct overdue_group *)oldest->data)->oldest_ms : INT64_MAX,
               op ? op->waiting_since_ms : INT64_MAX);
}

void gate_clear(struct gate *gate)
{
    op_queue_finish(&gate->for_primary);
    op_queue_finish(&gate->for_replicas);
    g_queue_clear_full(&gate->groups, free_group);
    g_queue_clear_full(&gate->xa_groups, free_group);
}
