#include "worker/invalidate/cache/sweeper.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/metrics.h"
#include "common/pacer.h"
#include "common/redis/scan.h"
#include "common/timer.h"
#include "worker/invalidate/cache/revocation.h"
#include "worker/invalidate/cache/sweep_set.h"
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
    struct sweeper *sweeper;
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

struct sweeper {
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
};

static void resume(void *context)
{
    struct scan *scan = context;
    scan->is_waiting = false;
    scan->found = NULL;
    timer_fire_within(scan->sweeper->next_step, 0);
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
    scan->sweeper->is_incomplete = true;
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
    scan->sweeper->is_incomplete |= strchr(slots, '[') || strcmp(slots, scan->slots_before) != 0;
    scan->step = SCAN_DONE;
    g_free(slots);
}

/* The second pass meets the same keys again. */
static void note_left_key(struct sweeper *sweeper, const struct order *sweep, struct text key)
{
    if (sweep->is_second)
        return;
    tally_count_left_key(sweep->tally);
    if (sweeper->left_keys++ > 0)
        return;
    g_free(sweeper->last_left_key);
    sweeper->last_left_key = g_utf8_make_valid(key.data, (gssize)MIN(key.size, SHOWN_KEY_BYTES));
    sweeper->left_by = sweep->tally;
}

static void report_left_keys(struct sweeper *sweeper)
{
    if (sweeper->left_keys > 0)
        log_warning("invalidate: a sweep left %zu key(s) that may not be the rule's, such as \"%s\" for rule "
                    "%s; if they are, they are stale: set `on_truncate: sweep_all` and replay. If not, give "
                    "the rule's `columns` their types",
                    sweeper->left_keys, sweeper->last_left_key, tally_name(sweeper->left_by));
    sweeper->left_keys = 0;
}

static void add_delete(struct sweeper *sweeper, const struct order *sweep, struct text key,
                       struct text hash_field)
{
    const struct order model = {.kind = hash_field.data ? ORDER_DELETE_FIELD : ORDER_DELETE,
                                .slot = cache_slot_of(sweeper->options.cache, key),
                                .is_swept = true,
                                .tally = sweep->tally,
                                .detail = hash_field};
    batcher_add(sweeper->batcher, &model,
                (struct target){key, sweep->targets[0].claim, sweep->targets[0].offset});
}

static void take_key(void *context, const struct sweep_share *share, struct text key)
{
    struct scan *scan = context;
    if (!share->fields) {
        add_delete(scan->sweeper, share->sweep, key, share->hash_field);
        return;
    }
    struct found_hash *hash = g_malloc(sizeof *hash + key.size);
    *hash = (struct found_hash){share, "0", key.size};
    memcpy(hash->key, key.data, key.size);
    g_queue_push_tail(&scan->hashes, hash);
}

static void submit_deletes(struct scan *scan)
{
    struct sweeper *sweeper = scan->sweeper;
    struct order_queue orders = {0};
    struct batch *batch = batcher_seal(sweeper->batcher, &orders);
    if (!batch)
        return;
    scan->is_waiting = true;
    scan->found = batch;
    batch->finished = resume;
    batch->context = scan;
    for (struct order *order; (order = order_queue_pop(&orders));)
        cache_submit(sweeper->options.cache, order);
    cache_flush(sweeper->options.cache);
}

static void delete_found(struct scan *scan, const redisReply *keys)
{
    struct sweeper *sweeper = scan->sweeper;
    for (size_t i = 0; i < keys->elements; i++) {
        struct text key = redis_reply_text(keys->element[i]);
        struct error unused;
        if (!protected_keys_check(sweeper->options.protected_keys, key, &unused))
            continue;
        const struct order *in_doubt = sweep_set_match(sweeper->set, key, take_key, scan);
        if (in_doubt)
            note_left_key(sweeper, in_doubt, key);
    }
    submit_deletes(scan);
}

static void note_trouble(struct sweeper *sweeper, const struct node *node, const char *reason)
{
    if (sweeper->trouble)
        return;
    sweeper->trouble = g_strdup_printf("a sweep is stuck at %s, because %s", node->name, reason);
    log_error("invalidate: %s", sweeper->trouble);
}

static void adapt_step(struct scan *scan, const redisReply *keys)
{
    size_t bytes = 0;
    for (size_t i = 0; i < keys->elements; i++)
        bytes += keys->element[i]->len;
    scan->step_keys =
        bytes > STEP_BYTES ? MAX(scan->step_keys / 2, 1) : MIN(scan->step_keys * 2, MOST_STEP_KEYS);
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
        note_trouble(scan->sweeper, scan->node, error.message);
        give_up(scan);
        return;
    }
    scan->sweeper->steps++;
    adapt_step(scan, keys);
    if (strcmp(scan->cursor, "0") == 0)
        scan->step = scan->slots_before ? SCAN_SCANNED : SCAN_DONE;
    delete_found(scan, keys);
}

static void on_fields(void *context, redisReply *reply)
{
    struct scan *scan = context;
    struct sweeper *sweeper = scan->sweeper;
    resume(scan);
    if (!reply || !scan->node)
        return;
    struct found_hash *hash = g_queue_peek_head(&scan->hashes);
    const struct text key = {hash->key, hash->key_size};
    struct error error;
    const redisReply *pairs = redis_scan_read(reply, hash->cursor, &error);
    for (size_t i = 0; pairs && i < pairs->elements; i += 2) {
        if (sweep_share_has_field(hash->share, redis_reply_text(pairs->element[i])))
            add_delete(sweeper, hash->share->sweep, key, redis_reply_text(pairs->element[i]));
    }
    enum redis_verdict verdict = redis_reply_verdict(reply);
    if (pairs) {
        sweeper->steps++;
        pacer_spend(&scan->pacer, (int64_t)pairs->elements / 2, clock_monotonic_ms());
    } else if (g_str_has_prefix(redis_reply_text(reply).data, "NOPERM ")) {
        add_delete(sweeper, hash->share->sweep, key, (struct text){0}); /* no field may stay stale */
    } else if (verdict != REDIS_KEY_REFUSED) { /* which leaves WRONGTYPE: it is no hash */
        if (verdict == REDIS_FAILED || verdict == REDIS_DONE)
            note_trouble(sweeper, scan->node, error.message);
        sweeper->is_incomplete = true;
    }
    bool is_searched = !pairs || strcmp(hash->cursor, "0") == 0;
    g_autofree void *searched = is_searched ? g_queue_pop_head(&scan->hashes) : NULL;
    submit_deletes(scan);
}

static void take_step(struct scan *scan)
{
    struct sweeper *sweeper = scan->sweeper;
    const struct found_hash *hash = g_queue_peek_head(&scan->hashes);
    if (!hash && scan->step != SCAN_KEYS) {
        scan->is_waiting = true;
        redis_link_send(scan->node->link, REDIS_COMMAND(TEXT("CLUSTER"), TEXT("NODES")), on_slots, scan);
        return;
    }
    int64_t now_ms = clock_monotonic_ms();
    int64_t wait_ms = pacer_wait_ms(&scan->pacer, now_ms);
    if (wait_ms > 0) {
        timer_fire_within(sweeper->next_step, wait_ms);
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
    redis_link_send(scan->node->link,
                    REDIS_COMMAND(TEXT("SCAN"), text_from(scan->cursor), TEXT("MATCH"),
                                  sweep_set_pattern(sweeper->set), TEXT("COUNT"), text_from(count)),
                    on_keys, scan);
}

static void begin_pass(struct sweeper *sweeper)
{
    const GPtrArray *nodes = cache_nodes(sweeper->options.cache);
    sweeper->set = sweep_set_take(&sweeper->waiting);
    sweeper->is_incomplete = nodes->len == 0;
    sweeper->scan_count = nodes->len;
    sweeper->scans = g_new(struct scan, nodes->len);
    for (unsigned i = 0; i < nodes->len; i++) {
        struct scan *scan = &sweeper->scans[i];
        *scan = (struct scan){.sweeper = sweeper,
                              .node = nodes->pdata[i],
                              .step = cache_is_cluster(sweeper->options.cache) ? SCAN_BEFORE : SCAN_KEYS,
                              .cursor = "0",
                              .step_keys = FIRST_STEP_KEYS,
                              .pacer = {.per_second = sweeper->options.keys_per_second}};
        if (scan->node->state != NODE_UP)
            give_up(scan);
        else
            revocation_send_for_node(scan->node, cache_is_cluster(sweeper->options.cache),
                                     &sweeper->is_incomplete);
    }
}

static void drop_pass(struct sweeper *sweeper, struct order_queue *sweeps)
{
    sweep_set_free(g_steal_pointer(&sweeper->set), sweeps);
    for (size_t i = 0; i < sweeper->scan_count; i++) {
        g_queue_clear_full(&sweeper->scans[i].hashes, g_free);
        g_free(sweeper->scans[i].slots_before);
    }
    g_clear_pointer(&sweeper->scans, g_free);
    sweeper->scan_count = 0;
}

static void end_pass(struct sweeper *sweeper)
{
    struct order_queue sweeps = {0};
    series_add(metric_series(&passes_metric, sweeper->is_incomplete ? "repeated" : "complete"), 1);
    drop_pass(sweeper, sweeper->is_incomplete ? &sweeper->to_repeat : &sweeps);
    if (sweeper->is_incomplete)
        sweeper->repeat_at_ms = clock_monotonic_ms() + REPEAT_MS;
    else
        g_clear_pointer(&sweeper->trouble, g_free);
    report_left_keys(sweeper);
    for (struct order *sweep; (sweep = order_queue_pop(&sweeps));) {
        sweeper->pending--;
        sweeper->options.swept(sweeper->options.context, sweep);
    }
    timer_fire_within(sweeper->next_step, 0);
}

/* Repeating while a node is down would only empty the others again and again. */
static void admit_repeats(struct sweeper *sweeper)
{
    if (!sweeper->to_repeat.head)
        return;
    const GPtrArray *nodes = cache_nodes(sweeper->options.cache);
    bool is_time = clock_monotonic_ms() >= sweeper->repeat_at_ms;
    for (unsigned i = 0; i < nodes->len; i++)
        is_time &= ((const struct node *)nodes->pdata[i])->state == NODE_UP;
    if (is_time)
        order_queue_move(&sweeper->waiting, &sweeper->to_repeat);
    else
        timer_fire_within(sweeper->next_step, REPEAT_MS / 10);
}

static bool have_all_reached(const struct sweeper *sweeper, enum scan_step step)
{
    for (size_t i = 0; i < sweeper->scan_count; i++) {
        if (sweeper->scans[i].step < step || sweeper->scans[i].is_waiting || sweeper->scans[i].hashes.head)
            return false;
    }
    return true;
}

static void advance(void *context)
{
    struct sweeper *sweeper = context;
    if (!sweeper->set) {
        admit_repeats(sweeper);
        if (!sweeper->waiting.head)
            return;
        begin_pass(sweeper);
    }
    bool are_all_scanned = have_all_reached(sweeper, SCAN_SCANNED);
    for (struct scan *scan = sweeper->scans; scan < sweeper->scans + sweeper->scan_count; scan++) {
        if (scan->step == SCAN_SCANNED && are_all_scanned)
            scan->step = SCAN_AFTER;
        if (!scan->is_waiting &&
            (scan->hashes.head || (scan->step != SCAN_SCANNED && scan->step != SCAN_DONE)))
            take_step(scan);
    }
    if (have_all_reached(sweeper, SCAN_DONE))
        end_pass(sweeper);
}

struct sweeper *sweeper_new(struct event_base *base, const struct sweeper_options *options)
{
    struct sweeper *sweeper = g_new(struct sweeper, 1);
    *sweeper = (struct sweeper){.options = *options,
                                .batcher = batcher_new(options->budget, options->most_targets_per_order),
                                .next_step = timer_new(base, advance, sweeper)};
    return sweeper;
}

void sweeper_free(struct sweeper *sweeper)
{
    if (sweeper->set)
        drop_pass(sweeper, &sweeper->waiting);
    order_queue_finish(&sweeper->waiting);
    order_queue_finish(&sweeper->to_repeat);
    batcher_free(sweeper->batcher);
    timer_free(sweeper->next_step);
    g_free(sweeper->trouble);
    g_free(sweeper->last_left_key);
    g_free(sweeper);
}

void sweeper_submit(struct sweeper *sweeper, struct order *sweep)
{
    sweeper->pending++;
    order_queue_push(&sweeper->waiting, sweep);
    timer_fire_within(sweeper->next_step, 0);
}

void sweeper_lose_node(struct sweeper *sweeper, const struct node *node)
{
    for (size_t i = 0; i < sweeper->scan_count; i++) {
        if (sweeper->scans[i].node == node)
            give_up(&sweeper->scans[i]);
    }
    timer_fire_within(sweeper->next_step, 0);
}

const char *sweeper_trouble(const struct sweeper *sweeper)
{
    return sweeper->trouble;
}

size_t sweeper_pending(const struct sweeper *sweeper)
{
    return sweeper->pending;
}

void sweeper_describe(const struct sweeper *sweeper, cJSON *status)
{
    cJSON_AddNumberToObject(status, "sweeps_pending", sweeper ? (double)sweeper->pending : 0);
    cJSON_AddNumberToObject(status, "keys_left_by_sweeps", tally_total_left_keys());
    if (sweeper && sweeper->last_left_key)
        cJSON_AddStringToObject(status, "last_key_left", sweeper->last_left_key);
    if (sweeper && sweeper->trouble)
        cJSON_AddStringToObject(status, "error", sweeper->trouble);
}

uint64_t sweeper_steps(const struct sweeper *sweeper)
{
    return sweeper->steps;
}
