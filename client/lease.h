#pragma once

#include "client/handle.h"
#include "common/redis/lease.h"

/* One caller's dealings with one Redis key, through the lease scripts. */
struct lease {
    struct cachewarden *cache;
    struct text key;
    struct lease_token token;
};

struct lease lease_make(struct cachewarden *cache, struct text key);

/* Runs get.lua. The value, or the old value, is set if the reply has one. */
enum lease_state lease_get(const struct lease *lease, struct cachewarden_value *value, struct error *error);

enum fill_outcome { FILL_STORED, FILL_NOT_STORED, FILL_FAILED };

/* Ends a lease: stores what a callback gave, with its `status`, or else gives the lease up. */
enum fill_outcome lease_settle(const struct lease *lease, const struct cachewarden_entry *entry,
                               enum cachewarden_status status, const struct cachewarden_value *value,
                               struct error *error);
/* Gives a lease up, as far as Redis allows; otherwise it runs out. */
void lease_give_back(const struct lease *lease);
