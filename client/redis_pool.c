#include "client/redis_pool.h"

#include <stdatomic.h>

#include "client/breaker.h"
#include "common/clock.h"
#include "common/hash_table.h"
#include "common/thread.h"

/* The breaker of a lone primary, and of the search for a Cluster's nodes. */
static const char whole_deployment[] = "";

struct pooled_client {
    struct redis_client *client; /* made at first use */
    const struct redis_settings *made_from;
    bool has_map; /* has ever had one */
    uint64_t doubts_seen;
    struct pooled_client *next_idle;
};

struct redis_pool {
    const struct client_settings *settings;
    struct pooled_client *members;
    _Atomic uint64_t doubts;
    atomic_bool has_failures; /* spares healthy calls the breakers' lock */
    atomic_bool has_lone_primary;

    GMutex lock;
    GCond has_idle;
    struct pooled_client *idle; /* a stack, so that few connections are opened and they stay warm */
    size_t waiting;
    const struct redis_settings *for_new_clients;
    struct arena arena;
    GHashTable *breakers; /* by address, for nodes whose latest call failed */
};

static struct pooled_client *borrow(struct redis_pool *pool)
{
    g_mutex_lock(&pool->lock);
    for (pool->waiting++; !pool->idle;)
        g_cond_wait(&pool->has_idle, &pool->lock);
    pool->waiting--;
    struct pooled_client *member = pool->idle;
    pool->idle = member->next_idle;
    const struct redis_settings *settings = pool->for_new_clients;
    g_mutex_unlock(&pool->lock);

    if (!member->has_map && member->made_from != settings) {
        redis_client_free(member->client);
        member->client = redis_client_new(settings);
        member->made_from = settings;
    }
    uint64_t doubts = pool->doubts;
    if (member->doubts_seen != doubts)
        redis_client_doubt_map(member->client);
    member->doubts_seen = doubts;
    return member;
}

static void give_back(struct redis_pool *pool, struct pooled_client *member)
{
    MUTEX_HOLD(&pool->lock);
    member->next_idle = pool->idle;
    pool->idle = member;
    if (pool->waiting > 0)
        g_cond_signal(&pool->has_idle);
}

/* A client that is first needed during an outage must find the Cluster even if the configured node is the one
 * that is down. So each client passes on the nodes of its first map. */
static const struct redis_map *find_map(struct redis_pool *pool, struct pooled_client *member,
                                        struct error *error)
{
    const struct redis_map *map = redis_client_map(member->client, error);
    if (map && pool->has_lone_primary == map->is_cluster)
        pool->has_lone_primary = !map->is_cluster;
    bool is_first = map && !member->has_map;
    member->has_map |= is_first;
    if (!is_first || !map->is_cluster)
        return map;
    const struct redis_settings *configured = pool->settings->redis;
    MUTEX_HOLD(&pool->lock);
    struct redis_settings *wider = ARENA_NEW(&pool->arena, struct redis_settings, 1);
    *wider = *configured;
    wider->seeds = ARENA_NEW(&pool->arena, struct address, configured->seed_count + map->member_count);
    memcpy(wider->seeds, configured->seeds, configured->seed_count * sizeof *wider->seeds);
    for (const struct address *node = map->members; node < map->members + map->member_count; node++)
        wider->seeds[wider->seed_count++] = address_make(node->host, node->port, &pool->arena);
    pool->for_new_clients = wider;
    return map;
}

enum enquiry { LOOKING, CALLING };

static bool is_usable(struct redis_pool *pool, const char *node, enum enquiry enquiry, struct error *error)
{
    if (!pool->has_failures)
        return true;
    g_mutex_lock(&pool->lock);
    struct breaker *breaker = g_hash_table_lookup(pool->breakers, node);
    int64_t now_ms = clock_monotonic_ms();
    bool usable = !breaker || (enquiry == CALLING ? breaker_admit(breaker, &pool->settings->breaker, now_ms)
                                                  : !breaker_is_open(breaker, now_ms));
    g_mutex_unlock(&pool->lock);
    return usable || error_set(error, "calls to Redis are paused, because it keeps failing");
}

static void record(struct redis_pool *pool, const char *node, bool worked)
{
    if (worked && !pool->has_failures)
        return;
    MUTEX_HOLD(&pool->lock);
    if (worked) {
        g_hash_table_remove(pool->breakers, node);
    } else {
        if (!g_hash_table_contains(pool->breakers, node))
            g_hash_table_insert(pool->breakers, g_strdup(node), g_new0(struct breaker, 1));
        breaker_record(g_hash_table_lookup(pool->breakers, node), &pool->settings->breaker, false,
                       clock_monotonic_ms());
    }
    pool->has_failures = g_hash_table_size(pool->breakers) > 0;
}

/* An error about one key, or a full memory, is no reason to give up the node's other keys. */
static bool shows_health(const struct redis_call *call)
{
    return call->reply && redis_reply_verdict(call->reply) != REDIS_UNAVAILABLE;
}

static void call_lone_primary(struct redis_pool *pool, struct redis_client *client, struct redis_call *calls,
                              size_t count, struct error *error)
{
    bool answered = redis_client_pipeline(client, calls, count, error);
    record(pool, whole_deployment, answered && shows_health(&calls[count - 1]));
}

/* Leaves out the calls to nodes whose breakers are open. */
static void call_cluster(struct redis_pool *pool, struct redis_client *client, const struct redis_map *map,
                         struct redis_call *calls, size_t count, struct error *error)
{
    struct node {
        const char *name; /* copied, because the calls can replace the map; NULL if it has no call */
        bool is_usable, has_failed;
    };
    AUTO_ARENA(arena);
    size_t node_count = map->primary_count, sent_count = 0;
    struct node *nodes = ARENA_NEW(&arena, struct node, node_count);
    struct node **owners = ARENA_NEW(&arena, struct node *, count);
    struct redis_call *sent = ARENA_NEW(&arena, struct redis_call, count);
    for (size_t i = 0; i < count; i++) {
        int owner = MAX(map->owners[redis_slot_of(calls[i].key)], 0);
        struct node *node = owners[i] = &nodes[owner];
        if (!node->name) {
            node->name = arena_copy(&arena, text_from(map->primaries[owner].name)).data;
            node->is_usable = is_usable(pool, node->name, CALLING, error);
        }
        if (node->is_usable)
            sent[sent_count++] = calls[i];
    }
    if (sent_count == 0)
        return;
    G_GNUC_UNUSED bool answered = redis_client_pipeline(client, sent, sent_count, error);
    for (size_t i = 0; i < count; i++) {
        calls[i].reply = owners[i]->is_usable ? sent++->reply : NULL;
        owners[i]->has_failed |= !shows_health(&calls[i]);
    }
    for (size_t i = 0; i < node_count; i++) {
        if (nodes[i].is_usable)
            record(pool, nodes[i].name, !nodes[i].has_failed);
    }
}

static void call_through_breakers(struct redis_pool *pool, struct pooled_client *member,
                                  struct redis_call *calls, size_t count, struct error *error)
{
    if (!is_usable(pool, whole_deployment, CALLING, error))
        return;
    const struct redis_map *map = find_map(pool, member, error);
    if (map && !map->is_cluster) {
        call_lone_primary(pool, member->client, calls, count, error);
        return;
    }
    record(pool, whole_deployment, map != NULL);
    if (map)
        call_cluster(pool, member->client, map, calls, count, error);
}

void redis_pool_try(struct redis_pool *pool, struct redis_batch *calls, struct error *error)
{
    size_t count = redis_batch_size(calls);
    /* Asked before borrowing too, because every client may be stuck on the failing server. */
    if (count == 0 || !is_usable(pool, whole_deployment, LOOKING, error))
        return;
    struct pooled_client *member = borrow(pool);
    call_through_breakers(pool, member, (struct redis_call *)calls->calls->data, count, error);
    give_back(pool, member);
    for (size_t i = 0; i < count; i++) {
        const redisReply *reply = redis_batch_reply(calls, i);
        if (reply && reply->type == REDIS_REPLY_ERROR)
            redis_reply_fail(reply, error);
    }
}

bool redis_pool_has_lone_primary(const struct redis_pool *pool)
{
    return pool->has_lone_primary;
}

bool redis_pool_apply(struct redis_pool *pool, struct redis_batch *calls, struct error *error)
{
    if (redis_batch_size(calls) == 0)
        return true;
    struct pooled_client *member = borrow(pool);
    bool worked = find_map(pool, member, error) && redis_batch_run(calls, member->client, error);
    give_back(pool, member);
    return worked;
}

bool redis_pool_is_cluster(struct redis_pool *pool, bool *is_cluster, struct error *error)
{
    struct pooled_client *member = borrow(pool);
    const struct redis_map *map = find_map(pool, member, error);
    *is_cluster = map && map->is_cluster;
    give_back(pool, member);
    return map;
}

void redis_pool_doubt(struct redis_pool *pool)
{
    pool->doubts++;
}

struct redis_pool *redis_pool_new(const struct client_settings *settings)
{
    struct redis_pool *pool = g_new0(struct redis_pool, 1);
    pool->settings = settings;
    pool->for_new_clients = settings->redis;
    pool->members = g_new0(struct pooled_client, (size_t)settings->connections);
    pool->breakers = string_table_new(g_free);
    g_mutex_init(&pool->lock);
    g_cond_init(&pool->has_idle);
    for (int64_t i = 0; i < settings->connections; i++)
        give_back(pool, &pool->members[i]);
    return pool;
}

void redis_pool_free(struct redis_pool *pool)
{
    for (int64_t i = 0; i < pool->settings->connections; i++)
        redis_client_free(pool->members[i].client);
    g_hash_table_destroy(pool->breakers);
    g_cond_clear(&pool->has_idle);
    g_mutex_clear(&pool->lock);
    arena_free(&pool->arena);
    g_free(pool->members);
    g_free(pool);
}
