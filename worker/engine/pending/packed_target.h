/* The form of an op's targets after the first. A backlog keeps a million of them waiting for their second
 * deletes, so each takes only a few bytes more than its key: three numbers of seven bits to a byte, then the
 * key. */
#pragma once

#include <stdint.h>

#include "common/text.h"

struct packed_target {
    struct text key;
    uint64_t range_number; /* in its batch, from 1; 0 for none */
    uint64_t offset_step;  /* from the target before it, modulo 2^64 */
};

size_t packed_target_size(struct packed_target target);
/* Returns the end of what it wrote. */
char *packed_target_write(struct packed_target target, char *out);
/* It starts where the key before it ends. */
struct packed_target packed_target_read_after(struct text key);
