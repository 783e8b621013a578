#pragma once

#include <cJSON.h>

#include "common/redis/client.h"

/* What INFO says of one node. It needs no CONFIG, which managed services block. */

/* A hit rate over fewer reads says nothing. */
enum { FEWEST_READS = 100 };

/* A number that INFO lacks is NaN. */
struct vitals {
    double hits, misses, evicted_keys, keys;
    double used_memory, most_memory; /* 0 for no limit */
    double fragmentation_ratio, fragmentation_bytes;
    double clients, most_clients, rejected_connections;
    double last_fork_ms;
    char policy[32];
    bool is_replica, tells_persistence, has_aof, has_failed_save, has_broken_link;
};

MUST_CHECK bool vitals_read(struct redis_client *client, const struct redis_settings *settings,
                            struct address node, struct vitals *vitals, struct error *error);

/* Adds measurements and findings to a diagnosis. */
void vitals_judge(const struct vitals *vitals, cJSON *diagnosis);
