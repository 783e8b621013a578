#pragma once

#include "client/handle.h"

enum read_step {
    READ_BEGUN,
    READ_MISSED,   /* Redis has no plain value, or another caller holds the lease */
    READ_LEASED,   /* to be loaded and stored */
    READ_UNLEASED, /* to be loaded only: another caller's lease has lasted too long */
    READ_BYPASSED, /* to be loaded only: Redis failed */
    READ_DONE,
};

/* One entry's way through a fetch. It has an answer once its value has a source. */
struct read {
    const struct cachewarden_entry *entry;
    struct cachewarden_value *value;
    enum read_step step;
    struct text key; /* in Redis: with the tags' tokens and the copy's number */
    uint64_t ticket; /* from the local cache */
    bool has_asked_filter;
    const struct read *original; /* an earlier read of the same entry, whose answer this one shares */
};

/* The reads of one fetch. They take each step together, in one round trip to each node. */
struct reads {
    struct cachewarden *cache;
    struct read *all;
    size_t count;
    struct arena *arena;
    struct error *error;
};

#define FOR_EACH_READ(each, reads) \
    for (struct read * (each) = (reads)->all; (each) < (reads)->all + (reads)->count; (each)++)

/* Names the keys, and finds the hits that need no script: in the local cache, then in Redis. Only entries
 * with logical expiry are left at READ_BEGUN. */
void reads_find_hits(const struct reads *reads);

/* Ends a read whose answer is what Redis holds, so that its invalidation will be broadcast. */
void read_keep(struct cachewarden *cache, struct read *read);
