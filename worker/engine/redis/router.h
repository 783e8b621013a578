#pragma once

#include "worker/config/invalidate_settings.h"
#include "worker/engine/redis/node.h"

/* All of Redis, whatever its topology: takes ops, and tries until a primary acknowledges or refuses each.
 */

struct router_events {
    /* These two hand the op back. */
    void (*acknowledged)(void *context, struct delete_op *op, int64_t found);
    void (*refused)(void *context, struct delete_op *op, const char *reason);
    /* router_wants_ops may have a new answer. */
    void (*capacity_changed)(void *context);
    /* The node is new, serves other slots than before, or has just come up. */
    void (*node_changed)(void *context, struct node *node);
    /* A connection that carried deletes has ended: the node may have forgotten them. One that `is_removed` is
     * closed, so no reply is still to come, and is about to be freed. */
    void (*node_lost)(void *context, struct node *node, bool is_removed);
    /* While it says no, ops wait, and it is asked again soon. */
    bool (*may_send)(void *context);
};

/* `part` is the name under which the health of the nodes is reported. */
struct router *router_new(struct event_base *base, const char *part, const struct redis_settings *redis,
                          const struct invalidate_settings *settings, const struct router_events *events,
                          void *context);
/* Finishes the ops that it holds. */
void router_free(struct router *router);

/* Ops go out at the next flush. */
void router_submit(struct router *router, struct delete_op *op);
void router_flush(struct router *router);

/* True while some node is up and short of work. Otherwise, messages are better left in Kafka. */
bool router_wants_ops(const struct router *router);
bool router_is_cluster(const struct router *router);
/* The slot that an op for this key must name: 0 outside a Cluster. */
int router_slot_of(const struct router *router, struct text key);
/* Of struct node; those whose home_slot is -1 only receive a migration. */
const GPtrArray *router_nodes(const struct router *router);
/* NULL if the slot has none. */
struct node *router_owner_of(const struct router *router, int slot);
/* The slots that were lately seen migrating: their deletes may have gone to either side. */
const struct slot_set *router_migrating_slots(const struct router *router);
void router_refresh_topology(struct router *router);
