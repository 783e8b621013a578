#pragma once

#include "common/backoff.h"
#include "common/redis/link.h"
#include "common/redis/slot.h"
#include "worker/engine/pending/delete_op.h"

/* One Redis primary and the ops that wait for it. While it is down, it gets a single probe after each
 * back-off. */

enum node_state { NODE_DOWN, NODE_PROBING, NODE_UP };

struct node_events {
    void (*came_up)(void *context, struct node *node);
    /* After each connection that ends and each failed probe. */
    void (*went_down)(void *context, struct node *node, bool was_up);
    /* For each op sent; the reply is NULL if the connection closed first. */
    void (*answered)(void *context, struct node *node, struct delete_op *op, redisReply *reply);
};

struct node {
    const struct node_events *events;
    void *context;
    struct redis_link *link;
    const char *part; /* under which its health is reported */
    const char *name;
    enum node_state state;
    struct backoff backoff;
    struct timer *retry;
    int64_t up_since_ms;

    struct slot_set slots;
    int home_slot; /* the highest that it serves, where the worker's own keys go; -1 if it serves none */
    char home_tag[REDIS_TAG_SIZE];

    struct op_queue first_deletes; /* these alone are paced */
    struct op_queue other_ops;
    struct op_queue asking_ops;
    size_t targets_in_flight;
    size_t bytes_in_flight;
    /* These two are marker/keeper.c's. A source has one marker, or one for each server behind a proxy. */
    GList *markers[SOURCE_KINDS];
    struct shard_finder *shard_finders[SOURCE_KINDS];

    int64_t names_leases_until_ms; /* these three are revocation.c's */
    unsigned unlooked_ops;
    bool refuses_hdel;
};

struct node *node_new(struct event_base *base, const char *part, const struct redis_settings *settings,
                      struct address address, const struct node_events *events, void *context);
/* Fails every command on its link. Each op that it holds ends up in `orphans`. Then g_free it. */
void node_close(struct node *node, struct op_queue *orphans);

void node_set_slots(struct node *node, const struct slot_set *slots);
void node_enqueue(struct node *node, struct delete_op *op);
bool node_has_room(const struct node *node);
void node_send(struct node *node, struct delete_op *op, struct redis_command command);
