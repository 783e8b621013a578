#pragma once

#include "common/key_names.h"
#include "common/redis/client.h"

/* What C callers of client/scripts/{get,fill,release}.lua share. docs/scripts.md has the protocol. */

struct lease_scripts {
    struct redis_script get, fill, release;
};

/* Safe from any thread. */
const struct lease_scripts *lease_scripts(void);

/* The scripts' optional second key, which holds leases where a plain GET can't meet them. A Cluster has one
 * for each slot. */
#define LEASE_TABLE OWN_KEY_PREFIX "leases"

struct text lease_table_of(struct text key, bool is_cluster, struct arena *arena);
struct text lease_table_of_slot(int slot, struct arena *arena);

/* 128 random bits as hex, followed by a NUL. */
struct lease_token {
    char digits[33];
};

struct lease_token lease_token_new(void);

enum lease_state { LEASE_HIT, LEASE_NULL, LEASE_STALE, LEASE_LOAD, LEASE_WAIT, LEASE_FAILED };

/* Reads get.lua's reply, which may be NULL or an error. */
enum lease_state lease_state_of(const redisReply *reply);
/* Whether fill.lua's reply, which may be NULL or an error, says that the value was stored. */
bool lease_was_filled(const redisReply *reply);
