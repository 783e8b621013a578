#pragma once

#include "worker/bloom/bits.h"
#include "worker/bloom/column.h"

/* The MySQL side of a build. Its two steps block, so the keeper runs each on another thread. */
struct bloom_build {
    const struct bloom_filter *filter;
    struct session *session;
    bool has_failed;
    struct error error;

    /* From the survey. */
    struct bloom_column *column;
    int64_t rows; /* an estimate, until the scan has counted them */
    uint64_t highest_id;

    struct bloom_bits *bits; /* set it before the scan */
};

struct bloom_build *bloom_build_new(const struct bloom_filter *filter,
                                    const struct configuration *configuration);
void bloom_build_free(struct bloom_build *build);

void bloom_build_survey(struct bloom_build *build);
/* Waits for `longest_write` and for the changes that can't be read yet, then adds every row to the bits. */
void bloom_build_scan(struct bloom_build *build);
