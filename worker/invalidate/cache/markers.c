#include "worker/invalidate/cache/markers.h"

#include "common/timer.h"
#include "worker/invalidate/cache/mark.h"
#include "worker/invalidate/cache/shard_finder.h"

enum { TICK_MS = 100 };

struct markers {
    struct marker_world world;
    const char *group;
    GPtrArray *ledgers;
    struct timer *tick;
};

static struct node *node_at(const struct markers *markers, unsigned index)
{
    return cache_nodes(markers->world.cache)->pdata[index];
}

/* A node that only receives a migration has none. */
#define FOR_EACH_MARKER(marker, all) \
    struct marker *(marker); \
    for (unsigned i = 0; i < cache_nodes((all)->world.cache)->len; i++) \
        for (GList *link = node_at(all, i)->markers; link && ((marker) = link->data); link = link->next)

static struct marker *find_or_add_marker(struct markers *markers, struct node *node, unsigned number)
{
    for (GList *link = node->markers; link; link = link->next) {
        if (marker_number(link->data) == number)
            return link->data;
    }
    struct marker *marker = marker_new(&markers->world, node, number);
    node->markers = g_list_append(node->markers, marker);
    for (unsigned i = 0; i < markers->ledgers->len; i++)
        marker_track(marker, markers->ledgers->pdata[i]);
    return marker;
}

static void on_shard_found(void *markers, struct node *node, unsigned number, const char *server_id)
{
    marker_bind(find_or_add_marker(markers, node, number), server_id);
}

static void find_shards(struct markers *markers)
{
    if (!markers->world.key_prefix || cache_is_cluster(markers->world.cache) ||
        cache_nodes(markers->world.cache)->len == 0)
        return;
    struct node *node = node_at(markers, 0);
    if (!node->shard_finder)
        node->shard_finder = shard_finder_new(node, markers->world.key_prefix, on_shard_found, markers);
    shard_finder_tick(node->shard_finder);
}

static void tick(void *context)
{
    struct markers *markers = context;
    find_shards(markers);
    FOR_EACH_MARKER (marker, markers)
        marker_tick(marker);
    timer_fire_within(markers->tick, TICK_MS);
}

void markers_name(struct markers *markers, const char *kafka_cluster_id)
{
    if (!markers->world.key_prefix)
        markers->world.key_prefix = mark_key_prefix(markers->group, kafka_cluster_id);
}

void markers_track(struct markers *markers, struct ledger *ledger)
{
    g_ptr_array_add(markers->ledgers, ledger);
    FOR_EACH_MARKER (marker, markers)
        marker_track(marker, ledger);
    timer_fire_within(markers->tick, 0);
}

void markers_forget(struct markers *markers, struct ledger *ledger)
{
    g_ptr_array_remove_fast(markers->ledgers, ledger);
    FOR_EACH_MARKER (marker, markers)
        marker_forget(marker, ledger);
}

void markers_node_changed(struct markers *markers, struct node *node)
{
    if (node->home_slot >= 0)
        find_or_add_marker(markers, node, 0);
    timer_fire_within(markers->tick, 0);
}

void markers_node_lost(struct node *node)
{
    for (GList *link = node->markers; link; link = link->next)
        marker_doubt(link->data);
}

void markers_node_removed(struct node *node)
{
    g_clear_list(&node->markers, (GDestroyNotify)marker_retire);
    shard_finder_retire(g_steal_pointer(&node->shard_finder));
}

void markers_visit(struct markers *markers, marker_visitor *visit, void *context)
{
    FOR_EACH_MARKER (marker, markers)
        marker_visit(marker, visit, context);
}

bool markers_are_settled(const struct markers *markers)
{
    bool are_settled = true;
    FOR_EACH_MARKER (marker, markers)
        are_settled &= marker_is_settled(marker);
    return are_settled;
}

struct markers *markers_new(struct event_base *base, const struct configuration *configuration,
                            struct cache *cache, struct redo *redo)
{
    struct markers *markers = g_new(struct markers, 1);
    *markers =
        (struct markers){.world = {cache, redo, invalidate_settings_of(configuration)->redo_window_ms, NULL},
                         .group = configuration->kafka->group,
                         .ledgers = g_ptr_array_new(),
                         .tick = timer_new(base, tick, markers)};
    return markers;
}

void markers_free(struct markers *markers)
{
    timer_free(markers->tick);
    g_ptr_array_free(markers->ledgers, TRUE);
    g_free(markers->world.key_prefix);
    g_free(markers);
}
