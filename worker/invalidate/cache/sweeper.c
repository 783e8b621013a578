#include "worker/invalidate/cache/sweeper.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/metrics.h"
#include "common/pacer.h"
#include "common/problems.h"
#include "common/redis/scan.h"
#include "common/timer.h"
#include "worker/invalidate/cache/revocation.h"
#include "worker/invalidate/cache/sweep_set.h"
#include "worker/invalidate/rules/unswept.h"
#include "worker/invalidate/work/batcher.h"
#include "worker/invalidate/work/tally.h"

METRIC(passes_metric, METRIC_COUNTER, "invalidate_sweep_passes_total",
       "Passes over the keys, by whether they were complete, or must be repeated because of an outage or a "
       "reshard.",
       "result");

/* SCAN counts keys, not bytes, so steps start small and grow while the replies stay small. */
enum {
    FIRST_STEP_KEYS = 32,
    MOST_STEP_KEYS = 1000,
    STEP_BYTES = 256 * 1024,
    REPEAT_MS = 1000,
    GATHER_MS = 500, /* so that the gaps of many partitions share a paced pass */
    MOST_REFUSED_PASSES = 2,
    SHOWN_KEY_BYTES = 200
};

/* In a Cluster, a key can move to a node that was already scanned. So each node is asked for its slots and
 * migrations before its scan, and again once every scan is over. */
enum scan_step { SCAN_BEFORE, SCAN_KEYS, SCAN_SCANNED, SCAN_AFTER, SCAN_DONE };

/* A key that was found, and whose fields have yet to be searched. */
struct found_hash {
    const struct sweep_share *share;
    char cursor[REDIS_CURSOR_SIZE];
    size_t key_size;
    char key[];
};

struct scan {
    struct lane *lane;
    struct node *node; /* NULL once it is lost */
    enum scan_step step;
    bool is_waiting;     /* for a reply, or for the keys that it found to be deleted */
    struct batch *found; /* while those keys are being deleted */
    char cursor[REDIS_CURSOR_SIZE];
    GQueue hashes; /* of struct found_hash; they come before the next step */
    int64_t step_keys;
    char *slots_before;
    struct pacer pacer;
};

/* Makes one pass at a time. */
struct lane {
    struct sweeper_options options;
    struct batcher *batcher;
    struct timer *next_step;
    struct order_queue waiting;
    struct order_queue to_repeat;
    int64_t repeat_at_ms;
    char *trouble;
    char *last_left_key;
    size_t pending;
    uint64_t steps;

    struct sweep_set *set; /* of the pass under way */
    struct scan *scans;
    size_t scan_count;
    bool is_incomplete;
    size_t left_keys;
    const struct rule_tally *left_by;
    bool is_refused; /* SCAN is not to be had, as opposed to an outage */
    bool is_first_pass;
    int64_t examined, deleted;

    /* Of the paced lane. */
    GHashTable *first_passes; /* those of `waiting` that have had no pass */
    struct pacer deletes;
    int64_t begin_at_ms;
    int64_t failing_since_ms; /* 0 after a complete pass */
    unsigned refused_passes;  /* in a row */
};

/* A paced pass can last for hours, so the others don't wait for it. */
struct sweeper {
    struct lane prompt, paced;
};

static bool is_paced(const struct lane *lane)
{
    return lane->first_passes;
}

static void resume(void *context)
{
    struct scan *scan = context;
    scan->is_waiting = false;
    scan->found = NULL;
    timer_fire_within(scan->lane->next_step, 0);
}

static void give_up(struct scan *scan)
{
    if (scan->found) { /* they may wait for as long as the node is down */
        scan->found->finished = NULL;
        resume(scan);
    }
    g_queue_clear_full(&scan->hashes, g_free);
    scan->node = NULL;
    scan->step = SCAN_DONE;
    scan->lane->is_incomplete = true;
}

/* From this node's own line of CLUSTER NODES, what follows its link state: its slots, and any
 * "[slot->-node]". */
static char *own_slots(const redisReply *reply)
{
    const char *line = strstr(redis_reply_text(reply).data, " myself,");
    const char *slots = line ? strstr(line, " connected") : NULL;
    return g_strndup(slots ? slots : "", slots ? strcspn(slots, "\n") : 0);
}

static void on_slots(void *context, redisReply *reply)
{
    struct scan *scan = context;
    resume(scan);
    if (!reply || !scan->node)
        return;
    char *slots = own_slots(reply);
    if (scan->step == SCAN_BEFORE) {
        scan->slots_before = slots;
        scan->step = SCAN_KEYS;
        return;
    }
    scan->lane->is_incomplete |= strchr(slots, '[') || strcmp(slots, scan->slots_before) != 0;
    scan->step = SCAN_DONE;
    g_free(slots);
}

/* The second pass meets the same keys again. */
static void note_left_key(struct lane *lane, const struct order *sweep, struct text key)
{
    if (sweep->is_second)
        return;
    tally_count_left_key(sweep->tally);
    if (lane->left_keys++ > 0)
        return;
    g_free(lane->last_left_key);
    lane->last_left_key = g_utf8_make_valid(key.data, (gssize)MIN(key.size, SHOWN_KEY_BYTES));
    lane->left_by = sweep->tally;
}

static void report_left_keys(struct lane *lane)
{
    if (lane->left_keys > 0)
        log_warning("invalidate: a sweep left %zu key(s) that may not be the rule's, such as \"%s\" for rule "
                    "%s; if they are, they are stale: set `on_truncate: sweep_all` and replay. If not, give "
                    "the rule's `columns` their types",
                    lane->left_keys, lane->last_left_key, tally_name(lane->left_by));
    lane->left_keys = 0;
}

static void add_delete(struct lane *lane, const struct order *sweep, struct text key, struct text hash_field)
{
    const struct order model = {.kind = hash_field.data ? ORDER_DELETE_FIELD : ORDER_DELETE,
                                .slot = cache_slot_of(lane->options.cache, key),
                                .is_swept = true,
                                .tally = sweep->tally,
                                .detail = hash_field};
    batcher_add(lane->batcher, &model,
                (struct target){key, sweep->targets[0].claim, sweep->targets[0].offset});
}

static void take_key(void *context, const struct sweep_share *share, struct text key)
{
    struct scan *scan = context;
    if (!share->fields) {
        add_delete(scan->lane, share->sweep, key, share->hash_field);
        return;
    }
    struct found_hash *hash = g_malloc(sizeof *hash + key.size);
    *hash = (struct found_hash){share, "0", key.size};
    memcpy(hash->key, key.data, key.size);
    g_queue_push_tail(&scan->hashes, hash);
}

static void submit_deletes(struct scan *scan)
{
    struct lane *lane = scan->lane;
    struct order_queue orders = {0};
    int64_t count = (int64_t)batcher_count(lane->batcher);
    lane->deleted += count;
    pacer_spend(&lane->deletes, count, clock_monotonic_ms());
    struct batch *batch = batcher_seal(lane->batcher, &orders);
    if (!batch)
        return;
    scan->is_waiting = true;
    scan->found = batch;
    batch->finished = resume;
    batch->context = scan;
    for (struct order *order; (order = order_queue_pop(&orders));)
        cache_submit(lane->options.cache, order);
    cache_flush(lane->options.cache);
}

static void delete_found(struct scan *scan, const redisReply *keys)
{
    struct lane *lane = scan->lane;
    for (size_t i = 0; i < keys->elements; i++) {
        struct text key = redis_reply_text(keys->element[i]);
        struct error unused;
        if (!protected_keys_check(lane->options.protected_keys, key, &unused))
            continue;
        const struct order *in_doubt = sweep_set_match(lane->set, key, take_key, scan);
        if (in_doubt)
            note_left_key(lane, in_doubt, key);
    }
    submit_deletes(scan);
}

static void note_trouble(struct lane *lane, const struct node *node, const redisReply *reply,
                         const char *reason)
{
    /* Proxies have wordings of their own, both for this and for a shard that is away. */
    const char *answer = redis_reply_text(reply).data;
    lane->is_refused |=
        reply->type != REDIS_REPLY_ERROR || strcasestr(answer, "command") || strcasestr(answer, "support");
    if (lane->trouble)
        return;
    lane->trouble = g_strdup_printf("a sweep is stuck at %s, because %s", node->name, reason);
    log_error("invalidate: %s", lane->trouble);
}

static void adapt_step(struct scan *scan, const redisReply *keys)
{
    size_t bytes = 0;
    for (size_t i = 0; i < keys->elements; i++)
        bytes += keys->element[i]->len;
    bool is_large =
        bytes > STEP_BYTES || (int64_t)keys->elements > pacer_piece(&scan->lane->deletes, INT64_MAX);
    scan->step_keys = is_large ? MAX(scan->step_keys / 2, 1) : MIN(scan->step_keys * 2, MOST_STEP_KEYS);
}

static void on_keys(void *context, redisReply *reply)
{
    struct scan *scan = context;
    resume(scan);
    if (!reply || !scan->node)
        return;
    struct error error;
    const redisReply *keys = redis_scan_read(reply, scan->cursor, &error);
    if (!keys) {
        note_trouble(scan->lane, scan->node, reply, error.message);
        give_up(scan);
        return;
    }
    scan->lane->steps++;
    adapt_step(scan, keys);
    if (strcmp(scan->cursor, "0") == 0)
        scan->step = scan->slots_before ? SCAN_SCANNED : SCAN_DONE;
    delete_found(scan, keys);
}

static void on_fields(void *context, redisReply *reply)
{
    struct scan *scan = context;
    struct lane *lane = scan->lane;
    resume(scan);
    if (!reply || !scan->node)
        return;
    struct found_hash *hash = g_queue_peek_head(&scan->hashes);
    const struct text key = {hash->key, hash->key_size};
    struct error error;
    const redisReply *pairs = redis_scan_read(reply, hash->cursor, &error);
    for (size_t i = 0; pairs && i < pairs->elements; i += 2) {
        if (sweep_share_has_field(hash->share, redis_reply_text(pairs->element[i])))
            add_delete(lane, hash->share->sweep, key, redis_reply_text(pairs->element[i]));
    }
    enum redis_verdict verdict = redis_reply_verdict(reply);
    if (pairs) {
        lane->steps++;
        pacer_spend(&scan->pacer, (int64_t)pairs->elements / 2, clock_monotonic_ms());
    } else if (g_str_has_prefix(redis_reply_text(reply).data, "NOPERM ")) {
        add_delete(lane, hash->share->sweep, key, (struct text){0}); /* no field may stay stale */
    } else if (verdict != REDIS_KEY_REFUSED) { /* which leaves WRONGTYPE: it is no hash */
        if (verdict == REDIS_FAILED || verdict == REDIS_DONE)
            note_trouble(lane, scan->node, reply, error.message);
        lane->is_incomplete = true;
    }
    bool is_searched = !pairs || strcmp(hash->cursor, "0") == 0;
    g_autofree void *searched = is_searched ? g_queue_pop_head(&scan->hashes) : NULL;
    submit_deletes(scan);
}

static void take_step(struct scan *scan)
{
    struct lane *lane = scan->lane;
    const struct found_hash *hash = g_queue_peek_head(&scan->hashes);
    if (!hash && scan->step != SCAN_KEYS) {
        scan->is_waiting = true;
        redis_link_send(scan->node->link, REDIS_COMMAND(TEXT("CLUSTER"), TEXT("NODES")), on_slots, scan);
        return;
    }
    int64_t now_ms = clock_monotonic_ms();
    int64_t wait_ms = MAX(pacer_wait_ms(&scan->pacer, now_ms), pacer_wait_ms(&lane->deletes, now_ms));
    if (wait_ms > 0) {
        timer_fire_within(lane->next_step, wait_ms);
        return;
    }
    scan->is_waiting = true;
    if (hash) {
        redis_link_send(scan->node->link,
                        REDIS_COMMAND(TEXT("HSCAN"), ((struct text){hash->key, hash->key_size}),
                                      text_from(hash->cursor), TEXT("COUNT"), TEXT("32")),
                        on_fields, scan);
        return;
    }
    int64_t keys = pacer_piece(&scan->pacer, scan->step_keys);
    char count[24];
    g_snprintf(count, sizeof count, "%" G_GINT64_FORMAT, keys);
    pacer_spend(&scan->pacer, keys, now_ms);
    lane->examined += keys;
    redis_link_send(scan->node->link,
                    REDIS_COMMAND(TEXT("SCAN"), text_from(scan->cursor), TEXT("MATCH"),
                                  sweep_set_pattern(lane->set), TEXT("COUNT"), text_from(count)),
                    on_keys, scan);
}

static void begin_pass(struct lane *lane)
{
    const GPtrArray *nodes = cache_nodes(lane->options.cache);
    lane->is_first_pass = false;
    for (const struct order *sweep = lane->waiting.head; sweep; sweep = sweep->next)
        lane->is_first_pass |= !sweep->is_second;
    if (is_paced(lane))
        g_hash_table_remove_all(lane->first_passes);
    lane->examined = lane->deleted = 0;
    lane->is_refused = false;
    lane->set = sweep_set_take(&lane->waiting);
    lane->is_incomplete = nodes->len == 0;
    lane->scan_count = nodes->len;
    lane->scans = g_new(struct scan, nodes->len);
    for (unsigned i = 0; i < nodes->len; i++) {
        struct scan *scan = &lane->scans[i];
        *scan = (struct scan){.lane = lane,
                              .node = nodes->pdata[i],
                              .step = cache_is_cluster(lane->options.cache) ? SCAN_BEFORE : SCAN_KEYS,
                              .cursor = "0",
                              .step_keys = pacer_piece(&lane->deletes, FIRST_STEP_KEYS),
                              .pacer = {.per_second = lane->options.keys_per_second}};
        if (scan->node->state != NODE_UP)
            give_up(scan);
        else
            revocation_send_for_node(scan->node, cache_is_cluster(lane->options.cache), &lane->is_incomplete);
    }
}

static void drop_pass(struct lane *lane, struct order_queue *sweeps)
{
    sweep_set_free(g_steal_pointer(&lane->set), sweeps);
    for (size_t i = 0; i < lane->scan_count; i++) {
        g_queue_clear_full(&lane->scans[i].hashes, g_free);
        g_free(lane->scans[i].slots_before);
    }
    g_clear_pointer(&lane->scans, g_free);
    lane->scan_count = 0;
}

/* Nobody asked for these sweeps, so where SCAN isn't to be had they must not hold back commits for ever. */
static void judge_paced_pass(struct lane *lane)
{
    int64_t now_ms = clock_monotonic_ms();
    lane->refused_passes = lane->is_refused ? lane->refused_passes + 1 : 0;
    if (lane->refused_passes >= MOST_REFUSED_PASSES) {
        g_autofree char *reason = g_strdup_printf("%s, and has been given up", lane->trouble);
        unswept_report("Redis", reason);
        lane->is_incomplete = false;
    } else if (!lane->is_incomplete) {
        log_info("invalidate: the %s pass of a paced sweep has deleted %" G_GINT64_FORMAT " keys",
                 lane->is_first_pass ? "first" : "second", lane->deleted);
    }
    if (!lane->is_incomplete) {
        lane->failing_since_ms = 0;
        problem_clear("sweep_repeating", NULL);
    } else if (lane->failing_since_ms == 0) {
        lane->failing_since_ms = now_ms;
    } else if (now_ms - lane->failing_since_ms >= problem_patience_ms()) {
        problem_raise("sweep_repeating", "invalidate", "invalidate: a paced sweep keeps starting again: %s",
                      lane->trouble ? lane->trouble
                                    : "a Redis node keeps going away, or a slot is migrating");
    }
}

static void end_pass(struct lane *lane)
{
    struct order_queue sweeps = {0};
    series_add(metric_series(&passes_metric, lane->is_incomplete ? "repeated" : "complete"), 1);
    if (is_paced(lane))
        judge_paced_pass(lane);
    drop_pass(lane, lane->is_incomplete ? &lane->to_repeat : &sweeps);
    if (lane->is_incomplete)
        lane->repeat_at_ms = clock_monotonic_ms() + REPEAT_MS;
    else
        g_clear_pointer(&lane->trouble, g_free);
    report_left_keys(lane);
    for (struct order *sweep; (sweep = order_queue_pop(&sweeps));) {
        lane->pending--;
        lane->options.swept(lane->options.context, sweep);
    }
    timer_fire_within(lane->next_step, 0);
}

/* Repeating while a node is down would only empty the others again and again. */
static void admit_repeats(struct lane *lane)
{
    if (!lane->to_repeat.head)
        return;
    const GPtrArray *nodes = cache_nodes(lane->options.cache);
    bool is_time = clock_monotonic_ms() >= lane->repeat_at_ms;
    for (unsigned i = 0; i < nodes->len; i++)
        is_time &= ((const struct node *)nodes->pdata[i])->state == NODE_UP;
    if (is_time)
        order_queue_move(&lane->waiting, &lane->to_repeat);
    else
        timer_fire_within(lane->next_step, REPEAT_MS / 10);
}

static bool have_all_reached(const struct lane *lane, enum scan_step step)
{
    for (size_t i = 0; i < lane->scan_count; i++) {
        if (lane->scans[i].step < step || lane->scans[i].is_waiting || lane->scans[i].hashes.head)
            return false;
    }
    return true;
}

static void advance(void *context)
{
    struct lane *lane = context;
    if (!lane->set) {
        admit_repeats(lane);
        if (!lane->waiting.head)
            return;
        int64_t wait_ms = lane->begin_at_ms - clock_monotonic_ms();
        if (wait_ms > 0) {
            timer_fire_within(lane->next_step, wait_ms);
            return;
        }
        begin_pass(lane);
    }
    bool are_all_scanned = have_all_reached(lane, SCAN_SCANNED);
    for (struct scan *scan = lane->scans; scan < lane->scans + lane->scan_count; scan++) {
        if (scan->step == SCAN_SCANNED && are_all_scanned)
            scan->step = SCAN_AFTER;
        if (!scan->is_waiting &&
            (scan->hashes.head || (scan->step != SCAN_SCANNED && scan->step != SCAN_DONE)))
            take_step(scan);
    }
    if (have_all_reached(lane, SCAN_DONE))
        end_pass(lane);
}

static void open_lane(struct lane *lane, struct event_base *base, const struct sweeper_options *options)
{
    lane->options = *options;
    lane->batcher = batcher_new(options->budget, options->most_targets_per_order);
    lane->next_step = timer_new(base, advance, lane);
}

static void close_lane(struct lane *lane)
{
    if (lane->set)
        drop_pass(lane, &lane->waiting);
    order_queue_finish(&lane->waiting);
    order_queue_finish(&lane->to_repeat);
    batcher_free(lane->batcher);
    timer_free(lane->next_step);
    g_free(lane->trouble);
    g_free(lane->last_left_key);
}

static unsigned hash_sweep(const void *key)
{
    const struct order *sweep = key;
    return text_key_hash(&sweep->targets[0].key);
}

static int equal_sweeps(const void *left_key, const void *right_key)
{
    const struct order *left = left_key, *right = right_key;
    return left->targets[0].claim->ledger->is_redo == right->targets[0].claim->ledger->is_redo &&
           left->delay_ms == right->delay_ms && sweep_is_same(left, right);
}

struct sweeper *sweeper_new(struct event_base *base, const struct sweeper_options *options)
{
    struct sweeper *sweeper = g_new0(struct sweeper, 1);
    open_lane(&sweeper->prompt, base, options);
    open_lane(&sweeper->paced, base, options);
    sweeper->paced.first_passes = g_hash_table_new(hash_sweep, equal_sweeps);
    sweeper->paced.deletes.per_second = options->paced_deletes_per_second;
    return sweeper;
}

void sweeper_free(struct sweeper *sweeper)
{
    g_hash_table_destroy(sweeper->paced.first_passes);
    close_lane(&sweeper->prompt);
    close_lane(&sweeper->paced);
    g_free(sweeper);
}

/* An equal sweep that has yet to begin does the same work, so it takes over the claim. However long a pass
 * lasts, what waits for the next is then one sweep for each template and one claim for each partition. */
static bool join_equal_sweep(struct lane *lane, struct order *sweep)
{
    const struct order *earlier = g_hash_table_lookup(lane->first_passes, sweep);
    if (!earlier) {
        g_hash_table_add(lane->first_passes, sweep);
        return false;
    }
    batch_add_claim(earlier->batch, sweep->targets[0].claim);
    order_finish(sweep);
    return true;
}

void sweeper_submit(struct sweeper *sweeper, struct order *sweep)
{
    const struct claim *claim = sweep->targets[0].claim;
    bool needs_pacing = claim && claim->is_paced;
    struct lane *lane = needs_pacing ? &sweeper->paced : &sweeper->prompt;
    if (needs_pacing && !sweep->is_second) {
        if (join_equal_sweep(lane, sweep))
            return;
        if (g_hash_table_size(lane->first_passes) == 1)
            lane->begin_at_ms = clock_monotonic_ms() + GATHER_MS;
    }
    lane->pending++;
    order_queue_push(&lane->waiting, sweep);
    timer_fire_within(lane->next_step, 0);
}

static void lose_node(struct lane *lane, const struct node *node)
{
    for (size_t i = 0; i < lane->scan_count; i++) {
        if (lane->scans[i].node == node)
            give_up(&lane->scans[i]);
    }
    timer_fire_within(lane->next_step, 0);
}

void sweeper_lose_node(struct sweeper *sweeper, const struct node *node)
{
    lose_node(&sweeper->prompt, node);
    lose_node(&sweeper->paced, node);
}

const char *sweeper_trouble(const struct sweeper *sweeper)
{
    return sweeper->prompt.trouble ? sweeper->prompt.trouble : sweeper->paced.trouble;
}

size_t sweeper_pending(const struct sweeper *sweeper)
{
    return sweeper->prompt.pending;
}

size_t sweeper_paced_pending(const struct sweeper *sweeper)
{
    return sweeper->paced.pending;
}

static void describe_paced(const struct lane *lane, cJSON *status)
{
    cJSON *progress = cJSON_AddObjectToObject(status, "paced_sweep");
    cJSON_AddStringToObject(progress, "pass",
                            !lane->set            ? "waiting"
                            : lane->is_first_pass ? "first"
                                                  : "second");
    cJSON_AddNumberToObject(progress, "keys_examined", (double)lane->examined);
    cJSON_AddNumberToObject(progress, "keys_deleted", (double)lane->deleted);
    cJSON_AddNumberToObject(progress, "deletes_per_second", (double)lane->deletes.per_second);
}

void sweeper_describe(const struct sweeper *sweeper, cJSON *status)
{
    cJSON_AddNumberToObject(status, "sweeps_pending",
                            sweeper ? (double)(sweeper->prompt.pending + sweeper->paced.pending) : 0);
    cJSON_AddNumberToObject(status, "keys_left_by_sweeps", tally_total_left_keys());
    if (!sweeper)
        return;
    const char *left =
        sweeper->prompt.last_left_key ? sweeper->prompt.last_left_key : sweeper->paced.last_left_key;
    if (left)
        cJSON_AddStringToObject(status, "last_key_left", left);
    if (sweeper->paced.pending > 0)
        describe_paced(&sweeper->paced, status);
    if (sweeper_trouble(sweeper))
        cJSON_AddStringToObject(status, "error", sweeper_trouble(sweeper));
}

uint64_t sweeper_steps(const struct sweeper *sweeper)
{
    return sweeper->prompt.steps + sweeper->paced.steps;
}
