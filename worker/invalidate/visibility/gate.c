#include "worker/invalidate/visibility/gate.h"

#include "common/clock.h"
#include "common/metrics.h"
#include "common/timer.h"
#include "worker/invalidate/visibility/watch.h"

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
    ROUND_MS = 500,
    MOST_ROUNDS = 128,
};

/* The offsets of one partition that are owed another delete. */
struct debt {
    struct gate *gate;
    struct claim *oldest;
    int64_t until;
    bool has_gap; /* which may cover no offsets, so that reading them again wouldn't find it */
    struct redo_job *job;
};

/* Debts that fall due together. */
struct round {
    GHashTable *debts; /* by ledger */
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
    struct order_queue for_primary, for_replicas;
    GQueue rounds;
    GQueue xa_rounds; /* they may hold the rows of a long XA transaction, and are owed a delete at its end */
    GHashTable *being_paid;
    bool is_late;
    size_t overdue_keys;
};

static void free_debt(void *value)
{
    struct debt *debt = value;
    if (debt->job)
        redo_cancel(debt->job);
    claim_release(debt->oldest);
    g_free(debt);
}

static void free_round(void *round)
{
    g_hash_table_destroy(((struct round *)round)->debts);
    g_free(round);
}

/* A round is closed after a while, or a replica that is always late would never reach its newest debt. */
static struct round *round_for(GQueue *rounds, int64_t time_ms)
{
    struct round *round = g_queue_peek_tail(rounds);
    if (!round || round->is_last || (time_ms - round->oldest_ms > ROUND_MS && rounds->length < MOST_ROUNDS)) {
        round = g_new(struct round, 1);
        *round = (struct round){g_hash_table_new_full(NULL, NULL, NULL, free_debt), time_ms, time_ms, false};
        g_queue_push_tail(rounds, round);
    }
    round->newest_ms = MAX(round->newest_ms, time_ms);
    return round;
}

static void owe(struct gate *gate, struct round *round, struct claim *claim, int64_t until, bool has_gap)
{
    struct debt *debt = g_hash_table_lookup(round->debts, claim->ledger);
    if (!debt) {
        debt = g_new(struct debt, 1);
        *debt = (struct debt){.gate = gate, .oldest = claim_hold(claim)};
        g_hash_table_insert(round->debts, claim->ledger, debt);
    } else if (claim->first_offset < debt->oldest->first_offset) {
        claim_release(debt->oldest);
        debt->oldest = claim_hold(claim);
    }
    debt->until = MAX(debt->until, until);
    debt->has_gap |= has_gap;
}

static void owe_order(struct gate *gate, GQueue *rounds, const struct order *order)
{
    gate->overdue_keys += order->count;
    for (size_t i = 0; gate->options.redo && i < order->batch->claim_count; i++) {
        struct claim *claim = order->batch->claims[i];
        owe(gate, round_for(rounds, order->waiting_since_ms), claim, claim->next_offset, claim->is_gap);
    }
}

static void let_go_overdue(struct gate *gate, struct order *order)
{
    owe_order(gate, &gate->rounds, order);
    gate->options.release(gate->options.context, order, true);
}

static void on_paid(void *context, int64_t offsets)
{
    (void)offsets;
    struct debt *debt = context;
    debt->job = NULL;
    g_hash_table_remove(debt->gate->being_paid, debt);
}

static int start_paying(void *key, void *value, void *context)
{
    struct gate *gate = context;
    const struct ledger *ledger = key;
    struct debt *debt = value;
    g_hash_table_add(gate->being_paid, debt);
    if (ledger->is_abandoned) /* its next owner starts from the commit, which the debt held back */
        on_paid(debt, 0);
    else
        debt->job = redo_start(gate->options.redo, &(struct redo_request){.topic = ledger->topic,
                                                                          .partition = ledger->partition,
                                                                          .from = debt->oldest->first_offset,
                                                                          .since_ms = REDO_NO_TIME,
                                                                          .until = debt->until,
                                                                          .has_known_gap = debt->has_gap,
                                                                          .done = on_paid,
                                                                          .context = debt});
    return true;
}

static void owe_again(struct gate *gate, const struct round *paid)
{
    struct round *round = round_for(&gate->xa_rounds, paid->newest_ms);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, paid->debts);
    for (struct debt *debt; g_hash_table_iter_next(&iterator, NULL, (void **)&debt);)
        owe(gate, round, debt->oldest, debt->until, debt->has_gap);
}

static struct round *pop_round_before(GQueue *rounds, int64_t time_ms)
{
    const struct round *round = g_queue_peek_head(rounds);
    return round && round->newest_ms < time_ms ? g_queue_pop_head(rounds) : NULL;
}

static void settle_debts(struct gate *gate, const struct visibility *visibility, int64_t now_ms)
{
    for (struct round *round; (round = pop_round_before(&gate->rounds, visibility->everywhere_ms));) {
        if (!round->is_last && round->newest_ms >= visibility->settled_ms)
            owe_again(gate, round);
        g_hash_table_foreach_steal(round->debts, start_paying, gate);
        free_round(round);
    }
    /* An XA COMMIT that was only counted may still be under way, so it is waited for like any change. */
    for (struct round *round; (round = pop_round_before(&gate->xa_rounds, visibility->settled_ms));) {
        round->is_last = true;
        round->newest_ms = now_ms;
        g_queue_push_tail(&gate->rounds, round);
        visibility_watch_want(gate->watch, now_ms);
    }
}

/* Waiting must not use up the memory that first deletes need. */
static bool is_overdue(const struct order *order, int64_t limit_ms, int64_t now_ms)
{
    if (budget_is_full(order->batch->budget))
        limit_ms = MIN(limit_ms, LONGEST_WAIT_WHEN_FULL_MS);
    return now_ms - order->waiting_since_ms >= limit_ms;
}

static void pass_primary(struct gate *gate, int64_t visible_ms, int64_t now_ms)
{
    int64_t limit_ms = gate->options.redo ? LONGEST_PRIMARY_WAIT_MS : gate->longest_wait_ms;
    for (struct order *oldest; (oldest = gate->for_primary.head);) {
        if (oldest->waiting_since_ms < visible_ms) {
            oldest->may_be_invisible = false;
            gate->options.shown(gate->options.context, oldest);
            order_queue_push(&gate->for_replicas, order_queue_pop(&gate->for_primary));
        } else if (is_overdue(oldest, limit_ms, now_ms)) {
            series_add(metric_series(&unseen_metric), (double)oldest->count);
            let_go_overdue(gate, order_queue_pop(&gate->for_primary));
        } else {
            break;
        }
    }
}

static void pass_replicas(struct gate *gate, const struct visibility *visibility, int64_t now_ms)
{
    for (const struct order *oldest; (oldest = gate->for_replicas.head);) {
        if (oldest->waiting_since_ms < visibility->everywhere_ms) {
            if (gate->is_late)
                log_info("invalidate: the MySQL replicas have caught up");
            gate->is_late = false;
            if (oldest->waiting_since_ms >= visibility->settled_ms)
                owe_order(gate, &gate->xa_rounds, oldest);
            gate->options.release(gate->options.context, order_queue_pop(&gate->for_replicas), false);
        } else if (is_overdue(oldest, gate->longest_wait_ms, now_ms)) {
            if (!gate->is_late)
                log_warning("invalidate: the MySQL replicas are too far behind to wait for; deleting without "
                            "them, and again when they catch up");
            gate->is_late = true;
            series_add(metric_series(&overdue_metric), (double)oldest->count);
            let_go_overdue(gate, order_queue_pop(&gate->for_replicas));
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
    settle_debts(gate, &visibility, now_ms);
    const struct round *round = g_queue_peek_head(gate->xa_rounds.head ? &gate->xa_rounds : &gate->rounds);
    const struct order *order = gate->for_replicas.head ? gate->for_replicas.head : gate->for_primary.head;
    int64_t since_ms = MIN(round ? round->oldest_ms : now_ms, order ? order->waiting_since_ms : now_ms);
    series_set(metric_series(&wait_metric), (double)(now_ms - since_ms) / 1000);
    if (round || order)
        timer_fire_within(gate->poll, POLL_MS);
}

void gate_submit(struct gate *gate, struct order *order)
{
    order->waiting_since_ms = clock_monotonic_ms();
    order_queue_push(&gate->for_primary, order);
    visibility_watch_want(gate->watch, order->waiting_since_ms);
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
        .being_paid = g_hash_table_new_full(NULL, NULL, free_debt, NULL),
    };
    return gate;
}

void gate_free(struct gate *gate)
{
    if (!gate)
        return;
    visibility_watch_free(gate->watch);
    order_queue_finish(&gate->for_primary);
    order_queue_finish(&gate->for_replicas);
    g_queue_clear_full(&gate->rounds, free_round);
    g_queue_clear_full(&gate->xa_rounds, free_round);
    g_hash_table_destroy(gate->being_paid);
    timer_free(gate->poll);
    g_free(gate);
}
