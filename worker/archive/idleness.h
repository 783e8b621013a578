#pragma once

#include "worker/session/session.h"

/* Whether Redis's own account of a key's use can be believed. Reads are neither replicated nor logged, so a
 * node knows only of those that it has served itself since it started. */
struct idleness {
    struct session *session;
    int64_t least_ms;
    bool dry_run;
    bool asks_replicas;

    bool is_counted; /* under an lfu policy: a key is idle if its counter is 0 */
    uint64_t checked_epoch;
    int64_t checked_ms;
};

/* Fails unless every primary can show that a key was unused for `least_ms`. Call it before relying on one: it
 * asks again only if there may have been a failover. */
MUST_CHECK bool idleness_check(struct idleness *idleness, struct error *error);

/* The subcommand of OBJECT that measures it. */
struct text idleness_measure(const struct idleness *idleness);

/* Drops from `keys`, an array of struct text, those that a replica of this primary has served lately. */
MUST_CHECK bool idleness_ask_replicas(const struct idleness *idleness, struct address primary, GArray *keys,
                                      struct error *error);
