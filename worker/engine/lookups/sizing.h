#pragma once

#include <stdbool.h>
#include <stddef.h>

/* How much one round trip of a rule's lookups asks for. It follows what the earlier ones found, so that an
 * answer stays within a few MB whether a value has one row or a million. No I/O. */

struct lookup_sizing {
    size_t most_values, most_rows;
};

/* One round trip. */
struct lookup_round {
    size_t values;
    size_t rows, bytes; /* of the answer, with the keys that it gave */
    bool is_too_large;  /* a statement had more rows than its share, or failed, perhaps by taking too long */
};

struct lookup_sizing lookup_sizing_start(void);
/* The share of a statement with `count` of the round's values. */
size_t lookup_sizing_rows(const struct lookup_sizing *sizing, size_t count, size_t values);
void lookup_sizing_learn(struct lookup_sizing *sizing, const struct lookup_round *round);
