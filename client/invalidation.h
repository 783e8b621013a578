#pragma once

#include "client/handle.h"

/* The Redis keys behind some entries: each key and its copies, or each tag's key. */
struct invalidation {
    struct cachewarden *cache;
    struct text *keys;
    size_t count;
};

/* Checks the entries. The keys are allocated from the arena. */
MUST_CHECK bool invalidation_prepare(struct invalidation *invalidation, struct cachewarden *cache,
                                     const struct cachewarden_entry *entries, size_t count,
                                     struct arena *arena, struct error *error);

/* Deletes the keys and their leases from Redis, except `spared`, whose data may be NULL. */
MUST_CHECK bool invalidation_delete(const struct invalidation *invalidation, struct text spared,
                                    struct error *error);
/* The same, and then drops every key from this and all other local caches. */
MUST_CHECK bool invalidation_publish(const struct invalidation *invalidation, struct text spared,
                                     struct error *error);
/* Has the worker delete the keys, twice. It needs delete_topic. */
MUST_CHECK bool invalidation_send(const struct invalidation *invalidation, struct error *error);
