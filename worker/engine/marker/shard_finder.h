#pragma once

#include "worker/engine/redis/node.h"

/* A node outside a Cluster may be a proxy for several servers, each of which can go back in time by itself.
 * This finds a key on each, by asking a series of keys which server they are on. Every instance finds the
 * same keys. If scripts may not call INFO, it finds nothing. */
struct shard_finder;

/* Number 0 is the key `prefix`, and any other is `prefix:number`. The caller frees the result. */
char *shard_key(const char *prefix, unsigned number);
/* See server_check.lua. */
const char *shard_check_script(void);

/* `found` gets the lowest number for each server, again at each search. `prefix` must outlive the finder. */
struct shard_finder *shard_finder_new(struct node *node, const char *prefix,
                                      void (*found)(void *context, struct node *node, unsigned number,
                                                    const char *server_id),
                                      void *context);
/* Once its node is closed. */
void shard_finder_free(struct shard_finder *finder);

/* Starts a search if one is due: on each new connection, and now and then behind a proxy that shards. */
void shard_finder_tick(struct shard_finder *finder);
