#include "worker/engine/marker/keeper.h"

#include "common/timer.h"
#include "worker/engine/marker/shard_finder.h"
#include "worker/engine/marker/watermark.h"
#include "worker/rules/topics.h"

enum { TICK_MS = 100 };

struct marker_keeper {
    struct marker_context world;
    enum source_kind kind;
    GPtrArray *trackers;
    struct timer *tick;
};

static struct node *node_at(const struct marker_keeper *markers, unsigned index)
{
    return router_nodes(markers->world.router)->pdata[index];
}

/* A node that only receives a migration has none. */
#define FOR_EACH_MARKER(marker, all) \
    struct marker *(marker); \
    for (unsigned i = 0; i < router_nodes((all)->world.router)->len; i++) \
        for (GList *link = node_at(all, i)->markers[(all)->kind]; link && ((marker) = link->data); \
             link = link->next)

static struct marker *find_or_add_marker(struct marker_keeper *markers, struct node *node, unsigned number)
{
    for (GList *link = node->markers[markers->kind]; link; link = link->next) {
        if (marker_number(link->data) == number)
            return link->data;
    }
    struct marker *marker = marker_new(&markers->world, node, number);
    node->markers[markers->kind] = g_list_append(node->markers[markers->kind], marker);
    for (unsigned i = 0; i < markers->trackers->len; i++)
        marker_track(marker, markers->trackers->pdata[i]);
    return marker;
}

static void on_shard_found(void *markers, struct node *node, unsigned number, const char *server_id)
{
    marker_bind(find_or_add_marker(markers, node, number), server_id);
}

static void find_shards(struct marker_keeper *markers)
{
    if (!markers->world.key_prefix || router_is_cluster(markers->world.router) ||
        router_nodes(markers->world.router)->len == 0)
        return;
    struct node *node = node_at(markers, 0);
    struct shard_finder **finder = &node->shard_finders[markers->kind];
    if (!*finder)
        *finder = shard_finder_new(node, markers->world.key_prefix, on_shard_found, markers);
    shard_finder_tick(*finder);
}

static void tick(void *context)
{
    struct marker_keeper *markers = context;
    find_shards(markers);
    FOR_EACH_MARKER (marker, markers)
        marker_tick(marker);
    timer_fire_within(markers->tick, TICK_MS);
}

void marker_keeper_name(struct marker_keeper *markers, const char *group, const char *kafka_cluster_id)
{
    if (!markers->world.key_prefix)
        markers->world.key_prefix = watermark_key_prefix(group, kafka_cluster_id);
}

void marker_keeper_track(struct marker_keeper *markers, struct offset_tracker *tracker)
{
    g_ptr_array_add(markers->trackers, tracker);
    FOR_EACH_MARKER (marker, markers)
        marker_track(marker, tracker);
    timer_fire_within(markers->tick, 0);
}

void marker_keeper_forget(struct marker_keeper *markers, struct offset_tracker *tracker)
{
    g_ptr_array_remove_fast(markers->trackers, tracker);
    FOR_EACH_MARKER (marker, markers)
        marker_forget(marker, tracker);
}

void marker_keeper_note_sweep(struct marker_keeper *markers)
{
    for (unsigned i = 0; markers && i < markers->trackers->len; i++) {
        struct progress_log *log = &((struct offset_tracker *)markers->trackers->pdata[i])->log;
        log->has_swept |= log->contents & TOPIC_HOLDS_MORE;
    }
}

void marker_keeper_node_changed(struct marker_keeper *markers, struct node *node)
{
    if (node->home_slot >= 0)
        find_or_add_marker(markers, node, 0);
    timer_fire_within(markers->tick, 0);
}

void marker_keeper_node_lost(struct node *node, bool is_removed)
{
    for (int kind = 0; is_removed && kind < SOURCE_KINDS; kind++) {
        g_clear_list(&node->markers[kind], (GDestroyNotify)marker_retire);
        g_clear_pointer(&node->shard_finders[kind], shard_finder_free);
    }
    for (int kind = 0; kind < SOURCE_KINDS; kind++) {
        for (GList *link = node->markers[kind]; link; link = link->next)
            marker_doubt(link->data);
    }
}

void marker_keeper_visit(struct marker_keeper *markers, marker_visitor *visit, void *context)
{
    FOR_EACH_MARKER (marker, markers)
        marker_visit(marker, visit, context);
}

bool marker_keeper_are_settled(const struct marker_keeper *markers)
{
    bool are_settled = true;
    FOR_EACH_MARKER (marker, markers)
        are_settled &= marker_is_settled(marker);
    return are_settled;
}

struct marker_keeper *marker_keeper_new(struct event_base *base, const struct configuration *configuration,
                                        struct router *router, const struct change_source *source,
                                        enum source_kind kind)
{
    struct marker_keeper *markers = g_new(struct marker_keeper, 1);
    *markers = (struct marker_keeper){
        .world = {router, source, invalidate_settings_of(configuration)->redo_window_ms, NULL},
        .kind = kind,
        .trackers = g_ptr_array_new(),
        .tick = timer_new(base, tick, markers)};
    return markers;
}

void marker_keeper_free(struct marker_keeper *markers)
{
    timer_free(markers->tick);
    g_ptr_array_free(markers->trackers, TRUE);
    g_free(markers->world.key_prefix);
    g_free(markers);
}
