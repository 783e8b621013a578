/* A model of Redis, alone or as a Cluster, which holds one key for each row and the worker's own hashes. Only
 * the rows' slots are assigned, so that each can be moved by itself. */
#pragma once

#include "common/redis/link.h"
#include "common/redis/map.h"
#include "tests/simulation/schedules.h"

enum { ROWS = 24, NODES = 3, NOT_CACHED = 0, MOST_FIELDS = 12 };

struct hash {
    struct hash_field {
        const char *name, *value;
    } fields[MOST_FIELDS];
    size_t count;
};

/* A missing field is "", both ways. */
const char *hash_get(const struct hash *hash, const char *name);
void hash_set(struct hash *hash, const char *name, const char *value);

/* Every row starts cached, at version 1. */
void nodes_begin(bool is_cluster);

/* As an application does it. */
int cached_version(int row);
void cache_row(int row, int version);

/* The faults, each on a node or slot of its own choice. */
void nodes_take_snapshot(void);
void nodes_roll_back(void);
void nodes_evict_marker(void);
void nodes_migrate_slot(void);
/* The slot with a node's marker leaves, the node goes back and the slot returns, before any worker looks. */
void nodes_lend_slot_around_rollback(void);

/* The binlog's checkpoints, which stay on the first node. */
struct hash *nodes_checkpoints(void);

/* For the client. A node is named by its port. */
struct redis_map *nodes_map(void);
/* Changes when the node restarts. 0 while it is down. */
int node_run_id(int port);
redisReply *node_execute(int port, struct redis_command command, bool is_asking, struct arena *arena);

/* Ends one of the clients' connections, with whatever is on its way in either direction. */
void links_break_one(void);
void links_notice_restarts(void);
