#pragma once

#include "common/timer.h"
#include "worker/engine/redis/key_index.h"
#include "worker/engine/redis/node.h"

/* The two connections through which one node feeds the index: one for its notices, and one for questions. */
struct tracked_node;

/* What the nodes share with each other and with index_feed.c. */
struct tracking {
    struct key_index *index;
    const struct protected_keys *protected_keys;
    bool is_cluster;
    bool is_broken;          /* the nodes are about to be freed, and ignore what comes */
    size_t awaited;          /* replies, apart from a scan's */
    struct timer *next_step; /* fired after the last of those, and whenever a scan can go on */
    /* The index may have missed a key. */
    void (*broke)(void *context, bool is_refusal, const char *reason);
    void *context;

    bool has_met_leases;
    /* Of the sync under way. */
    struct arena arena;
    struct slot_set owned;       /* by some node */
    struct slot_set headed_for;  /* owned and staying, or being imported */
    struct slot_set read_tables; /* that are being read, by slot */
    bool has_missed_table;       /* a lease table was not on the node that announced it */
};

/* It subscribes to the notices for the index's roots. */
struct tracked_node *tracked_node_new(struct event_base *base, const struct redis_settings *settings,
                                      const struct node *node, struct tracking *tracking);
void tracked_node_free(struct tracked_node *node);
bool tracked_node_is_of(const struct tracked_node *tracked, const struct node *node);

/* Changes a key of its own, whose notice must have come by the end of the next flush. */
void tracked_node_probe(struct tracked_node *node);
/* Asks for what changes keys without a notice: SWAPDB or, in a Cluster, the slots. */
void tracked_node_survey(struct tracked_node *node);
/* Once it is answered, the notices that Redis had queued have come. */
void tracked_node_flush(struct tracked_node *node);
/* Adds the keys that have leases in the tables that have changed. They are about to exist. */
void tracked_node_read_leases(struct tracked_node *node);
/* Ends a key_index_begin_check. */
void tracked_node_check_key(struct tracked_node *node, struct text key);

void tracked_node_begin_scan(struct tracked_node *node, struct key_name prefix, int64_t keys_per_second);
/* True once it is over. */
bool tracked_node_advance_scan(struct tracked_node *node, bool gives_up);
