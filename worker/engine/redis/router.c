#include "worker/engine/redis/router.h"

#include "common/clock.h"
#include "common/health.h"
#include "common/metrics.h"
#include "common/pacer.h"
#include "common/redis/lease.h"
#include "common/redis/locator.h"
#include "common/timer.h"
#include "worker/engine/redis/revocation.h"

METRIC(retries_metric, METRIC_COUNTER, "invalidate_retries_total",
       "Redis commands sent again, after a redirection, an error or a lost connection.");

enum {
    PLENTY_OF_TARGETS = 8192,
    REROUTE_MS = 50,
    HELD_POLL_MS = 10,
    MIGRATION_MEMORY_MS = 10 * 60 * 1000,
    TARGET_MEMORY_MS = 3 * BACKOFF_LONGEST_MS, /* an op that needs a dead target asks again sooner */
};

struct router {
    struct event_base *base;
    const char *part;
    const struct redis_settings *redis;
    int64_t broadcast_length;
    const struct router_events *events;
    void *context;
    struct redis_locator *locator;
    char *unreachable_address; /* as last reported for the locator */
    const struct redis_map *map;
    GPtrArray *nodes; /* the map's primaries in its order, then the targets of migrations */
    struct op_queue unrouted;
    struct timer *reroute;
    struct timer *next_flush;
    struct pacer pacer;
    size_t turn;
    struct slot_set migrating_slots;
    int64_t last_migration_ms;
    struct series *retries;
    struct arena scratch;
};

struct node *router_owner_of(const struct router *router, int slot)
{
    int owner = router->map ? router->map->owners[slot] : REDIS_NO_OWNER;
    return owner == REDIS_NO_OWNER ? NULL : router->nodes->pdata[owner];
}

static struct text routing_key(const struct delete_op *op)
{
    return op->kind == OP_ANNOUNCE ? TEXT(BROADCAST_STREAM) : op->target.key;
}

static void route_later(struct router *router, struct delete_op *op)
{
    op_queue_push(&router->unrouted, op);
    timer_fire_within(router->reroute, REROUTE_MS);
}

void router_submit(struct router *router, struct delete_op *op)
{
    op->is_asking = false;
    if (op->slot < 0 && router_is_cluster(router))
        op->slot = redis_slot_of(routing_key(op));
    struct node *node = router_owner_of(router, MAX(op->slot, 0));
    if (node)
        node_enqueue(node, op);
    else
        route_later(router, op);
}

static void submit_all(struct router *router, struct op_queue ops)
{
    for (struct delete_op *op; (op = op_queue_pop(&ops));)
        router_submit(router, op);
    timer_fire_within(router->next_flush, 0);
}

static void reroute(void *context)
{
    struct router *router = context;
    struct op_queue ops = {0};
    op_queue_move(&ops, &router->unrouted);
    submit_all(router, ops);
}

static struct delete_op *next_op(struct router *router, struct node *node, int64_t now_ms)
{
    if (!node_has_room(node))
        return NULL;
    struct delete_op *op = op_queue_pop(node->asking_ops.head ? &node->asking_ops : &node->other_ops);
    if (op || !node->first_deletes.head)
        return op;
    int64_t wait_ms = pacer_wait_ms(&router->pacer, now_ms);
    if (wait_ms > 0) {
        timer_fire_within(router->next_flush, wait_ms);
        return NULL;
    }
    op = op_queue_pop(&node->first_deletes);
    pacer_spend(&router->pacer, (int64_t)op->count, now_ms);
    return op;
}

/* The nonce tells an entry from one that got the same id after a failover. */
static struct redis_command spell_announcement(const struct delete_op *op, int64_t length,
                                               struct arena *arena)
{
    struct lease_token nonce = lease_token_new();
    const struct text start[] = {TEXT("XADD"),
                                 TEXT(BROADCAST_STREAM),
                                 TEXT("MAXLEN"),
                                 TEXT("~"),
                                 text_from(arena_format(arena, "%" G_GINT64_FORMAT, length)),
                                 TEXT("*"),
                                 TEXT("n"),
                                 arena_copy(arena, text_from(nonce.digits)),
                                 TEXT("clear"),
                                 TEXT("1")};
    struct text *words = arena_allocate(arena, sizeof start + 2 * op->count * sizeof *words);
    memcpy(words, start, sizeof start);
    size_t count = G_N_ELEMENTS(start) - (op->count > 0 ? 2 : 0);
    struct text keys[OP_MOST_TARGETS];
    delete_op_list_keys(op, keys);
    for (size_t i = 0; i < op->count; i++) {
        words[count++] = text_from(arena_format(arena, "%zu", i));
        words[count++] = keys[i];
    }
    return (struct redis_command){words, count};
}

/* The nodes take turns, so that they share a limited rate. */
void router_flush(struct router *router)
{
    int64_t now_ms = clock_monotonic_ms();
    bool may_send = router->events->may_send(router->context);
    if (!may_send)
        timer_fire_within(router->next_flush, HELD_POLL_MS);
    for (size_t idle = 0; may_send && idle < router->nodes->len;) {
        struct node *node = router->nodes->pdata[router->turn++ % router->nodes->len];
        struct delete_op *op = next_op(router, node, now_ms);
        idle = op ? 0 : idle + 1;
        if (op && op->kind == OP_DELETE)
            revocation_send_delete(node, op, router_is_cluster(router), &router->scratch);
        else if (op && op->kind == OP_ANNOUNCE)
            node_send(node, op, spell_announcement(op, router->broadcast_length, &router->scratch));
        else if (op)
            node_send(node, op, REDIS_COMMAND(TEXT("HDEL"), op->target.key, op->detail));
    }
    arena_reset(&router->scratch);
    router->events->capacity_changed(router->context);
}

static void on_flush_timer(void *router)
{
    router_flush(router);
}

static void on_node_up(void *context, struct node *node)
{
    struct router *router = context;
    router->events->node_changed(router->context, node);
    router_flush(router);
}

static void on_node_down(void *context, struct node *node, bool was_up)
{
    struct router *router = context;
    for (struct delete_op *op; (op = op_queue_pop(&node->asking_ops));)
        route_later(router, op);
    if (was_up)
        router->events->node_lost(router->context, node, false);
    /* The primary may now be elsewhere. */
    if (router_is_cluster(router) || router->redis->sentinel ||
        g_str_has_prefix(redis_link_failure(node->link)->message, "MOVED"))
        router_refresh_topology(router);
    router->events->capacity_changed(router->context);
}

static void on_answer(void *context, struct node *node, struct delete_op *op, redisReply *reply);

/* Takes the node out of `known` if it is there. */
static struct node *take_or_make_node(struct router *router, GPtrArray *known, struct address address)
{
    static const struct node_events events = {on_node_up, on_node_down, on_answer};
    for (unsigned i = 0; known && i < known->len; i++) {
        if (strcmp(((struct node *)known->pdata[i])->name, address.name) == 0)
            return g_ptr_array_steal_index_fast(known, i);
    }
    return node_new(router->base, router->part, router->redis, address, &events, router);
}

static struct node *find_or_add_node(struct router *router, struct address address)
{
    for (unsigned i = 0; i < router->nodes->len; i++) {
        if (strcmp(((struct node *)router->nodes->pdata[i])->name, address.name) == 0)
            return router->nodes->pdata[i];
    }
    struct node *node = take_or_make_node(router, NULL, address);
    g_ptr_array_add(router->nodes, node);
    return node;
}

static void follow_ask(struct router *router, struct node *node, struct delete_op *op,
                       const redisReply *reply)
{
    struct address address;
    if (!redis_reply_target(reply, redis_link_address(node->link).host, &address, &router->scratch)) {
        route_later(router, op);
        return;
    }
    slot_set_add(&router->migrating_slots, redis_slot_of(routing_key(op)));
    router->last_migration_ms = clock_monotonic_ms();
    op->is_asking = true;
    node_enqueue(find_or_add_node(router, address), op);
    timer_fire_within(router->next_flush, 0);
}

/* Only UNLINK is probed, so retrying a command that will never run would starve the deletes behind it. An
 * announcement has a safe fallback. For HDEL, an error of unknown meaning may be a proxy's word for an
 * outage. */
static bool is_final_refusal(const struct delete_op *op, enum redis_verdict verdict, const char *reason)
{
    if (verdict == REDIS_KEY_REFUSED)
        return true;
    if (op->kind == OP_DELETE || (verdict != REDIS_FAILED && verdict != REDIS_FULL))
        return false;
    return op->kind == OP_ANNOUNCE || g_str_has_prefix(reason, "NOPERM ") ||
           strstr(reason, "unknown command") || strstr(reason, "unsupported command");
}

static void retry_or_refuse(struct router *router, struct node *node, struct delete_op *op,
                            const redisReply *reply)
{
    enum redis_verdict verdict = redis_reply_verdict(reply);
    bool is_about_keys = verdict == REDIS_ASK || verdict == REDIS_SPLIT || verdict == REDIS_KEY_REFUSED;
    if (is_about_keys && op->kind == OP_DELETE && op->count > 1) {
        struct op_queue singles = {0};
        delete_op_split(op, &singles);
        submit_all(router, singles);
    } else if (verdict == REDIS_ASK) {
        follow_ask(router, node, op, reply);
    } else if (verdict == REDIS_SPLIT || (verdict == REDIS_MOVED && router_is_cluster(router))) {
        op->slot = -1;
        route_later(router, op);
        router_refresh_topology(router);
    } else if (is_final_refusal(op, verdict, reply->str)) {
        router->events->refused(router->context, op, reply->str);
    } else {
        node_enqueue(node, op);
        redis_link_drop(node->link, reply->str);
    }
}

static void on_answer(void *context, struct node *node, struct delete_op *op, redisReply *reply)
{
    struct router *router = context;
    if (reply && revocation_needs_step(op, reply, router_is_cluster(router))) {
        router_submit(router, op);
        timer_fire_within(router->next_flush, 0);
        return;
    }
    if (reply && reply->type != REDIS_REPLY_ERROR) {
        if (node->first_deletes.head || node->other_ops.head || node->asking_ops.head)
            timer_fire_within(router->next_flush, 0);
        router->events->acknowledged(router->context, op, reply->integer);
        return;
    }
    series_add(router->retries, 1);
    if (!reply) {
        node_enqueue(node, op);
        return;
    }
    timer_fire_within(router->next_flush, 0);
    retry_or_refuse(router, node, op, reply);
}

static void remove_nodes(struct router *router, GPtrArray *nodes)
{
    for (unsigned i = 0; i < nodes->len; i++) {
        g_autofree struct node *node = nodes->pdata[i];
        node_close(node, &router->unrouted);
        router->events->node_lost(router->context, node, true);
    }
    g_ptr_array_free(nodes, TRUE);
}

static void adopt_map(struct router *router, const struct redis_map *map)
{
    GPtrArray *old_nodes = router->nodes;
    router->map = map;
    router->nodes = g_ptr_array_new();
    for (size_t i = 0; i < map->primary_count; i++) {
        struct node *node = take_or_make_node(router, old_nodes, map->primaries[i]);
        struct slot_set slots;
        redis_map_slots_of(map, i, &slots);
        node_set_slots(node, &slots);
        op_queue_move(&router->unrouted, &node->other_ops);
        op_queue_move(&router->unrouted, &node->first_deletes);
        g_ptr_array_add(router->nodes, node);
    }
    remove_nodes(router, old_nodes);
    for (unsigned i = 0; i < router->nodes->len; i++)
        router->events->node_changed(router->context, router->nodes->pdata[i]);
    reroute(router);
}

static void forget_unreachable(struct router *router)
{
    if (router->unreachable_address)
        health_forget(router->part, "redis", router->unreachable_address);
    g_clear_pointer(&router->unreachable_address, g_free);
}

/* An abandoned migration changes no slot, and sweeps would wait for its target for ever. */
static bool has_needless_dead_target(const struct router *router)
{
    bool is_any_dead = false;
    for (size_t i = router->map->primary_count; i < router->nodes->len; i++)
        is_any_dead |= ((const struct node *)router->nodes->pdata[i])->state != NODE_UP;
    return is_any_dead && clock_monotonic_ms() - router->last_migration_ms > TARGET_MEMORY_MS;
}

static void on_located(void *context, const struct redis_map *map, bool has_changed)
{
    struct router *router = context;
    forget_unreachable(router);
    if (clock_monotonic_ms() - router->last_migration_ms > MIGRATION_MEMORY_MS)
        router->migrating_slots = (struct slot_set){0};
    if (has_changed || has_needless_dead_target(router))
        adopt_map(router, map);
}

/* Once the nodes are known, they report on themselves; only Sentinels don't. */
static void on_search_failed(void *context, const char *address, const struct error *failure)
{
    struct router *router = context;
    if (router->map && !router->redis->sentinel)
        return;
    if (!router->unreachable_address)
        router->unreachable_address = g_strdup(address);
    health_report_down(router->part, "redis", router->unreachable_address, failure->message);
}

struct router *router_new(struct event_base *base, const char *part, const struct redis_settings *redis,
                          const struct invalidate_settings *settings, const struct router_events *events,
                          void *context)
{
    static const struct redis_locator_events locator_events = {on_located, on_search_failed};
    struct router *router = g_new(struct router, 1);
    *router = (struct router){
        .base = base,
        .part = part,
        .redis = redis,
        .broadcast_length = settings->broadcast_length,
        .events = events,
        .context = context,
        .locator = redis_locator_new(base, redis, &locator_events, router),
        .nodes = g_ptr_array_new(),
        .reroute = timer_new(base, reroute, router),
        .next_flush = timer_new(base, on_flush_timer, router),
        .pacer = {.per_second = settings->max_deletes_per_second},
        .retries = metric_series(&retries_metric),
    };
    return router;
}

void router_free(struct router *router)
{
    GPtrArray *nodes = router->nodes;
    router->nodes = g_ptr_array_new();
    router->map = NULL;
    remove_nodes(router, nodes);
    op_queue_finish(&router->unrouted);
    forget_unreachable(router);
    redis_locator_free(router->locator);
    timer_free(router->reroute);
    timer_free(router->next_flush);
    g_ptr_array_free(router->nodes, TRUE);
    arena_free(&router->scratch);
    g_free(router);
}

bool router_wants_ops(const struct router *router)
{
    for (size_t i = 0; router->map && i < router->map->primary_count; i++) {
        const struct node *node = router->nodes->pdata[i];
        if (node->state == NODE_UP && node->first_deletes.targets < PLENTY_OF_TARGETS)
            return true;
    }
    return false;
}

bool router_is_cluster(const struct router *router)
{
    return router->map && router->map->is_cluster;
}

int router_slot_of(const struct router *router, struct text key)
{
    return router_is_cluster(router) ? redis_slot_of(key) : 0;
}

const GPtrArray *router_nodes(const struct router *router)
{
    return router->nodes;
}

const struct slot_set *router_migrating_slots(const struct router *router)
{
    return &router->migrating_slots;
}

void router_refresh_topology(struct router *router)
{
    redis_locator_refresh(router->locator);
}
