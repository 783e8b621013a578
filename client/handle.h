#pragma once

#include "client/broadcast.h"
#include "client/cachewarden.h"
#include "client/load_gate.h"
#include "client/shared_producer.h"

/* No field changes once it is open; each part does its own locking. */
struct cachewarden {
    struct arena arena;
    struct client_settings settings;
    struct redis_pool *pool;
    struct load_gate *gate;
    struct local_cache *local; /* NULL without local_cache, as is the follower */
    struct broadcast_follower *follower;
    struct shared_producer *sender; /* NULL without a topic */
    struct redis_script tag_script, broadcast_script, bloom_script;
};

/* Keeps the error for cachewarden_error, and returns `status`. */
enum cachewarden_status handle_report(enum cachewarden_status status, const struct error *error);
