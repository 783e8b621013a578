/* The two places that keep checkpoints: a hash in Redis, which also has the leases, and a directory of the
 * instance's own, since Redis may evict the hash while every instance is down. Every call blocks. */
#pragma once

#include "common/key_names.h"
#include "common/redis/client.h"
#include "worker/sources/binlog/checkpoint.h"

#define BINLOG_CHECKPOINTS_KEY OWN_KEY_PREFIX "binlog"

enum { BINLOG_LEASE_MS = 3000 };

enum lease_outcome { LEASE_IS_ANOTHERS, LEASE_IS_TAKEN, LEASE_IS_RENEWED };

struct lease_claim {
    const char *id, *instance;
    int64_t length_ms;                          /* 0 gives it up */
    const struct binlog_checkpoint *checkpoint; /* to store, or NULL */
    const char *replaced_id;                    /* whose checkpoint is removed unless it is leased; or "" */

    enum lease_outcome outcome;
    struct binlog_checkpoint stored; /* before the call */
};

MUST_CHECK bool binlog_store_claim(struct redis_client *redis, struct lease_claim *claim,
                                   struct error *error);

/* The reader's newest checkpoint, or else that of the reader that it most likely replaces. `found` is zeroed
 * if there is neither. It owes a sweep if the reader has checkpoints and none can be read. */
MUST_CHECK bool binlog_store_find(struct redis_client *redis, const char *directory,
                                  const struct reader_identity *reader, struct binlog_checkpoint *found,
                                  struct error *error);

/* Whether Redis has the checkpoints of several sets of rules, and so is shared by different workers. */
MUST_CHECK bool binlog_store_is_shared(struct redis_client *redis, bool *is_shared, struct error *error);

/* Creates the directory if need be, and sees that it can be written. */
MUST_CHECK bool binlog_store_prepare(const char *directory, struct error *error);
bool binlog_store_has_file(const char *directory, const char *id);
void binlog_store_remove_file(const char *directory, const char *id);
MUST_CHECK bool binlog_store_write_file(const char *directory, const struct binlog_checkpoint *checkpoint,
                                        struct error *error);
