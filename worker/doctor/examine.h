#pragma once

#include "worker/session/session.h"

struct examination {
    int64_t sample; /* keys to look at */
    int64_t big_key_bytes;
    struct pacer pacer;
};

/* Every node that the map lists: the primaries, and in a Cluster their replicas. 0 on failure. */
size_t doctor_list_nodes(struct session *session, struct address **nodes, struct arena *arena,
                         struct error *error);

/* Fills in the node's diagnosis, changing nothing in Redis, not even a key's idle time. */
MUST_CHECK bool doctor_examine(struct session *session, struct examination *examination, struct address node,
                               cJSON *diagnosis, struct error *error);
