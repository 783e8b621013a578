#include "worker/invalidate/cache/markers.h"

#include "common/timer.h"

enum { TICK_MS = 100 };

struct markers {
    struct marker_world world;
    const char *group;
    GPtrArray *ledgers;
    struct timer *tick;
};

/* NULL for a node that only receives a migration. */
static struct marker *marker_at(const struct markers *markers, unsigned index)
{
    return ((struct node *)cache_nodes(markers->world.cache)->pdata[index])->marker;
}

#define FOR_EACH_MARKER(marker, markers) \
    struct marker *(marker); \
    for (unsigned i = 0; i < cache_nodes((markers)->world.cache)->len; i++) \
        if (((marker) = marker_at(markers, i)))

static void tick(void *context)
{
    struct markers *markers = context;
    FOR_EACH_MARKER (marker, markers)
        marker_tick(marker);
    timer_fire_within(markers->tick, TICK_MS);
}

void markers_name(struct markers *markers, const char *kafka_cluster_id)
{
    if (markers->world.key_prefix)
        return;
    markers->world.key_prefix =
        g_strdup_printf("cachewarden:marker:%s:%s", markers->group, kafka_cluster_id ? kafka_cluster_id : "");
    g_strdelimit(markers->world.key_prefix, "{}", '_'); /* or it would choose the slot */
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
    if (!node->marker && node->home_slot >= 0) {
        node->marker = marker_new(&markers->world, node);
        for (unsigned i = 0; i < markers->ledgers->len; i++)
            marker_track(node->marker, markers->ledgers->pdata[i]);
    }
    timer_fire_within(markers->tick, 0);
}

void markers_node_lost(struct node *node)
{
    if (node->marker)
        marker_doubt(node->marker);
}

void markers_node_removed(struct node *node)
{
    g_clear_pointer(&node->marker, marker_retire);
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
