#pragma once

#include "worker/engine/redis/sweeper.h"

/* Carries out OP_PREFIX without a scan, from an index of the keys under the configured prefixes. */
struct prefix_deleter;

/* `sweep` takes back an op that the index turns out not to serve. */
struct prefix_deleter *prefix_deleter_new(struct event_base *base, const struct sweeper_options *options,
                                          void (*sweep)(void *context, struct delete_op *op), void *context);
/* After the router. Finishes the ops that it holds. */
void prefix_deleter_free(struct prefix_deleter *deleter);

/* Builds the index, or another one if the prefixes have changed. Until then, it takes no op. The first
 * configuration must outlive it. */
void prefix_deleter_configure(struct prefix_deleter *deleter, const struct configuration *configuration);

/* Returns false, and leaves the op, unless the index serves it. */
bool prefix_deleter_submit(struct prefix_deleter *deleter, struct delete_op *op);
/* Redis has refused to delete the key, so the next op must meet it again. */
void prefix_deleter_keep_key(struct prefix_deleter *deleter, struct text key);
void prefix_deleter_lose_node(struct prefix_deleter *deleter);

/* For its metric: a sweep has carried out this op. */
void prefix_deleter_count_swept(const struct delete_op *op);
size_t prefix_deleter_pending(const struct prefix_deleter *deleter);
void prefix_deleter_describe(const struct prefix_deleter *deleter, cJSON *status);
