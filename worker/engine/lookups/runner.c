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
#include "worker/engine/lookups/results.h"
#include "worker/engine/lookups/trip.h"
#include "worker/engine/pending/tally.h"
#include "worker/rules/unswept.h"

METRIC(values_metric, METRIC_COUNTER, "invalidate_lookups_total",
       "Values that a rule's lookup has queried in MySQL. Most are queried twice.", "rule");
METRIC(rows_metric, METRIC_COUNTER, "invalidate_lookup_rows_total", "Rows that a rule's lookup has found.",
       "rule");

enum {
    MOST_CONNECTIONS = 8,
    MOST_STATEMENTS = 128,
    MOST_REQUEST_BYTES = 256 * 1024,
    MOST_VALUES_BEFORE_EARLY = 1024,
    STUCK_MS = 1000,
    LONGEST_SOUND_TRIP_MS = 10000,
    POLL_MS = 50,
};

/* A rule has one of each, so that a value with a million rows, or a shard that fails, delays no other. */
enum queue_kind { QUEUE_PROMPT, QUEUE_PAGED, QUEUE_FAILED, QUEUE_KINDS };

/* Lookups that take turns. */
struct lookup_queue {
    struct lookup_runner *runner;
    struct rule_tally *tally;
    enum queue_kind kind;
    struct lookup_queue *siblings; /* the rule's, by kind */
    struct op_queue waiting;
    struct lookup_sizing sizing;
    struct lookup_cursor cursor; /* of the first that is read in pages */
    struct pacer pacer;
    struct background_job *job;
    struct lookup_trip trip;
    struct backoff backoff;
    int64_t next_at_ms;
    int64_t unanswered_since_ms; /* 0 after an answer */
    bool has_failed;
    size_t suspects; /* lookups to ask about one at a time, to find which fails */
};

struct lookup_runner {
    struct event_base *base;
    struct lookup_runner_options options;
    const struct configuration *configuration;
    const struct configuration *latest; /* only compared */
    struct arena arena;
    GQueue queues; /* the one whose turn was longest ago comes first */
    GQueue idle_readers;
    size_t trips;
    size_t found_bytes, paged_bytes; /* of the keys that were found, until their second delete */
    int64_t shed_at_ms;
    struct batcher *batcher;
    struct timer *next_step;
};

static const struct configuration *configuration_of(const struct lookup_runner *runner,
                                                    const struct delete_op *lookup)
{
    return lookup->batch->context ? lookup->batch->context : runner->configuration;
}

static bool is_idle(const struct lookup_queue *queue)
{
    return !queue->job && !queue->waiting.head;
}

static void submit_effects(struct lookup_queue *queue, const struct delete_op *lookup,
                           const struct effect *effects, size_t count)
{
    struct lookup_runner *runner = queue->runner;
    lookup_submit_effects(&runner->options, runner->batcher, lookup, effects, count,
                          queue->kind == QUEUE_PAGED ? &runner->paged_bytes : &runner->found_bytes);
}

static void acknowledge(struct lookup_queue *queue, struct delete_op *lookup)
{
    if (queue->kind == QUEUE_PAGED)
        delete_op_finish(lookup);
    else
        queue->runner->options.acknowledged(queue->runner->options.context, lookup, 0);
}

static void move_to_pages(struct lookup_queue *queue, struct delete_op *lookup)
{
    struct lookup_queue *paged = &queue->siblings[QUEUE_PAGED];
    struct delete_op *first = paged->waiting.head;
    bool has_begun = first && !paged->job && paged->cursor.order;
    lookup_queue_for_pages(queue->runner->batcher, lookup, &paged->waiting, has_begun ? first->next : first);
    acknowledge(queue, lookup);
}

/* The one statement of the trip has failed, and others need not. */
static bool is_own_failure(const struct lookup_trip *trip)
{
    return trip->has_failed && !trip->may_pass && trip->items->len == 1;
}

static struct text database_of(const struct lookup_runner *runner, const struct delete_op *lookup)
{
    struct lookup_terms terms;
    lookup_read_terms(lookup->detail, rule_settings_of(configuration_of(runner, lookup)), &terms);
    return terms.database;
}

/* The rest of its shard is likely to fail too, so the other shards go first. */
static void move_to_back(struct lookup_queue *queue, struct delete_op *failed)
{
    const struct text database = database_of(queue->runner, failed);
    struct op_queue others = {0}, own = {0};
    for (struct delete_op *lookup; (lookup = op_queue_pop(&queue->waiting));)
        op_queue_push(text_equal(database_of(queue->runner, lookup), database) ? &own : &others, lookup);
    op_queue_push(&own, failed);
    op_queue_move(&others, &own);
    queue->waiting = others;
}

static void take_item(struct lookup_queue *queue, const struct lookup_item *item, struct op_queue *again)
{
    struct delete_op *lookup = item->op;
    bool is_paged = queue->kind == QUEUE_PAGED;
    bool is_done = item->outcome == LOOKUP_ANSWERED || lookup->is_early;
    if (item->effect_count > 0 && (is_done || is_paged)) {
        submit_effects(queue, lookup, &g_array_index(queue->trip.effects, struct effect, item->first_effect),
                       item->effect_count);
        lookup->changed_at_ms = 0;
    }
    if (is_done || is_own_failure(&queue->trip))
        lookup_cursor_clear(&queue->cursor);
    if (is_done)
        acknowledge(queue, lookup);
    else if (is_own_failure(&queue->trip) && queue->kind == QUEUE_PROMPT)
        op_queue_push(&queue->siblings[QUEUE_FAILED].waiting, lookup);
    else if (is_own_failure(&queue->trip))
        move_to_back(queue, lookup);
    else if (!is_paged && item->outcome == LOOKUP_HAS_MORE_ROWS && queue->trip.round.values == 1)
        move_to_pages(queue, lookup);
    else
        op_queue_push(again, lookup);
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
    queue->suspects =
        trip->has_failed && trip->items->len > 1 ? trip->items->len : MAX(queue->suspects, 1) - 1;
    if (!trip->has_failed || (queue->kind == QUEUE_PROMPT && !trip->may_pass)) {
        queue->unanswered_since_ms = 0;
        backoff_reset(&queue->backoff);
        series_add(metric_series(&values_metric, name),
                   trip->has_failed || trip->cursor ? 0 : (double)trip->round.values);
        series_add(metric_series(&rows_metric, name), (double)trip->round.rows);
        return;
    }
    queue->next_at_ms = now_ms + backoff_next_ms(&queue->backoff);
    if ((!trip->may_pass && (trip->round.values == 1 || !trip->round.is_too_large)) ||
        now_ms - queue->unanswered_since_ms >= problem_patience_ms())
        problem_raise(
            "lookup_failing", name,
            "invalidate: the lookup of rule %s fails, so its changes wait and its keys go stale: %s", name,
            trip->error.message);
}

static bool is_stuck(const struct lookup_queue *queue, int64_t now_ms)
{
    return !is_idle(queue) &&
           (queue->kind == QUEUE_FAILED ||
            (queue->unanswered_since_ms > 0 && now_ms - queue->unanswered_since_ms >= STUCK_MS));
}

static void clear_problem(const struct lookup_queue *queues, int64_t now_ms)
{
    for (int kind = 0; kind < QUEUE_KINDS; kind++) {
        if (is_stuck(&queues[kind], now_ms) || (queues[kind].has_failed && !is_idle(&queues[kind])))
            return;
    }
    problem_clear("lookup_failing", queues->tally->name);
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
    if (!queue->has_failed)
        clear_problem(queue->siblings, now_ms);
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
                                 .cursor = queue->kind == QUEUE_PAGED ? &queue->cursor : NULL,
                                 .items = g_array_new(FALSE, FALSE, sizeof(struct lookup_item)),
                                 .effects = g_array_new(FALSE, FALSE, sizeof(struct effect))};
    if (!trip->reader)
        trip->reader = lookup_reader_new(runner->configuration->mysql);
    size_t most_statements = queue->kind != QUEUE_PROMPT || queue->suspects > 0 ? 1 : MOST_STATEMENTS;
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
        if (!lookup->is_early) /* one that is redone has not waited, but is old */
            trip->newest_ms =
                MAX(trip->newest_ms, lookup->waiting_since_ms ? lookup->waiting_since_ms : now_ms - STUCK_MS);
    }
    if (trip->cursor && queue->pacer.per_second > 0) /* a second's worth at most */
        trip->sizing.most_rows = MIN(trip->sizing.most_rows, (size_t)queue->pacer.per_second);
    if (queue->unanswered_since_ms == 0)
        queue->unanswered_since_ms = now_ms;
    runner->trips++;
    queue->job = background_start(runner->base, run_trip, on_trip_done, queue);
}

/* Pages have a share of their own, since they would take any room before the other lookups could. */
static bool has_room(const struct lookup_queue *queue)
{
    const struct lookup_runner *runner = queue->runner;
    size_t limit = runner->options.budget->limit;
    return queue->kind == QUEUE_PAGED ? runner->paged_bytes <= limit / 4 : runner->found_bytes <= limit / 2;
}

static bool sweep_in_place_of(struct lookup_queue *queue, const struct delete_op *lookup)
{
    const struct rule_settings *settings = rule_settings_of(configuration_of(queue->runner, lookup));
    struct lookup_terms terms;
    lookup_read_terms(lookup->detail, settings, &terms);
    if (!lookup_can_be_swept(terms.rule, settings->on_gap))
        return false;
    AUTO_ARENA(arena);
    g_autoptr(GArray) effects = g_array_new(FALSE, FALSE, sizeof(struct effect));
    struct effect_list list = {effects, &arena, queue->runner->options.protected_keys, .piece_end = SIZE_MAX};
    struct error error;
    if (!lookup_add_sweeps(&terms, settings->on_gap, &list, &error))
        unswept_report(terms.rule->name, error.message);
    submit_effects(queue, lookup, (const struct effect *)effects->data, effects->len);
    return true;
}

/* Lookups that are stuck must not fill the memory that other rules need, so past `most_bytes` they become a
 * sweep. The first stays, to show when the trouble is over. */
static void shed(struct lookup_queue *queue, size_t most_bytes)
{
    size_t bytes = 0, swept = 0;
    for (const struct delete_op *lookup = queue->waiting.head; lookup; lookup = lookup->next)
        bytes += lookup->is_early ? 0 : lookup->batch->charged / lookup->batch->open_ops;
    struct op_queue waiting = {0};
    op_queue_move(&waiting, &queue->waiting);
    for (struct delete_op *lookup; (lookup = op_queue_pop(&waiting));) {
        if (lookup->is_early ||
            (bytes > most_bytes && queue->waiting.head && sweep_in_place_of(queue, lookup))) {
            swept += lookup->is_early ? 0 : lookup->count;
            acknowledge(queue, lookup);
        } else {
            op_queue_push(&queue->waiting, lookup);
        }
    }
    if (swept > 0)
        log_warning("invalidate: %zu lookups of rule %s are stuck and are filling invalidate.buffer, so its "
                    "keys are swept",
                    swept, queue->tally->name);
}

static size_t count_stuck(const struct lookup_runner *runner, int64_t now_ms)
{
    size_t count = 0;
    for (const GList *link = runner->queues.head; link; link = link->next)
        count += is_stuck(link->data, now_ms);
    return count;
}

static void advance(void *context)
{
    struct lookup_runner *runner = context;
    int64_t now_ms = clock_monotonic_ms();
    size_t stuck = now_ms >= runner->shed_at_ms ? count_stuck(runner, now_ms) : 0;
    if (stuck > 0)
        runner->shed_at_ms = now_ms + POLL_MS;
    for (GList *link = runner->queues.head, *last = runner->queues.tail, *next; link; link = next) {
        struct lookup_queue *queue = link->data;
        next = link == last ? NULL : link->next;
        if (stuck > 0 && is_stuck(queue, now_ms)) {
            bool is_only_slow = !queue->has_failed &&
                                (!queue->job || now_ms - queue->unanswered_since_ms < LONGEST_SOUND_TRIP_MS);
            shed(queue, is_only_slow ? SIZE_MAX : runner->options.budget->limit / 2 / stuck);
        }
        if (is_idle(queue)) {
            queue->unanswered_since_ms = 0;
            continue;
        }
        if (queue->job && !queue->has_failed && now_ms - queue->unanswered_since_ms >= problem_patience_ms())
            problem_raise("lookup_failing", queue->tally->name,
                          "invalidate: MySQL doesn't answer the lookup of rule %s, so its keys go stale; a "
                          "table may be locked, or lack an index",
                          queue->tally->name);
        int64_t wait_ms = MAX(queue->next_at_ms - now_ms, pacer_wait_ms(&queue->pacer, now_ms));
        timer_fire_within(runner->next_step, wait_ms > 0 ? MIN(wait_ms, POLL_MS) : POLL_MS);
        if (queue->job || wait_ms > 0 || runner->trips == MOST_CONNECTIONS || !has_room(queue))
            continue;
        start_trip(queue, now_ms);
        g_queue_unlink(&runner->queues, link);
        g_queue_push_tail_link(&runner->queues, link);
    }
}

static struct lookup_queue *queue_of(struct lookup_runner *runner, struct rule_tally *tally)
{
    for (GList *link = runner->queues.head; link; link = link->next) {
        const struct lookup_queue *queue = link->data;
        if (queue->tally == tally)
            return &queue->siblings[QUEUE_PROMPT];
    }
    struct lookup_queue *queues = ARENA_NEW(&runner->arena, struct lookup_queue, QUEUE_KINDS);
    for (int kind = 0; kind < QUEUE_KINDS; kind++) {
        queues[kind] = (struct lookup_queue){runner, tally, kind, queues, .sizing = lookup_sizing_start()};
        g_queue_push_tail(&runner->queues, &queues[kind]);
    }
    queues[QUEUE_PAGED].pacer.per_second =
        invalidate_settings_of(runner->configuration)->lookup_rows_per_second;
    return &queues[QUEUE_PROMPT];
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
    return runner && count_stuck(runner, clock_monotonic_ms()) > 0;
}

static size_t count_values(const struct lookup_runner *runner, bool are_paged)
{
    size_t count = 0;
    for (const GList *link = runner ? runner->queues.head : NULL; link; link = link->next) {
        const struct lookup_queue *queue = link->data;
        if ((queue->kind == QUEUE_PAGED) == are_paged)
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
    for (struct lookup_queue *queue; (queue = g_queue_pop_head(&runner->queues));) {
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
    arena_free(&runner->arena);
    batcher_free(runner->batcher);
    timer_free(runner->next_step);
    g_free(runner);
}
