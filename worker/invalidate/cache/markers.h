#pragma once

#include "worker/invalidate/cache/marker.h"

/* Keeps a marker (marker.h) on every primary, for every partition that is read. */

struct markers *markers_new(struct event_base *base, const struct configuration *configuration,
                            struct cache *cache, struct redo *redo);
/* After the cache. */
void markers_free(struct markers *markers);

/* Before the first partition is tracked. Later calls change nothing. */
void markers_name(struct markers *markers, const char *kafka_cluster_id);
void markers_track(struct markers *markers, struct ledger *ledger);
void markers_forget(struct markers *markers, struct ledger *ledger);

/* For the cache's events of the same names. */
void markers_node_changed(struct markers *markers, struct node *node);
void markers_node_lost(struct node *node);
void markers_node_removed(struct node *node);

void markers_visit(struct markers *markers, marker_visitor *visit, void *context);

bool markers_are_settled(const struct markers *markers);
