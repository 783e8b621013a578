#pragma once

#include <cJSON.h>

#include "worker/engine/redis/router.h"
#include "worker/engine/redis/row_check.h"
#include "worker/rules/protected_keys.h"

/* Carries out sweeps with SCAN, a step at a time between the ordinary deletes. Those with a paced range have
 * passes of their own, which delete at a limited rate. A prefix needs no pass while an index serves it. */

struct sweeper_options {
    struct router *router;
    struct budget *budget;
    const struct protected_keys *protected_keys;
    int64_t keys_per_second;
    int64_t paced_deletes_per_second; /* 0 for no limit */
    size_t most_targets_per_op;
    /* Hands back a sweep once one whole pass over every node, begun after it arrived, has been deleted. */
    void (*acknowledged)(void *context, struct delete_op *sweep, int64_t found);
    void *context;
    struct row_checker *rows; /* NULL without MySQL, when nothing is spared. The sweeper frees it */
};

struct sweeper *sweeper_new(struct event_base *base, const struct sweeper_options *options);
/* After the router. Finishes the sweeps that it holds. */
void sweeper_free(struct sweeper *sweeper);

/* Only the service calls this, at its start and after each reload: a command is over before an index pays. */
void sweeper_index_prefixes(struct sweeper *sweeper, const struct configuration *configuration);
/* Redis has refused to delete a key that it found. */
void sweeper_keep_key(struct sweeper *sweeper, struct text key);

void sweeper_submit(struct sweeper *sweeper, struct delete_op *sweep);
/* The node's connection has ended or the node is gone, so a cursor on it means nothing. */
void sweeper_lose_node(struct sweeper *sweeper, const struct node *node);
/* Why the sweeps can't finish; NULL unless a node's SCAN is to blame. */
const char *sweeper_trouble(const struct sweeper *sweeper);
/* Without the paced ones, which the next counts. */
size_t sweeper_pending(const struct sweeper *sweeper);
size_t sweeper_paced_pending(const struct sweeper *sweeper);
/* Adds its members to the part's status. NULL is allowed. */
void sweeper_describe(const struct sweeper *sweeper, cJSON *status);
/* How many SCAN replies it has had. */
uint64_t sweeper_steps(const struct sweeper *sweeper);
