#pragma once

#include "common/redis/reply.h"
#include "common/redis/slot.h"

enum { REDIS_NO_OWNER = -1 };

/* Which primary serves which slot. Outside a Cluster, one primary serves them all. */
struct redis_map {
    bool is_cluster;
    struct address *primaries;
    size_t primary_count;
    struct address *members; /* primaries and replicas: any of them can be asked for the map */
    size_t member_count;
    int16_t owners[REDIS_SLOTS]; /* an index in `primaries`, or REDIS_NO_OWNER */
    struct arena arena;
};

struct redis_map *redis_map_of_one(struct address primary);
/* From a CLUSTER SLOTS reply given by `asked_host`. NULL if the reply is malformed or names no primary. */
struct redis_map *redis_map_of_cluster(const redisReply *slots, const char *asked_host, struct error *error);
/* NULL is allowed. */
void redis_map_free(struct redis_map *map);

bool redis_map_equal(const struct redis_map *left, const struct redis_map *right);
void redis_map_slots_of(const struct redis_map *map, size_t primary, struct slot_set *slots);

/* What a node says of itself in CLUSTER NODES. */
struct own_slots {
    struct slot_set owned, migrating, importing;
};

struct own_slots redis_own_slots_read(const redisReply *nodes);
