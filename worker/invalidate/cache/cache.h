#pragma once

#include "worker/invalidate/cache/node.h"
#include "worker/invalidate/settings.h"

/* All of Redis, whatever its topology: takes orders, and tries until a primary acknowledges or refuses each.
 */

struct cache_events {
    /* These two hand the order back. */
    void (*acknowledged)(void *context, struct order *order, int64_t found);
    void (*refused)(void *context, struct order *order, const char *reason);
    /* cache_wants_orders may have a new answer. */
    void (*appetite_changed)(void *context);
    /* The node is new, serves other slots than before, or has just come up. */
    void (*node_changed)(void *context, struct node *node);
    /* A connection that carried deletes has ended: the node may have forgotten them. */
    void (*node_lost)(void *context, struct node *node);
    /* The node is about to be freed, with any commands that wait on its link. */
    void (*node_removed)(void *context, struct node *node);
    /* While it says no, orders wait, and it is asked again soon. */
    bool (*may_send)(void *context);
};

/* `part` is the name under which the health of the nodes is reported. */
struct cache *cache_new(struct event_base *base, const char *part, const struct redis_settings *redis,
                        const struct invalidate_settings *settings, const struct cache_events *events,
                        void *context);
/* Finishes the orders that it holds. */
void cache_free(struct cache *cache);

/* Orders go out at the next flush. */
void cache_submit(struct cache *cache, struct order *order);
void cache_flush(struct cache *cache);

/* True while some node is up and short of work. Otherwise, messages are better left in Kafka. */
bool cache_wants_orders(const struct cache *cache);
bool cache_is_cluster(const struct cache *cache);
/* The slot that an order for this key must name: 0 outside a Cluster. */
int cache_slot_of(const struct cache *cache, struct text key);
/* Of struct node; those whose home_slot is -1 only receive a migration. */
const GPtrArray *cache_nodes(const struct cache *cache);
/* NULL if the slot has none. */
struct node *cache_owner_of(const struct cache *cache, int slot);
/* The slots that were lately seen migrating: their deletes may have gone to either side. */
const struct slot_set *cache_migrating_slots(const struct cache *cache);
void cache_doubt_map(struct cache *cache);
