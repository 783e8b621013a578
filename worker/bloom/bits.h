#pragma once

#include <stdint.h>

#include "common/text.h"

/* A filter's bits, laid out as client/scripts/bloom.lua reads them. Each value falls in one block. */

enum { BLOOM_BLOCK_BYTES = 504, BLOOM_MOST_BLOCKS = 2000000 };

struct bloom_shape {
    int64_t blocks;
    int hashes;
};

/* The smallest shape that keeps to the error rate with that many values. */
struct bloom_shape bloom_shape_for(int64_t capacity, double error_rate);

struct bloom_bits {
    struct bloom_shape shape;
    unsigned char *bytes;
    struct evp_md_ctx_st *digester;
};

struct bloom_bits *bloom_bits_new(struct bloom_shape shape);
/* NULL is allowed. */
void bloom_bits_free(struct bloom_bits *bits);

/* The value must be in its one spelling: see column.h. */
void bloom_bits_add(struct bloom_bits *bits, struct text value);
