#pragma once

#include <stdint.h>

#include "common/text.h"

enum { REDIS_SLOTS = 16384, REDIS_TAG_SIZE = 8 };

/* The Cluster slot of a key, honouring a {hash tag}. */
int redis_slot_of(struct text key);

/* The smallest decimal number that, as a hash tag, puts a key in `slot`. It is never freed. */
const char *redis_tag_for_slot(int slot);

struct slot_set {
    uint64_t words[REDIS_SLOTS / 64];
};

static inline void slot_set_add(struct slot_set *set, int slot)
{
    set->words[slot / 64] |= UINT64_C(1) << slot % 64;
}

static inline bool slot_set_has(const struct slot_set *set, int slot)
{
    return set->words[slot / 64] >> slot % 64 & 1;
}

static inline bool slot_sets_overlap(const struct slot_set *left, const struct slot_set *right)
{
    uint64_t shared = 0;
    for (int i = 0; i < REDIS_SLOTS / 64; i++)
        shared |= left->words[i] & right->words[i];
    return shared != 0;
}

void slot_set_add_all(struct slot_set *set, const struct slot_set *more);
