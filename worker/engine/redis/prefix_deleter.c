#include "worker/engine/redis/prefix_deleter.h"

#include "common/json/output.h"
#include "common/metrics.h"
#include "common/timer.h"
#include "worker/engine/pending/batcher.h"
#include "worker/engine/redis/index_feed.h"
#include "worker/rules/rule.h"

METRIC(served_metric, METRIC_COUNTER, "invalidate_prefixes_total",
       "First and second deletes of prefixes, by whether the `index` or a `sweep` found the keys.", "by");
METRIC(bytes_metric, METRIC_GAUGE, "invalidate_prefix_index_bytes",
       "The memory of the index of prefixes, which `prefix_index` limits.");

/* After each sync, so that a prefix with a million keys delays no other. */
enum { MOST_KEYS_PER_OP = 4096, MOST_KEYS_PER_ROUND = 16384 };

/* The deletes that followed one sync. */
struct round {
    struct prefix_deleter *deleter;
    struct op_queue done;
    struct op_queue unfinished; /* the `detail` of each is the last key that it took */
    bool is_deleted;
};

struct prefix_deleter {
    struct event_base *base;
    struct sweeper_options options;
    void (*sweep)(void *context, struct delete_op *op);
    void *context;
    const struct configuration *first; /* a reload changes only the rules */
    struct key_index *index;           /* these two are NULL without prefixes */
    struct index_feed *feed;

    struct op_queue waiting, syncing;
    /* A key leaves the index when its delete is submitted, so an op also waits for the earlier rounds. */
    GQueue rounds;
    size_t pending;
    struct timer *round_ended;
    struct batcher *batcher;
    struct arena keys;
    struct series *by_index, *bytes;
};

static void hand_to_sweeper(struct prefix_deleter *deleter, struct op_queue *ops)
{
    for (struct delete_op *op; (op = op_queue_pop(ops));) {
        deleter->pending--;
        op->detail = (struct text){0};
        deleter->sweep(deleter->context, op);
    }
}

static bool serves(const struct prefix_deleter *deleter, const struct delete_op *op)
{
    return deleter->index && index_feed_covers_slots(deleter->feed) &&
           key_index_serves(deleter->index, key_name_of(op->target.key));
}

static void await_sync(struct prefix_deleter *deleter, struct delete_op *op)
{
    op_queue_push(&deleter->waiting, op);
    index_feed_want_sync(deleter->feed);
}

static void end_rounds(void *context)
{
    struct prefix_deleter *deleter = context;
    while (deleter->rounds.head && ((const struct round *)deleter->rounds.head->data)->is_deleted) {
        g_autofree struct round *round = g_queue_pop_head(&deleter->rounds);
        struct op_queue unserved = {0};
        for (struct delete_op *op; (op = op_queue_pop(&round->unfinished));) {
            if (serves(deleter, op))
                await_sync(deleter, op);
            else
                op_queue_push(&unserved, op);
        }
        hand_to_sweeper(deleter, &unserved);
        for (struct delete_op *op; (op = op_queue_pop(&round->done));) {
            deleter->pending--;
            op->detail = (struct text){0};
            series_add(deleter->by_index, 1);
            deleter->options.acknowledged(deleter->options.context, op, 0);
        }
    }
}

static void on_deleted(void *context)
{
    struct round *round = context;
    round->is_deleted = true;
    timer_fire_within(round->deleter->round_ended, 0);
}

/* Returns whether the op has more keys. It goes on from the last, since the notice of each delete puts that
 * key back. */
static bool take_keys(struct prefix_deleter *deleter, struct delete_op *op, GArray *keys)
{
    const struct op_target *prefix = &op->target;
    unsigned first = keys->len;
    bool has_more =
        key_index_take(deleter->index, prefix->key, op->detail.size > 0 ? op->detail : (struct text){0},
                       MIN(MOST_KEYS_PER_OP, MOST_KEYS_PER_ROUND - first), keys, &deleter->keys);
    for (unsigned i = first; i < keys->len; i++) {
        struct text key = g_array_index(keys, struct text, i);
        const struct delete_op model = {.kind = OP_DELETE,
                                        .stage = op->stage,
                                        .slot = router_slot_of(deleter->options.router, key),
                                        .is_swept = true,
                                        .may_be_invisible = op->stage == OP_FIRST,
                                        .tally = op->tally};
        batcher_add(deleter->batcher, &model, (struct op_target){key, prefix->range, prefix->offset});
    }
    if (has_more && keys->len > first) {
        op->detail = arena_copy(&op->batch->arena, g_array_index(keys, struct text, keys->len - 1));
        op_batch_charge(op->batch);
    }
    return has_more;
}

static void begin_round(struct prefix_deleter *deleter)
{
    struct round *round = g_new(struct round, 1);
    *round = (struct round){.deleter = deleter};
    g_queue_push_tail(&deleter->rounds, round);
    struct op_queue unserved = {0}, deletes = {0};
    g_autoptr(GArray) keys = g_array_new(FALSE, FALSE, sizeof(struct text));
    for (struct delete_op *op; (op = op_queue_pop(&deleter->syncing));)
        op_queue_push(!serves(deleter, op)           ? &unserved
                      : take_keys(deleter, op, keys) ? &round->unfinished
                                                     : &round->done,
                      op);
    hand_to_sweeper(deleter, &unserved);
    struct op_batch *batch = batcher_seal(deleter->batcher, &deletes);
    arena_reset(&deleter->keys);
    if (!batch) {
        on_deleted(round);
        return;
    }
    batch->finished = on_deleted;
    batch->context = round;
    for (struct delete_op *op; (op = op_queue_pop(&deletes));)
        router_submit(deleter->options.router, op);
    router_flush(deleter->options.router);
}

static void on_sync_began(void *context)
{
    struct prefix_deleter *deleter = context;
    op_queue_move(&deleter->syncing, &deleter->waiting);
}

static void on_sync_ended(void *context, bool is_complete)
{
    struct prefix_deleter *deleter = context;
    if (!is_complete) {
        hand_to_sweeper(deleter, &deleter->syncing);
        hand_to_sweeper(deleter, &deleter->waiting);
    } else if (deleter->syncing.head) {
        begin_round(deleter);
    }
    series_set(deleter->bytes, deleter->index ? (double)key_index_summary(deleter->index).bytes : 0);
}

struct prefix_deleter *prefix_deleter_new(struct event_base *base, const struct sweeper_options *options,
                                          void (*sweep)(void *context, struct delete_op *op), void *context)
{
    struct prefix_deleter *deleter = g_new(struct prefix_deleter, 1);
    *deleter = (struct prefix_deleter){.base = base,
                                       .options = *options,
                                       .sweep = sweep,
                                       .context = context,
                                       .round_ended = timer_new(base, end_rounds, deleter),
                                       .batcher = batcher_new(options->budget, options->most_targets_per_op),
                                       .by_index = metric_series(&served_metric, "index"),
                                       .bytes = metric_series(&bytes_metric)};
    return deleter;
}

void prefix_deleter_free(struct prefix_deleter *deleter)
{
    index_feed_free(deleter->feed);
    key_index_free(deleter->index);
    op_queue_finish(&deleter->waiting);
    op_queue_finish(&deleter->syncing);
    for (struct round *round; (round = g_queue_pop_head(&deleter->rounds)); g_free(round)) {
        op_queue_finish(&round->done);
        op_queue_finish(&round->unfinished);
    }
    timer_free(deleter->round_ended);
    batcher_free(deleter->batcher);
    arena_free(&deleter->keys);
    g_free(deleter);
}

/* One that can't be encoded is the start of no prefix. */
static void add_root(GArray *roots, struct text root, enum key_encoding encoding, struct arena *arena)
{
    struct error unused;
    if (prefix_encode(encoding, &root, arena, &unused))
        g_array_append_vals(roots, (struct key_name[]){key_name_of(root)}, 1);
}

static struct key_index *new_index(const struct rule_settings *rules, int64_t most_bytes)
{
    AUTO_ARENA(arena);
    g_autoptr(GArray) roots = g_array_new(FALSE, FALSE, sizeof(struct key_name));
    for (size_t i = 0; i < rules->allowed_prefixes.count; i++)
        add_root(roots, text_from(rules->allowed_prefixes.items[i]), rules->key_encoding, &arena);
    for (size_t i = 0; i < rules->rules.count; i++) {
        const struct rule *rule = rules_at(rules, i);
        for (size_t target = 0; target < rule->target_count; target++) {
            if (rule->targets[target].kind == TARGET_PREFIX)
                add_root(roots, rule->targets[target].key.parts[0].text, rule->key_encoding, &arena);
        }
    }
    if (roots->len == 0 || most_bytes == 0)
        return NULL;
    return key_index_new(&g_array_index(roots, struct key_name, 0), roots->len, (size_t)most_bytes);
}

void prefix_deleter_configure(struct prefix_deleter *deleter, const struct configuration *configuration)
{
    static const struct index_feed_events events = {on_sync_began, on_sync_ended};
    deleter->first = deleter->first ? deleter->first : configuration;
    struct key_index *index = new_index(rule_settings_of(configuration),
                                        invalidate_settings_of(deleter->first)->prefix_index_bytes);
    if (index && deleter->index && key_index_has_same_roots(index, deleter->index)) {
        key_index_free(index);
        return;
    }
    index_feed_free(deleter->feed);
    key_index_free(deleter->index);
    deleter->index = index;
    deleter->feed = index ? index_feed_new(deleter->base, deleter->first->redis, &deleter->options, index,
                                           &events, deleter)
                          : NULL;
    on_sync_ended(deleter, false);
}

bool prefix_deleter_submit(struct prefix_deleter *deleter, struct delete_op *op)
{
    if (op->kind != OP_PREFIX || !serves(deleter, op))
        return false;
    deleter->pending++;
    await_sync(deleter, op);
    return true;
}

void prefix_deleter_count_swept(const struct delete_op *op)
{
    if (op->kind == OP_PREFIX)
        series_add(metric_series(&served_metric, "sweep"), 1);
}

void prefix_deleter_keep_key(struct prefix_deleter *deleter, struct text key)
{
    if (deleter->index)
        key_index_add_scanned(deleter->index, key);
}

void prefix_deleter_lose_node(struct prefix_deleter *deleter)
{
    if (deleter->feed)
        index_feed_lose_node(deleter->feed);
}

size_t prefix_deleter_pending(const struct prefix_deleter *deleter)
{
    return deleter->pending;
}

void prefix_deleter_describe(const struct prefix_deleter *deleter, cJSON *status)
{
    if (!deleter->index)
        return;
    const struct index_summary summary = key_index_summary(deleter->index);
    size_t complete = 0;
    for (size_t i = 0; i < summary.root_count; i++)
        complete += summary.roots[i].state == ROOT_COMPLETE;
    const char *trouble = index_feed_trouble(deleter->feed);
    cJSON *index = cJSON_AddObjectToObject(status, "prefix_index");
    cJSON_AddStringToObject(index, "state",
                            complete == summary.root_count && !trouble                       ? "ready"
                            : !trouble || key_index_find_root(deleter->index, ROOT_SCANNING) ? "building"
                                                                                             : "sweeping");
    if (trouble)
        json_add_string(index, "reason", trouble);
    cJSON_AddNumberToObject(index, "keys", (double)summary.keys);
    cJSON_AddNumberToObject(index, "memory_bytes", (double)summary.bytes);
}
