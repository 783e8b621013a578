#include "worker/invalidate/replicas/gate.h"

#include "common/clock.h"
#include "common/metrics.h"
#include "common/timer.h"
#include "worker/invalidate/replicas/watch.h"

METRIC(overdue_metric, METRIC_COUNTER, "invalidate_replica_overdue_total",
       "Keys whose second delete was made without the MySQL replicas, after `max_replica_wait`.");
METRIC(wait_metric, METRIC_GAUGE, "invalidate_replica_wait_seconds",
       "How long the oldest change has been waiting for the MySQL replicas.");

enum { POLL_MS = 20 };

/* The offsets of one partition that are owed another delete. */
struct debt {
    struct replica_gate *gate;
    struct claim *oldest;
    int64_t until;
    struct redo_job *job;
};

/* Debts that fall due together. */
struct round {
    GHashTable *debts; /* by ledger */
    int64_t oldest_ms;
    int64_t newest_ms;
};

struct replica_gate {
    struct redo *redo;
    int64_t longest_wait_ms;
    void (*release)(void *context, struct order *order, bool is_overdue);
    void *context;
    struct replica_watch *watch;
    struct timer *poll;
    struct order_queue waiting; /* oldest first */
    /* New debts go to a second round, or a replica that is always late would never reach the newest. */
    struct round sealed;
    struct round open;
    GHashTable *being_paid;
    bool is_late;
};

static void free_debt(void *value)
{
    struct debt *debt = value;
    if (debt->job)
        redo_cancel(debt->job);
    claim_release(debt->oldest);
    g_free(debt);
}

static bool is_empty(const struct round *round)
{
    return g_hash_table_size(round->debts) == 0;
}

static void owe(struct replica_gate *gate, struct claim *claim)
{
    struct debt *debt = g_hash_table_lookup(gate->open.debts, claim->ledger);
    if (!debt) {
        debt = g_new(struct debt, 1);
        *debt = (struct debt){.gate = gate, .oldest = claim_hold(claim)};
        g_hash_table_insert(gate->open.debts, claim->ledger, debt);
    } else if (claim->first_offset < debt->oldest->first_offset) {
        claim_release(debt->oldest);
        debt->oldest = claim_hold(claim);
    }
    debt->until = MAX(debt->until, claim->next_offset);
}

static void let_go_overdue(struct replica_gate *gate, struct order *order)
{
    if (!gate->is_late)
        log_warning("invalidate: the MySQL replicas are more than max_replica_wait behind; deleting without "
                    "them, and "
                    "again when they catch up");
    gate->is_late = true;
    series_add(metric_series(&overdue_metric), (double)order->count);
    if (is_empty(&gate->open))
        gate->open.oldest_ms = order->waiting_since_ms;
    gate->open.newest_ms = order->waiting_since_ms;
    for (size_t i = 0; i < order->batch->claim_count; i++)
        owe(gate, order->batch->claims[i]);
    gate->release(gate->context, order, true);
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
    struct replica_gate *gate = context;
    const struct ledger *ledger = key;
    struct debt *debt = value;
    g_hash_table_add(gate->being_paid, debt);
    if (ledger->is_abandoned) /* its next owner starts from the commit, which the debt held back */
        on_paid(debt, 0);
    else
        debt->job = redo_start(gate->redo, &(struct redo_request){.topic = ledger->topic,
                                                                  .partition = ledger->partition,
                                                                  .from = debt->oldest->first_offset,
                                                                  .since_ms = REDO_NO_TIME,
                                                                  .until = debt->until,
                                                                  .done = on_paid,
                                                                  .context = debt});
    return true;
}

static void settle_debts(struct replica_gate *gate, int64_t reached_ms)
{
    if (reached_ms > gate->sealed.newest_ms)
        g_hash_table_foreach_steal(gate->sealed.debts, start_paying, gate);
    if (is_empty(&gate->sealed)) {
        struct round emptied = gate->sealed;
        gate->sealed = gate->open;
        gate->open = emptied;
    }
}

static void poll_replicas(void *context)
{
    struct replica_gate *gate = context;
    int64_t now_ms = clock_monotonic_ms();
    int64_t reached_ms = replica_watch_reached(gate->watch);
    for (const struct order *oldest; (oldest = gate->waiting.head);) {
        if (oldest->waiting_since_ms < reached_ms) {
            if (gate->is_late)
                log_info("invalidate: the MySQL replicas have caught up");
            gate->is_late = false;
            gate->release(gate->context, order_queue_pop(&gate->waiting), false);
        } else if (now_ms - oldest->waiting_since_ms >= gate->longest_wait_ms) {
            let_go_overdue(gate, order_queue_pop(&gate->waiting));
        } else {
            break;
        }
    }
    settle_debts(gate, reached_ms);
    int64_t since_ms = !is_empty(&gate->sealed) ? gate->sealed.oldest_ms
                       : gate->waiting.head     ? gate->waiting.head->waiting_since_ms
                                                : now_ms;
    series_set(metric_series(&wait_metric), (double)(now_ms - since_ms) / 1000);
    if (gate->waiting.head || !is_empty(&gate->sealed))
        timer_fire_within(gate->poll, POLL_MS);
}

void replica_gate_submit(struct replica_gate *gate, struct order *order)
{
    order->waiting_since_ms = clock_monotonic_ms();
    order_queue_push(&gate->waiting, order);
    replica_watch_want(gate->watch, order->waiting_since_ms);
    timer_fire_within(gate->poll, POLL_MS);
}

struct replica_gate *replica_gate_new(struct event_base *base, const struct configuration *configuration,
                                      struct redo *redo,
                                      void (*release)(void *context, struct order *order, bool is_overdue),
                                      void *context)
{
    struct replica_gate *gate = g_new(struct replica_gate, 1);
    *gate = (struct replica_gate){
        .redo = redo,
        .longest_wait_ms = invalidate_settings_of(configuration)->max_replica_wait_ms,
        .release = release,
        .context = context,
        .watch = replica_watch_new(configuration),
        .poll = timer_new(base, poll_replicas, gate),
        .sealed.debts = g_hash_table_new_full(NULL, NULL, NULL, free_debt),
        .open.debts = g_hash_table_new_full(NULL, NULL, NULL, free_debt),
        .being_paid = g_hash_table_new_full(NULL, NULL, free_debt, NULL),
    };
    return gate;
}

void replica_gate_free(struct replica_gate *gate)
{
    if (!gate)
        return;
    replica_watch_free(gate->watch);
    order_queue_finish(&gate->waiting);
    g_hash_table_destroy(gate->sealed.debts);
    g_hash_table_destroy(gate->open.debts);
    g_hash_table_destroy(gate->being_paid);
    timer_free(gate->poll);
    g_free(gate);
}
