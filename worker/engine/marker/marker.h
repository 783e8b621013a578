#pragma once

#include "worker/engine/redis/router.h"
#include "worker/sources/source.h"

/* One primary's marker. It asks Redis and the source for what protocol.h decides. */

/* What the markers of all nodes share. */
struct marker_context {
    struct router *router;
    const struct change_source *source;
    int64_t redo_window_ms;
    char *key_prefix; /* NULL until Kafka's cluster id is known */
};

/* `number` is 0, except for the further servers behind a proxy: see shard_finder.h. */
struct marker *marker_new(const struct marker_context *world, struct node *node, unsigned number);
unsigned marker_number(const struct marker *marker);
/* From now on, marks advance only on this server: a proxy can swap it without breaking the connection. */
void marker_bind(struct marker *marker, const char *server_id);
/* Frees it, once its node is closed. Its redos go on, since its keys may have moved to another node. */
void marker_retire(struct marker *marker);

void marker_track(struct marker *marker, struct offset_tracker *tracker);
void marker_forget(struct marker *marker, const struct offset_tracker *tracker);

typedef void marker_visitor(void *context, struct redis_link *link, const char *key);
/* Does nothing while the node is down. */
void marker_visit(struct marker *marker, marker_visitor *visit, void *context);

/* The node may have gone back in time. */
void marker_doubt(struct marker *marker);
/* Reads the marks that are in doubt and advances the rest, unless a request is under way. */
void marker_tick(struct marker *marker);
/* False while a tick could still record something. */
bool marker_is_settled(const struct marker *marker);
