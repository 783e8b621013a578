#pragma once

#include "common/redis/batch.h"
#include "common/redis/lease.h"
#include "worker/bloom/bits.h"
#include "worker/bloom/settings.h"
#include "worker/database/table_feed.h"

/* A filter's hash in Redis, as its keeper writes it. Each write succeeds only on the copy that holds all of
 * the keeper's earlier ones; after any failure, it must be claimed again. Times are by Redis's clock. */

struct bloom_layer {
    char letter; /* 0 if there is no layer */
    struct bloom_shape shape;
};

struct bloom_record {
    const struct bloom_filter *filter;
    struct redis_client *redis;
    int64_t now_ms; /* as of the last call */

    /* What the hash holds. The texts are as of the claim. */
    struct bloom_layer live, building;
    int64_t spare_blocks; /* of the letter that isn't live */
    const char *definition, *positions;
    int64_t built_at_ms, caught_up_at_ms, quiet_until_ms;
    int64_t room; /* for more values */
    uint64_t new_above;
    struct feed_record feed; /* of the table, as far as the positions */

    /* Private. */
    struct lease_token token;
    int64_t serial;
    uint64_t epoch;
    struct redis_script keep_script, add_script;
    struct redis_batch redis_batch;
    struct arena arena;
};

void bloom_record_init(struct bloom_record *record, const struct bloom_filter *filter,
                       struct redis_client *redis);
void bloom_record_clear(struct bloom_record *record);

/* `*is_ours` is false if another instance keeps the filter. */
MUST_CHECK bool bloom_record_claim(struct bloom_record *record, bool *is_ours, struct error *error);
/* Ends the trust in the filter, and lets another instance take over at once. */
MUST_CHECK bool bloom_record_resign(struct bloom_record *record, struct error *error);
/* Drops all but the claim. */
MUST_CHECK bool bloom_record_reset(struct bloom_record *record, struct error *error);

/* Adds values to both layers. Only the next successful write proves that they are there. */
MUST_CHECK bool bloom_record_add(struct bloom_record *record, const struct text *values, size_t count,
                                 struct error *error);

/* Saves the positions, with `caught_up_at_ms`, `room` and `feed`. `trusted_until_ms` is written unless it is
 * 0, and the range of new ids if `has_ids` is set; a `new_through` of 0 leaves it open. */
struct bloom_progress {
    const char *positions;
    int64_t trusted_until_ms;
    bool has_ids;
    uint64_t new_through;
};
MUST_CHECK bool bloom_record_save(struct bloom_record *record, const struct bloom_progress *progress,
                                  struct error *error);

/* Starts an empty layer, which takes every add from now on. */
MUST_CHECK bool bloom_record_begin(struct bloom_record *record, struct bloom_shape shape, const char *kind,
                                   const char *definition, struct error *error);
/* Merges some blocks into it, from `*next_block`, which moves on. */
MUST_CHECK bool bloom_record_upload(struct bloom_record *record, const struct bloom_bits *bits,
                                    int64_t *next_block, struct error *error);
/* Makes it the live layer, and drops the old one. */
MUST_CHECK bool bloom_record_install(struct bloom_record *record, struct error *error);
