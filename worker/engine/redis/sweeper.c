#include "worker/engine/redis/sweeper.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/metrics.h"
#include "common/problems.h"
#include "worker/engine/pending/tally.h"
#include "worker/engine/redis/prefix_deleter.h"
#include "worker/engine/redis/scanner.h"
#include "worker/engine/redis/sweep_set.h"
#include "worker/rules/unswept.h"

METRIC(passes_metric, METRIC_COUNTER, "invalidate_sweep_passes_total",
       "Passes over the keys, by whether they were complete, or must be repeated because of an outage or a "
       "reshard.",
       "result");

enum {
    REPEAT_MS = 1000,
    GATHER_MS = 500, /* so that the gaps of many partitions share a paced pass */
    MOST_REFUSED_PASSES = 2,
};

/* Sweeps that take turns on one scanner. */
struct sweep_queue {
    struct sweeper_options options;
    struct prefix_deleter *prefixes; /* NULL in the paced queue */
    struct scanner *scanner;
    const struct scanner_report *report;
    struct timer *next_step;
    struct op_queue waiting;
    struct op_queue to_repeat;
    int64_t repeat_at_ms;
    size_t pending;
    bool is_first_pass;

    /* Of the paced queue. */
    GHashTable *first_passes; /* those of `waiting` that have had no pass */
    int64_t begin_at_ms;
    int64_t failing_since_ms; /* 0 after a complete pass */
    unsigned refused_passes;  /* in a row */
};

/* A paced pass can last for hours, so the others don't wait for it. */
struct sweeper {
    struct sweep_queue prompt, paced;
};

static bool is_paced(const struct sweep_queue *queue)
{
    return queue->first_passes;
}

static bool asks_mysql(const struct delete_op *sweep)
{
    return sweep_terms_of(sweep->detail).sparing.size > 0;
}

static bool any_asks_mysql(const struct op_queue *sweeps)
{
    const struct delete_op *sweep = sweeps->head;
    while (sweep && !asks_mysql(sweep))
        sweep = sweep->next;
    return sweep;
}

/* A sweep that needs no answers from MySQL must not wait for those that do. */
static void claim_way(struct sweep_queue *queue, const struct delete_op *sweep)
{
    if (is_paced(queue) && !asks_mysql(sweep))
        row_checker_allow_giving_way(queue->options.rows);
}

static void begin_pass(struct sweep_queue *queue)
{
    for (const struct delete_op *sweep = queue->to_repeat.head; sweep; sweep = sweep->next)
        claim_way(queue, sweep);
    queue->is_first_pass = false;
    for (const struct delete_op *sweep = queue->waiting.head; sweep; sweep = sweep->next) {
        queue->is_first_pass |= sweep->stage == OP_FIRST;
        claim_way(queue, sweep);
    }
    if (is_paced(queue))
        g_hash_table_remove_all(queue->first_passes);
    scanner_begin(queue->scanner, &queue->waiting);
}

/* Returns whether it must be repeated. Nobody asked for these sweeps, so where SCAN isn't to be had they must
 * not hold back commits for ever. */
static bool judge_paced_pass(struct sweep_queue *queue)
{
    int64_t now_ms = clock_monotonic_ms();
    bool is_repeated = queue->report->is_incomplete;
    queue->refused_passes = queue->report->is_refused ? queue->refused_passes + 1 : 0;
    if (queue->refused_passes >= MOST_REFUSED_PASSES) {
        g_autofree char *reason = g_strdup_printf("%s, and has been given up", queue->report->trouble);
        unswept_report("Redis", reason);
        is_repeated = false;
    } else if (!is_repeated) {
        log_info("invalidate: the %s pass of a paced sweep has deleted %" G_GINT64_FORMAT " keys",
                 queue->is_first_pass ? "first" : "second", queue->report->deleted);
    }
    if (!is_repeated) {
        queue->failing_since_ms = 0;
        problem_clear("sweep_repeating", NULL);
    } else if (queue->failing_since_ms == 0) {
        queue->failing_since_ms = now_ms;
    } else if (now_ms - queue->failing_since_ms >= problem_patience_ms()) {
        problem_raise("sweep_repeating", "invalidate", "invalidate: a paced sweep keeps starting again: %s",
                      queue->report->trouble ? queue->report->trouble
                                             : "a Redis node keeps going away, or a slot is migrating");
    }
    return is_repeated;
}

static void end_pass(struct sweep_queue *queue)
{
    struct op_queue sweeps = {0};
    series_add(metric_series(&passes_metric, queue->report->is_incomplete ? "repeated" : "complete"), 1);
    bool is_repeated = is_paced(queue) ? judge_paced_pass(queue) : queue->report->is_incomplete;
    scanner_end(queue->scanner, is_repeated, is_repeated ? &queue->to_repeat : &sweeps);
    bool has_given_way = is_paced(queue) && row_checker_end_pass(queue->options.rows);
    if (is_repeated || has_given_way)
        queue->repeat_at_ms = clock_monotonic_ms() + REPEAT_MS;
    for (struct delete_op *sweep; (sweep = op_queue_pop(&sweeps));) {
        if (has_given_way && asks_mysql(sweep)) {
            op_queue_push(&queue->to_repeat, sweep);
            continue;
        }
        queue->pending--;
        prefix_deleter_count_swept(sweep);
        queue->options.acknowledged(queue->options.context, sweep, 0);
    }
    if (is_paced(queue) && !any_asks_mysql(&queue->waiting) && !any_asks_mysql(&queue->to_repeat))
        row_checker_end_waiting(queue->options.rows);
    timer_fire_within(queue->next_step, 0);
}

/* Repeating while a node is down would only empty the others again and again. */
static void admit_repeats(struct sweep_queue *queue)
{
    if (!queue->to_repeat.head)
        return;
    const GPtrArray *nodes = router_nodes(queue->options.router);
    bool is_time = clock_monotonic_ms() >= queue->repeat_at_ms;
    for (unsigned i = 0; i < nodes->len; i++)
        is_time &= ((const struct node *)nodes->pdata[i])->state == NODE_UP;
    if (is_time)
        op_queue_move(&queue->waiting, &queue->to_repeat);
    else
        timer_fire_within(queue->next_step, REPEAT_MS / 10);
}

/* The index may have become ready during the last pass. */
static void offer_to_index(struct sweep_queue *queue)
{
    struct op_queue sweeps = {0};
    op_queue_move(&sweeps, &queue->waiting);
    for (struct delete_op *sweep; (sweep = op_queue_pop(&sweeps));) {
        if (prefix_deleter_submit(queue->prefixes, sweep))
            queue->pending--;
        else
            op_queue_push(&queue->waiting, sweep);
    }
}

static void advance(void *context)
{
    struct sweep_queue *queue = context;
    if (!queue->report->is_under_way) {
        admit_repeats(queue);
        if (queue->prefixes)
            offer_to_index(queue);
        if (!queue->waiting.head)
            return;
        int64_t wait_ms = queue->begin_at_ms - clock_monotonic_ms();
        if (wait_ms > 0) {
            timer_fire_within(queue->next_step, wait_ms);
            return;
        }
        begin_pass(queue);
    }
    if (is_paced(queue))
        row_checker_watch(queue->options.rows);
    if (scanner_advance(queue->scanner))
        end_pass(queue);
}

static void enqueue(void *context, struct delete_op *sweep)
{
    struct sweep_queue *queue = context;
    queue->pending++;
    claim_way(queue, sweep);
    op_queue_push(&queue->waiting, sweep);
    timer_fire_within(queue->next_step, 0);
}

static void open_queue(struct sweep_queue *queue, struct event_base *base,
                       const struct sweeper_options *options, int64_t deletes_per_second)
{
    queue->options = *options;
    queue->next_step = timer_new(base, advance, queue);
    queue->scanner = scanner_new(options, deletes_per_second, queue->next_step);
    queue->report = scanner_report(queue->scanner);
}

static void close_queue(struct sweep_queue *queue)
{
    scanner_free(queue->scanner, &queue->waiting);
    op_queue_finish(&queue->waiting);
    op_queue_finish(&queue->to_repeat);
    timer_free(queue->next_step);
}

static unsigned hash_sweep(const void *key)
{
    const struct delete_op *sweep = key;
    return text_key_hash(&sweep->target.key);
}

static int equal_sweeps(const void *left_key, const void *right_key)
{
    const struct delete_op *left = left_key, *right = right_key;
    return left->target.range->tracker->is_redo == right->target.range->tracker->is_redo &&
           left->is_looked_up == right->is_looked_up && left->delay_ms == right->delay_ms &&
           sweep_is_same(left, right);
}

struct sweeper *sweeper_new(struct event_base *base, const struct sweeper_options *options)
{
    struct sweeper *sweeper = g_new0(struct sweeper, 1);
    open_queue(&sweeper->prompt, base, options, 0);
    open_queue(&sweeper->paced, base, options, options->paced_deletes_per_second);
    sweeper->paced.first_passes = g_hash_table_new(hash_sweep, equal_sweeps);
    sweeper->prompt.prefixes = prefix_deleter_new(base, options, enqueue, &sweeper->prompt);
    return sweeper;
}

void sweeper_free(struct sweeper *sweeper)
{
    g_hash_table_destroy(sweeper->paced.first_passes);
    row_checker_stop(sweeper->paced.options.rows);
    prefix_deleter_free(sweeper->prompt.prefixes);
    close_queue(&sweeper->prompt);
    close_queue(&sweeper->paced);
    row_checker_free(sweeper->paced.options.rows);
    g_free(sweeper);
}

/* An equal sweep that has yet to begin does the same work, so it takes over the range. However long a pass
 * lasts, what waits for the next is then one sweep for each template and one range for each partition. */
static bool join_equal_sweep(struct sweep_queue *queue, struct delete_op *sweep)
{
    const struct delete_op *earlier = g_hash_table_lookup(queue->first_passes, sweep);
    if (!earlier) {
        g_hash_table_add(queue->first_passes, sweep);
        return false;
    }
    for (size_t i = 0; i < sweep->batch->range_count; i++)
        op_batch_add_range(earlier->batch, sweep->batch->ranges[i]);
    delete_op_finish(sweep);
    return true;
}

void sweeper_submit(struct sweeper *sweeper, struct delete_op *sweep)
{
    const struct pending_range *range = sweep->target.range;
    /* A lookup that is read in pages sets the pace of its prefixes itself, and the index can serve them. */
    bool needs_pacing = range && range->is_paced && !(sweep->is_looked_up && sweep->kind == OP_PREFIX);
    struct sweep_queue *queue = needs_pacing ? &sweeper->paced : &sweeper->prompt;
    if (needs_pacing && sweep->stage == OP_FIRST) {
        if (join_equal_sweep(queue, sweep))
            return;
        if (g_hash_table_size(queue->first_passes) == 1)
            queue->begin_at_ms = clock_monotonic_ms() + GATHER_MS;
    }
    if (!queue->prefixes || !prefix_deleter_submit(queue->prefixes, sweep))
        enqueue(queue, sweep);
}

void sweeper_index_prefixes(struct sweeper *sweeper, const struct configuration *configuration)
{
    prefix_deleter_configure(sweeper->prompt.prefixes, configuration);
}

void sweeper_keep_key(struct sweeper *sweeper, struct text key)
{
    prefix_deleter_keep_key(sweeper->prompt.prefixes, key);
}

void sweeper_lose_node(struct sweeper *sweeper, const struct node *node)
{
    prefix_deleter_lose_node(sweeper->prompt.prefixes);
    scanner_lose_node(sweeper->prompt.scanner, node);
    scanner_lose_node(sweeper->paced.scanner, node);
}

const char *sweeper_trouble(const struct sweeper *sweeper)
{
    if (row_checker_is_waiting(sweeper->paced.options.rows))
        return "a sweep waits to ask MySQL which rows still exist after a cascade";
    return sweeper->prompt.report->trouble ? sweeper->prompt.report->trouble : sweeper->paced.report->trouble;
}

size_t sweeper_pending(const struct sweeper *sweeper)
{
    return sweeper->prompt.pending + prefix_deleter_pending(sweeper->prompt.prefixes);
}

size_t sweeper_paced_pending(const struct sweeper *sweeper)
{
    return sweeper->paced.pending;
}

static void describe_paced(const struct sweep_queue *queue, cJSON *status)
{
    cJSON *progress = cJSON_AddObjectToObject(status, "paced_sweep");
    cJSON_AddStringToObject(progress, "pass",
                            !queue->report->is_under_way ? "waiting"
                            : queue->is_first_pass       ? "first"
                                                         : "second");
    cJSON_AddNumberToObject(progress, "keys_examined", (double)queue->report->examined);
    cJSON_AddNumberToObject(progress, "keys_deleted", (double)queue->report->deleted);
    cJSON_AddNumberToObject(progress, "deletes_per_second", (double)queue->options.paced_deletes_per_second);
}

void sweeper_describe(const struct sweeper *sweeper, cJSON *status)
{
    cJSON_AddNumberToObject(status, "sweeps_pending",
                            sweeper ? (double)(sweeper_pending(sweeper) + sweeper->paced.pending) : 0);
    cJSON_AddNumberToObject(status, "keys_left_by_sweeps", tally_total_left_keys());
    if (!sweeper)
        return;
    const char *left = sweeper->prompt.report->last_left_key ? sweeper->prompt.report->last_left_key
                                                             : sweeper->paced.report->last_left_key;
    if (left)
        cJSON_AddStringToObject(status, "last_key_left", left);
    prefix_deleter_describe(sweeper->prompt.prefixes, status);
    if (sweeper->paced.pending > 0)
        describe_paced(&sweeper->paced, status);
    if (sweeper_trouble(sweeper))
        cJSON_AddStringToObject(status, "error", sweeper_trouble(sweeper));
}

uint64_t sweeper_steps(const struct sweeper *sweeper)
{
    return sweeper->prompt.report->steps + sweeper->paced.report->steps;
}
