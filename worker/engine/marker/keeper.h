#pragma once

#include "worker/engine/marker/marker.h"

/* Keeps a marker (marker.h) on every primary, for every partition of one source that is read. */

struct marker_keeper *marker_keeper_new(struct event_base *base, const struct configuration *configuration,
                                        struct router *router, const struct change_source *source,
                                        enum source_kind kind);
/* After the router. */
void marker_keeper_free(struct marker_keeper *markers);

/* Before the first partition is tracked. Later calls change nothing. */
void marker_keeper_name(struct marker_keeper *markers, const char *group, const char *kafka_cluster_id);
void marker_keeper_track(struct marker_keeper *markers, struct offset_tracker *tracker);
void marker_keeper_forget(struct marker_keeper *markers, struct offset_tracker *tracker);
/* For a sweep that no partition asked for. It counts as one of each partition whose changes a rule has acted
 * on, so that a copy of Redis from before it is swept again. NULL is allowed. */
void marker_keeper_note_sweep(struct marker_keeper *markers);

/* For the router's events of the same names. */
void marker_keeper_node_changed(struct marker_keeper *markers, struct node *node);
void marker_keeper_node_lost(struct node *node, bool is_removed);

void marker_keeper_visit(struct marker_keeper *markers, marker_visitor *visit, void *context);

bool marker_keeper_are_settled(const struct marker_keeper *markers);
