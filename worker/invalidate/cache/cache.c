#include "worker/invalidate/cache/cache.h"

#include "common/clock.h"
#include "common/health.h"
#include "common/metrics.h"
#include "common/pacer.h"
#include "common/redis/locator.h"
#include "common/timer.h"
#include "worker/invalidate/cache/revocation.h"
#include "worker/invalidate/cache/spelling.h"

METRIC(retries_metric, METRIC_COUNTER, "invalidate_retries_total",
       "Redis commands sent again, after a redirection, an error or a lost connection.");

enum {
    PLENTY_OF_TARGETS = 8192,
    REROUTE_MS = 50,
    HELD_POLL_MS = 10,
    MIGRATION_MEMORY_MS = 10 * 60 * 1000,
    TARGET_MEMORY_MS = 3 * BACKOFF_LONGEST_MS, /* an order that needs a dead target asks again sooner */
};

struct cache {
    struct event_base *base;
    const char *part;
    const struct redis_settings *redis;
    int64_t broadcast_length;
    const struct cache_events *events;
    void *context;
    struct redis_locator *locator;
    char *unreachable_address; /* as last reported for the locator */
    const struct redis_map *map;
    GPtrArray *nodes; /* the map's primaries in its order, then the targets of migrations */
    struct order_queue unrouted;
    struct timer *reroute;
    struct timer *next_flush;
    struct pacer pacer;
    size_t turn;
    struct slot_set migrating_slots;
    int64_t last_migration_ms;
    struct series *retries;
    struct arena scratch;
};

struct node *cache_owner_of(const struct cache *cache, int slot)
{
    int owner = cache->map ? cache->map->owners[slot] : REDIS_NO_OWNER;
    return owner == REDIS_NO_OWNER ? NULL : cache->nodes->pdata[owner];
}

static void route_later(struct cache *cache, struct order *order)
{
    order_queue_push(&cache->unrouted, order);
    timer_fire_within(cache->reroute, REROUTE_MS);
}

void cache_submit(struct cache *cache, struct order *order)
{
    order->is_asking = false;
    if (order->slot < 0 && cache_is_cluster(cache))
        order->slot = redis_slot_of(spelling_routing_key(order));
    struct node *node = cache_owner_of(cache, MAX(order->slot, 0));
    if (node)
        node_enqueue(node, order);
    else
        route_later(cache, order);
}

static void submit_all(struct cache *cache, struct order_queue orders)
{
    for (struct order *order; (order = order_queue_pop(&orders));)
        cache_submit(cache, order);
    timer_fire_within(cache->next_flush, 0);
}

static void reroute(void *context)
{
    struct cache *cache = context;
    struct order_queue orders = {0};
    order_queue_move(&orders, &cache->unrouted);
    submit_all(cache, orders);
}

static struct order *next_order(struct cache *cache, struct node *node, int64_t now_ms)
{
    if (!node_has_room(node))
        return NULL;
    struct order *order =
        order_queue_pop(node->asking_orders.head ? &node->asking_orders : &node->other_orders);
    if (order || !node->first_deletes.head)
        return order;
    int64_t wait_ms = pacer_wait_ms(&cache->pacer, now_ms);
    if (wait_ms > 0) {
        timer_fire_within(cache->next_flush, wait_ms);
        return NULL;
    }
    order = order_queue_pop(&node->first_deletes);
    pacer_spend(&cache->pacer, (int64_t)order->count, now_ms);
    return order;
}

/* The nodes take turns, so that they share a limited rate. */
void cache_flush(struct cache *cache)
{
    int64_t now_ms = clock_monotonic_ms();
    bool may_send = cache->events->may_send(cache->context);
    if (!may_send)
        timer_fire_within(cache->next_flush, HELD_POLL_MS);
    for (size_t idle = 0; may_send && idle < cache->nodes->len;) {
        struct node *node = cache->nodes->pdata[cache->turn++ % cache->nodes->len];
        struct order *order = next_order(cache, node, now_ms);
        idle = order ? 0 : idle + 1;
        if (order && order->kind == ORDER_DELETE)
            revocation_send_delete(node, order, cache_is_cluster(cache), &cache->scratch);
        else if (order)
            node_send(node, order, spelling_command(order, cache->broadcast_length, &cache->scratch));
    }
    arena_reset(&cache->scratch);
    cache->events->appetite_changed(cache->context);
}

static void on_flush_timer(void *cache)
{
    cache_flush(cache);
}

static void on_node_up(void *context, struct node *node)
{
    struct cache *cache = context;
    cache->events->node_changed(cache->context, node);
    cache_flush(cache);
}

static void on_node_down(void *context, struct node *node, bool was_up)
{
    struct cache *cache = context;
    for (struct order *order; (order = order_queue_pop(&node->asking_orders));)
        route_later(cache, order);
    if (was_up)
        cache->events->node_lost(cache->context, node);
    /* The primary may now be elsewhere. */
    if (cache_is_cluster(cache) || cache->redis->sentinel ||
        g_str_has_prefix(redis_link_failure(node->link), "MOVED"))
        cache_doubt_map(cache);
    cache->events->appetite_changed(cache->context);
}

static void on_answer(void *context, struct node *node, struct order *order, redisReply *reply);

/* Takes the node out of `known` if it is there. */
static struct node *take_or_make_node(struct cache *cache, GPtrArray *known, struct address address)
{
    static const struct node_events events = {on_node_up, on_node_down, on_answer};
    for (unsigned i = 0; known && i < known->len; i++) {
        if (strcmp(((struct node *)known->pdata[i])->name, address.name) == 0)
            return g_ptr_array_steal_index_fast(known, i);
    }
    return node_new(cache->base, cache->part, cache->redis, address, &events, cache);
}

static struct node *find_or_add_node(struct cache *cache, struct address address)
{
    for (unsigned i = 0; i < cache->nodes->len; i++) {
        if (strcmp(((struct node *)cache->nodes->pdata[i])->name, address.name) == 0)
            return cache->nodes->pdata[i];
    }
    struct node *node = take_or_make_node(cache, NULL, address);
    g_ptr_array_add(cache->nodes, node);
    return node;
}

static void follow_ask(struct cache *cache, struct node *node, struct order *order, const redisReply *reply)
{
    struct address address;
    if (!redis_reply_target(reply, redis_link_address(node->link).host, &address, &cache->scratch)) {
        route_later(cache, order);
        return;
    }
    slot_set_add(&cache->migrating_slots, redis_slot_of(spelling_routing_key(order)));
    cache->last_migration_ms = clock_monotonic_ms();
    order->is_asking = true;
    node_enqueue(find_or_add_node(cache, address), order);
    timer_fire_within(cache->next_flush, 0);
}

/* Only UNLINK is probed, so retrying a command that will never run would starve the deletes behind it. An
 * announcement has a safe fallback. For HDEL, an error of unknown meaning may be a proxy's word for an
 * outage. */
static bool is_final_refusal(const struct order *order, enum redis_verdict verdict, const char *reason)
{
    if (verdict == REDIS_KEY_REFUSED)
        return true;
    if (order->kind == ORDER_DELETE || (verdict != REDIS_FAILED && verdict != REDIS_FULL))
        return false;
    return order->kind == ORDER_ANNOUNCE || g_str_has_prefix(reason, "NOPERM ") ||
           strstr(reason, "unknown command") || strstr(reason, "unsupported command");
}

static void retry_or_refuse(struct cache *cache, struct node *node, struct order *order,
                            const redisReply *reply)
{
    enum redis_verdict verdict = redis_reply_verdict(reply);
    bool is_about_keys = verdict == REDIS_ASK || verdict == REDIS_SPLIT || verdict == REDIS_KEY_REFUSED;
    if (is_about_keys && order->kind == ORDER_DELETE && order->count > 1) {
        struct order_queue singles = {0};
        order_split(order, &singles);
        submit_all(cache, singles);
    } else if (verdict == REDIS_ASK) {
        follow_ask(cache, node, order, reply);
    } else if (verdict == REDIS_SPLIT || (verdict == REDIS_MOVED && cache_is_cluster(cache))) {
        order->slot = -1;
        route_later(cache, order);
        cache_doubt_map(cache);
    } else if (is_final_refusal(order, verdict, reply->str)) {
        cache->events->refused(cache->context, order, reply->str);
    } else {
        node_enqueue(node, order);
        redis_link_drop(node->link, reply->str);
    }
}

static void on_answer(void *context, struct node *node, struct order *order, redisReply *reply)
{
    struct cache *cache = context;
    if (reply && revocation_needs_step(order, reply, cache_is_cluster(cache))) {
        cache_submit(cache, order);
        timer_fire_within(cache->next_flush, 0);
        return;
    }
    if (reply && reply->type != REDIS_REPLY_ERROR) {
        if (node->first_deletes.head || node->other_orders.head || node->asking_orders.head)
            timer_fire_within(cache->next_flush, 0);
        cache->events->acknowledged(cache->context, order, reply->integer);
        return;
    }
    series_add(cache->retries, 1);
    if (!reply) {
        node_enqueue(node, order);
        return;
    }
    timer_fire_within(cache->next_flush, 0);
    retry_or_refuse(cache, node, order, reply);
}

static void remove_nodes(struct cache *cache, GPtrArray *nodes)
{
    for (unsigned i = 0; i < nodes->len; i++) {
        cache->events->node_removed(cache->context, nodes->pdata[i]);
        node_free(nodes->pdata[i], &cache->unrouted);
    }
    g_ptr_array_free(nodes, TRUE);
}

static void adopt_map(struct cache *cache, const struct redis_map *map)
{
    GPtrArray *old_nodes = cache->nodes;
    cache->map = map;
    cache->nodes = g_ptr_array_new();
    for (size_t i = 0; i < map->primary_count; i++) {
        struct node *node = take_or_make_node(cache, old_nodes, map->primaries[i]);
        struct slot_set slots;
        redis_map_slots_of(map, i, &slots);
        node_set_slots(node, &slots);
        order_queue_move(&cache->unrouted, &node->other_orders);
        order_queue_move(&cache->unrouted, &node->first_deletes);
        g_ptr_array_add(cache->nodes, node);
    }
    remove_nodes(cache, old_nodes);
    for (unsigned i = 0; i < cache->nodes->len; i++)
        cache->events->node_changed(cache->context, cache->nodes->pdata[i]);
    reroute(cache);
}

static void forget_unreachable(struct cache *cache)
{
    if (cache->unreachable_address)
        health_forget(cache->part, "redis", cache->unreachable_address);
    g_clear_pointer(&cache->unreachable_address, g_free);
}

/* An abandoned migration changes no slot, and sweeps would wait for its target for ever. */
static bool has_needless_dead_target(const struct cache *cache)
{
    bool is_any_dead = false;
    for (size_t i = cache->map->primary_count; i < cache->nodes->len; i++)
        is_any_dead |= ((const struct node *)cache->nodes->pdata[i])->state != NODE_UP;
    return is_any_dead && clock_monotonic_ms() - cache->last_migration_ms > TARGET_MEMORY_MS;
}

static void on_located(void *context, const struct redis_map *map, bool has_changed)
{
    struct cache *cache = context;
    forget_unreachable(cache);
    if (clock_monotonic_ms() - cache->last_migration_ms > MIGRATION_MEMORY_MS)
        cache->migrating_slots = (struct slot_set){0};
    if (has_changed || has_needless_dead_target(cache))
        adopt_map(cache, map);
}

/* Once the nodes are known, they report on themselves; only Sentinels don't. */
static void on_search_failed(void *context, const char *address, const char *reason)
{
    struct cache *cache = context;
    if (cache->map && !cache->redis->sentinel)
        return;
    if (!cache->unreachable_address)
        cache->unreachable_address = g_strdup(address);
    health_report_down(cache->part, "redis", cache->unreachable_address, reason);
}

struct cache *cache_new(struct event_base *base, const char *part, const struct redis_settings *redis,
                        const struct invalidate_settings *settings, const struct cache_events *events,
                        void *context)
{
    static const struct redis_locator_events locator_events = {on_located, on_search_failed};
    struct cache *cache = g_new(struct cache, 1);
    *cache = (struct cache){
        .base = base,
        .part = part,
        .redis = redis,
        .broadcast_length = settings->broadcast_length,
        .events = events,
        .context = context,
        .locator = redis_locator_new(base, redis, &locator_events, cache),
        .nodes = g_ptr_array_new(),
        .reroute = timer_new(base, reroute, cache),
        .next_flush = timer_new(base, on_flush_timer, cache),
        .pacer = {.per_second = settings->max_deletes_per_second},
        .retries = metric_series(&retries_metric),
    };
    return cache;
}

void cache_free(struct cache *cache)
{
    GPtrArray *nodes = cache->nodes;
    cache->nodes = g_ptr_array_new();
    cache->map = NULL;
    remove_nodes(cache, nodes);
    order_queue_finish(&cache->unrouted);
    forget_unreachable(cache);
    redis_locator_free(cache->locator);
    timer_free(cache->reroute);
    timer_free(cache->next_flush);
    g_ptr_array_free(cache->nodes, TRUE);
    arena_free(&cache->scratch);
    g_free(cache);
}

bool cache_wants_orders(const struct cache *cache)
{
    for (size_t i = 0; cache->map && i < cache->map->primary_count; i++) {
        const struct node *node = cache->nodes->pdata[i];
        if (node->state == NODE_UP && node->first_deletes.targets < PLENTY_OF_TARGETS)
            return true;
    }
    return false;
}

bool cache_is_cluster(const struct cache *cache)
{
    return cache->map && cache->map->is_cluster;
}

int cache_slot_of(const struct cache *cache, struct text key)
{
    return cache_is_cluster(cache) ? redis_slot_of(key) : 0;
}

const GPtrArray *cache_nodes(const struct cache *cache)
{
    return cache->nodes;
}

const struct slot_set *cache_migrating_slots(const struct cache *cache)
{
    return &cache->migrating_slots;
}

void cache_doubt_map(struct cache *cache)
{
    redis_locator_refresh(cache->locator);
}
