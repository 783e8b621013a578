#pragma once

#include <cJSON.h>
#include <glib.h>

#include "common/arena.h"

/* What a sample of one node's keys shows. Its memory is fixed, however many keys it is given. */

enum { CENSUS_UNKNOWN = -1 };

struct key_facts {
    struct text key;
    int64_t bytes;         /* or CENSUS_UNKNOWN, as are the next two */
    int64_t frequency;     /* Redis's logarithmic counter, under an LFU policy */
    int64_t expires_in_ms; /* from the start of the census; unknown if the key has no TTL */
};

struct census *census_new(int64_t big_key_bytes);
void census_free(struct census *census);

void census_add(struct census *census, const struct key_facts *facts);

/* Adds measurements and findings to a diagnosis. `node_keys` is how many keys the sample stands for. */
void census_judge(struct census *census, double node_keys, cJSON *diagnosis);
