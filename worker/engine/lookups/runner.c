#include "worker/engine/lookups/runner.h"

#include "common/background.h"
#include "common/backoff.h"
#include "common/clock.h"
#include "common/health.h"
#include "common/log.h"
#include "common/metrics.h"
#include "common/pacer.h"
#include "common/problems.h"
#include "common/timer.h"
#include "worker/config/invalidate_settings.h"
#include "worker/engine/lookups/trip.h"
#include "worker/engine/pending/batcher.h"
#include "worker/engine/pending/tally.h"

METRIC(values_metric, METRIC_COUNTER, "invalidate_lookups_total",
       "Values that a rule's lookup has asked MySQL about. Most are asked about twice.", "rule");
METRIC(rows_metric, METRIC_COUNTER, "invalidate_lookup_rows_total", "Rows that a rule's lookup has found.",
       "rule");

enum {
    MOST_CONNECTIONS = 8,
    MOST_STATEMENTS = 128,
    MOST_REQUEST_BYTES = 256 * 1024,
    MOST_VALUES_BEFORE_EARLY = 1024,
    STUCK_MS = 1000,
    POLL_MS = 50,
};

/* The lookups of one rule, which take turns. */
struct lookup_queue {
    struct lookup_runner *runner;
    struct rule_tally *tally;
    struct op_queue waiting;
    struct lookup_sizing sizing;
    struct lookup_queue *paged;  /* the rule's other queue; NULL in that one itself */
    struct lookup_cursor cursor; /* of that one's first lookup */
    struct pacer pacer;
    struct background_job *job;
    struct lookup_trip trip;
    struct backoff backoff;
    int64_t next_at_ms;
    int64_t unanswered_since_ms; /* 0 after an answer */
    bool has_failed;
};

struct lookup_runner {
    struct event_base *base;
    struct lookup_runner_options options;
    const struct configuration *configuration;
    const struct configuration *latest; /* only compared */
    GQueue queues;                      /* the one whose turn was longest ago comes first */
    GQueue idle_readers;
    size_t trips;
    size_t found_bytes, paged_bytes; /* of the keys that were found, until their second delete */
    bool has_deferred;
    struct batcher *batcher;
    struct timer *next_step;
};

struct found_keys {
    size_t *total;
    size_t bytes;
};

static void release_configuration(void *configuration)
{
    configuration_release(configuration);
}

void lookup_runner_bind(struct op_batch *batch, const struct configuration *configuration)
{
    batch->finished = release_configuration;
    batch->context = (void *)configuration_hold(configuration);
}

static const struct configuration *configuration_of(const struct lookup_runner *runner,
                                                    const struct delete_op *lookup)
{
    return lookup->batch->context ? lookup->batch->context : runner->configuration;
}

static void forget_found_keys(void *context)
{
    struct found_keys *keys = context;
    *keys->total -= keys->bytes;
    g_free(keys);
}

static struct pending_range *hold_range(struct pending_range *range, bool is_paced)
{
    return is_paced && !range->is_paced ? pending_range_copy_as_paced(range) : pending_range_hold(range);
}

/* A batch drops duplicates, so any of its messages may depend on the lookup. */
static void add_ranges(struct op_batch *batch, const struct delete_op *lookup, bool are_paced)
{
    for (size_t i = 0; i < lookup->batch->range_count; i++) {
        struct pending_range *range = hold_range(lookup->batch->ranges[i], are_paced);
        op_batch_add_range(batch, range);
        pending_range_release(range);
    }
}

static void submit_keys(struct lookup_queue *queue, const struct delete_op *lookup,
                        const struct effect *effects, size_t count)
{
    struct lookup_runner *runner = queue->runner;
    struct op_target target = lookup->target;
    target.range = hold_range(target.range, effects->is_paced);
    for (const struct effect *effect = effects; effect < effects + count; effect++) {
        struct delete_op model =
            delete_op_model_of(effect, router_slot_of(runner->options.router, effect->key), lookup->tally);
        model.is_looked_up = true;
        model.may_be_invisible = lookup->is_early;
        model.changed_at_ms = lookup->changed_at_ms;
        if (lookup->is_early)
            model.delay_ms = 0;
        else
            tally_count_effect(lookup->tally);
        target.key = effect->key;
        batcher_add(runner->batcher, &model, target);
    }
    struct op_queue ops = {0};
    struct op_batch *batch = batcher_seal(runner->batcher, &ops);
    pending_range_release(target.range);
    add_ranges(batch, lookup, effects->is_paced);
    batch->finished = forget_found_keys;
    const struct found_keys keys = {queue->paged ? &runner->found_bytes : &runner->paged_bytes,
                                    batch->charged};
    batch->context = g_memdup2(&keys, sizeof keys);
    *keys.total += keys.bytes;
    runner->options.submit(runner->options.context, &ops);
}

static void acknowledge(struct lookup_queue *queue, struct delete_op *lookup)
{
    if (queue->paged)
        queue->runner->options.acknowledged(queue->runner->options.context, lookup, 0);
    else
        delete_op_finish(lookup);
}

static bool is_same_lookup(const struct delete_op *left, const struct delete_op *right)
{
    return left->batch->context == right->batch->context && text_equal(left->detail, right->detail) &&
           text_equal(left->target.key, right->target.key);
}

/* It gets a batch and ranges of its own, so that it keeps no other work in memory, or looking late. An equal
 * one that has yet to begin does the same work. */
static void move_to_pages(struct lookup_queue *queue, struct delete_op *lookup)
{
    struct lookup_runner *runner = queue->runner;
    struct lookup_queue *paged = queue->paged;
    struct delete_op *equal = paged->waiting.head;
    if (equal && !paged->job && paged->cursor.order)
        equal = equal->next;
    while (equal && !is_same_lookup(equal, lookup))
        equal = equal->next;
    if (!equal) {
        struct op_target target = lookup->target;
        target.range = hold_range(target.range, true);
        batcher_add(runner->batcher,
                    &(struct delete_op){.kind = OP_LOOKUP, .tally = lookup->tally, .detail = lookup->detail},
                    target);
        struct op_batch *batch = batcher_seal(runner->batcher, &paged->waiting);
        pending_range_release(target.range);
        if (lookup->batch->context)
            lookup_runner_bind(batch, lookup->batch->context);
        equal = paged->waiting.tail;
    }
    add_ranges(equal->batch, lookup, true);
    acknowledge(queue, lookup);
}

static void take_item(struct lookup_queue *queue, const struct lookup_item *item, struct op_queue *again)
{
    struct delete_op *lookup = item->op;
    bool is_done = item->outcome == LOOKUP_ANSWERED || lookup->is_early;
    if (item->effect_count > 0 && (is_done || !queue->paged)) {
        submit_keys(queue, lookup, &g_array_index(queue->trip.effects, struct effect, item->first_effect),
                    item->effect_count);
        lookup->changed_at_ms = 0;
    }
    if (is_done) {
        lookup_cursor_clear(&queue->cursor);
        acknowledge(queue, lookup);
    } else if (queue->paged && item->outcome == LOOKUP_HAS_MORE_ROWS && queue->trip.round.values == 1) {
        move_to_pages(queue, lookup);
    } else {
        op_queue_push(again, lookup);
    }
}

static void report_trip(struct lookup_queue *queue, int64_t now_ms)
{
    const struct lookup_trip *trip = &queue->trip;
    const char *name = queue->tally->name;
    const char *address = queue->runner->configuration->mysql->url.address.name;
    if (trip->has_failed && !mysql_connection_is_open(lookup_reader_connection(trip->reader)))
        health_report_down("invalidate.lookups", "mysql", address, trip->error.message);
    else
        health_report_up("invalidate.lookups", "mysql", address);
    if (trip->has_swept)
        log_warning("invalidate: the lookup of rule %s failed, so its keys are swept: %s", name,
                    trip->error.message);
    queue->has_failed = trip->has_failed;
    if (!trip->has_failed) {
        queue->unanswered_since_ms = 0;
        backoff_reset(&queue->backoff);
        problem_clear("lookup_failing", name);
        series_add(metric_series(&values_metric, name), queue->paged ? (double)trip->round.values : 0);
        series_add(metric_series(&rows_metric, name), (double)trip->round.rows);
        return;
    }
    queue->next_at_ms = now_ms + backoff_next_ms(&queue->backoff);
    if (!trip->may_pass || now_ms - queue->unanswered_since_ms >= problem_patience_ms())
        problem_raise(
            "lookup_failing", name,
            "invalidate: the lookup of rule %s fails, so its changes wait and its keys go stale: %s", name,
            trip->error.message);
}

static void end_trip(struct lookup_queue *queue)
{
    struct lookup_trip *trip = &queue->trip;
    g_queue_push_head(&queue->runner->idle_readers, trip->reader);
    queue->runner->trips--;
    queue->job = NULL;
    g_array_unref(trip->items);
    g_array_unref(trip->effects);
    arena_free(&trip->arena);
}

static void advance(void *context);

static void on_trip_done(void *context)
{
    struct lookup_queue *queue = context;
    const struct lookup_trip *trip = &queue->trip;
    int64_t now_ms = clock_monotonic_ms();
    report_trip(queue, now_ms);
    lookup_sizing_learn(&queue->sizing, &trip->round);
    pacer_spend(&queue->pacer, (int64_t)trip->round.rows, now_ms);
    struct op_queue again = {0};
    for (unsigned i = 0; i < trip->items->len; i++)
        take_item(queue, &g_array_index(trip->items, struct lookup_item, i), &again);
    op_queue_move(&again, &queue->waiting);
    queue->waiting = again;
    end_trip(queue);
    advance(queue->runner);
}

static void run_trip(void *queue)
{
    lookup_trip_run(&((struct lookup_queue *)queue)->trip);
}

/* Takes up to `most` values from the queue's first lookup, and fewer if they are long. */
static struct delete_op *take_values(struct op_queue *waiting, size_t most)
{
    const struct delete_op *first = waiting->head;
    size_t count = CLAMP(first->count * MOST_REQUEST_BYTES / (first->key_bytes + 1), 1, most);
    if (count >= first->count)
        return op_queue_pop(waiting);
    waiting->targets -= count;
    return delete_op_take_first(waiting->head, count);
}

static void start_trip(struct lookup_queue *queue, int64_t now_ms)
{
    struct lookup_runner *runner = queue->runner;
    struct lookup_trip *trip = &queue->trip;
    *trip = (struct lookup_trip){.reader = g_queue_pop_head(&runner->idle_readers),
                                 .protected_keys = runner->options.protected_keys,
                                 .sizing = queue->sizing,
                                 .cursor = queue->paged ? NULL : &queue->cursor,
                                 .items = g_array_new(FALSE, FALSE, sizeof(struct lookup_item)),
                                 .effects = g_array_new(FALSE, FALSE, sizeof(struct effect))};
    if (!trip->reader)
        trip->reader = lookup_reader_new(runner->configuration->mysql);
    /* After a failure, one at a time: a lookup from before a reload must not fail the others. */
    size_t most_statements = trip->cursor || queue->has_failed ? 1 : MOST_STATEMENTS;
    for (size_t bytes = 0; queue->waiting.head && trip->round.values < trip->sizing.most_values &&
                           trip->items->len < most_statements && bytes < MOST_REQUEST_BYTES;) {
        struct delete_op *lookup =
            take_values(&queue->waiting, trip->sizing.most_values - trip->round.values);
        bytes += lookup->detail.size + lookup->key_bytes;
        const struct configuration *configuration = configuration_of(runner, lookup);
        struct lookup_item item = {lookup, rule_settings_of(configuration),
                                   .is_retired = configuration != runner->latest};
        g_array_append_val(trip->items, item);
        trip->round.values += lookup->count;
    }
    if (trip->cursor && queue->pacer.per_second > 0) /* a second's worth at most */
        trip->sizing.most_rows = MIN(trip->sizing.most_rows, (size_t)queue->pacer.per_second);
    if (queue->unanswered_since_ms == 0)
        queue->unanswered_since_ms = now_ms;
    runner->trips++;
    queue->job = background_start(runner->base, run_trip, on_trip_done, queue);
}

static bool is_stuck(const struct lookup_queue *queue, int64_t now_ms)
{
    return queue->unanswered_since_ms > 0 && now_ms - queue->unanswered_since_ms >= STUCK_MS;
}

/* Pages have a share of their own, since they would take any room before the other lookups could. */
static bool has_room(const struct lookup_queue *queue)
{
    const struct lookup_runner *runner = queue->runner;
    size_t limit = runner->options.budget->limit;
    return queue->paged ? runner->found_bytes <= limit / 2 : runner->paged_bytes <= limit / 4;
}

/* A locked table must not fill the memory that other rules need. The first stays, to find the end of it. */
static void shed(struct lookup_queue *queue)
{
    struct lookup_runner *runner = queue->runner;
    bool is_short = runner->options.budget->used > runner->options.budget->limit / 2;
    struct op_queue waiting = {0};
    op_queue_move(&waiting, &queue->waiting);
    for (struct delete_op *lookup; (lookup = op_queue_pop(&waiting));) {
        if (lookup->is_early)
            acknowledge(queue, lookup);
        else if (is_short && queue->waiting.head && runner->options.defer(runner->options.context, lookup))
            runner->has_deferred = true;
        else
            op_queue_push(&queue->waiting, lookup);
    }
}

static void advance(void *context)
{
    struct lookup_runner *runner = context;
    int64_t now_ms = clock_monotonic_ms();
    for (GList *link = runner->queues.head, *last = runner->queues.tail, *next; link; link = next) {
        struct lookup_queue *queue = link->data;
        next = link == last ? NULL : link->next;
        if (!queue->job && !queue->waiting.head) {
            queue->unanswered_since_ms = 0;
            continue;
        }
        if (queue->paged && is_stuck(queue, now_ms))
            shed(queue);
        if (queue->job && !queue->has_failed && now_ms - queue->unanswered_since_ms >= problem_patience_ms())
            problem_raise("lookup_failing", queue->tally->name,
                          "invalidate: MySQL doesn't answer the lookup of rule %s, so its keys go stale; a "
                          "table may be locked, or lack an index",
                          queue->tally->name);
        int64_t wait_ms = MAX(queue->next_at_ms - now_ms, pacer_wait_ms(&queue->pacer, now_ms));
        timer_fire_within(runner->next_step, wait_ms > 0 ? MIN(wait_ms, POLL_MS) : POLL_MS);
        if (queue->job || !queue->waiting.head || wait_ms > 0 || runner->trips == MOST_CONNECTIONS ||
            !has_room(queue))
            continue;
        start_trip(queue, now_ms);
        g_queue_unlink(&runner->queues, link);
        g_queue_push_tail_link(&runner->queues, link);
    }
    if (runner->has_deferred && !lookup_runner_is_stuck(runner)) {
        runner->has_deferred = false;
        runner->options.resume(runner->options.context);
    }
}

static struct lookup_queue *add_queue(struct lookup_runner *runner, struct rule_tally *tally,
                                      struct lookup_queue *paged)
{
    struct lookup_queue *queue = g_new(struct lookup_queue, 1);
    *queue = (struct lookup_queue){
        .runner = runner,
        .tally = tally,
        .sizing = lookup_sizing_start(),
        .paged = paged,
        .pacer.per_second =
            paged ? 0 : invalidate_settings_of(runner->configuration)->lookup_rows_per_second};
    g_queue_push_tail(&runner->queues, queue);
    return queue;
}

static struct lookup_queue *queue_of(struct lookup_runner *runner, struct rule_tally *tally)
{
    for (GList *link = runner->queues.head; link; link = link->next) {
        struct lookup_queue *queue = link->data;
        if (queue->tally == tally && queue->paged)
            return queue;
    }
    return add_queue(runner, tally, add_queue(runner, tally, NULL));
}

void lookup_runner_submit(struct lookup_runner *runner, struct delete_op *lookup)
{
    struct lookup_queue *queue = queue_of(runner, lookup->tally);
    if (lookup->is_early &&
        (queue->waiting.targets >= MOST_VALUES_BEFORE_EARLY || is_stuck(queue, clock_monotonic_ms()))) {
        acknowledge(queue, lookup);
        return;
    }
    op_queue_push(&queue->waiting, lookup);
    if (!queue->job)
        timer_fire_within(runner->next_step, 0);
}

void lookup_runner_reload(struct lookup_runner *runner, const struct configuration *configuration)
{
    if (runner)
        runner->latest = configuration;
}

bool lookup_runner_is_stuck(const struct lookup_runner *runner)
{
    for (const GList *link = runner ? runner->queues.head : NULL; link; link = link->next) {
        const struct lookup_queue *queue = link->data;
        if (queue->paged && is_stuck(queue, clock_monotonic_ms()))
            return true;
    }
    return false;
}

static size_t count_values(const struct lookup_runner *runner, bool are_paged)
{
    size_t count = 0;
    for (const GList *link = runner ? runner->queues.head : NULL; link; link = link->next) {
        const struct lookup_queue *queue = link->data;
        if (!queue->paged == are_paged)
            count += queue->waiting.targets + (queue->job ? queue->trip.round.values : 0);
    }
    return count;
}

size_t lookup_runner_paged(const struct lookup_runner *runner)
{
    return count_values(runner, true);
}

void lookup_runner_describe(const struct lookup_runner *runner, cJSON *status)
{
    cJSON_AddNumberToObject(status, "lookups_pending", (double)count_values(runner, false));
    cJSON_AddNumberToObject(status, "paged_lookups_pending", (double)count_values(runner, true));
}

struct lookup_runner *lookup_runner_new(struct event_base *base, const struct configuration *configuration,
                                        const struct lookup_runner_options *options)
{
    struct lookup_runner *runner = g_new(struct lookup_runner, 1);
    *runner = (struct lookup_runner){.base = base,
                                     .options = *options,
                                     .configuration = configuration,
                                     .latest = configuration,
                                     .batcher = batcher_new(options->budget, options->most_targets_per_op),
                                     .next_step = timer_new(base, advance, runner)};
    return runner;
}

void lookup_runner_free(struct lookup_runner *runner)
{
    for (struct lookup_queue *queue; (queue = g_queue_pop_head(&runner->queues)); g_free(queue)) {
        if (queue->job) {
            mysql_connection_interrupt(lookup_reader_connection(queue->trip.reader));
            background_join(queue->job);
            for (unsigned i = 0; i < queue->trip.items->len; i++)
                delete_op_finish(g_array_index(queue->trip.items, struct lookup_item, i).op);
            end_trip(queue);
        }
        op_queue_finish(&queue->waiting);
        lookup_cursor_clear(&queue->cursor);
    }
    g_queue_clear_full(&runner->idle_readers, (GDestroyNotify)lookup_reader_free);
    batcher_free(runner->batcher);
    timer_free(runner->next_step);
    g_free(runner);
}
