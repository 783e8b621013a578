#pragma once

#include "common/sql/type.h"
#include "worker/bloom/settings.h"
#include "worker/session/session.h"

/* A filter's column, and which of its values MySQL takes as equal. */

enum bloom_kind {
    BLOOM_INTEGER,
    BLOOM_EXACT,  /* bytes, or text under a binary collation */
    BLOOM_FOLDED, /* text that ignores case and accents; only printable ASCII can be looked up */
};

extern const char *const bloom_kind_names[];

struct bloom_column {
    enum bloom_kind kind;
    struct column_type type;
    const char *character_set, *collation;
    const char *definition; /* a filter that was built under another one is of no use */

    size_t weight_bytes;
    char *ascii_of_weight; /* in lower case; 0 for a weight that no ASCII character has */
    struct arena arena;
};

/* Fails, saying why, for a column that a filter can't cover. NULL on failure. */
struct bloom_column *bloom_column_read(struct session *session, const struct bloom_filter *filter,
                                       struct error *error);
/* Each hold takes a free of its own. NULL may be freed. */
struct bloom_column *bloom_column_hold(struct bloom_column *column);
void bloom_column_free(struct bloom_column *column);

/* Replaces each of the values, as MySQL prints them, with the spelling that bloom.lua will look for. One that
 * no look-up can ask for is dropped from `*count`. It asks MySQL only about folded text that isn't ASCII. */
MUST_CHECK bool bloom_column_spell(const struct bloom_column *column, struct session *session,
                                   struct text *values, size_t *count, struct arena *arena,
                                   struct error *error);

/* An integer column's value; 0 if it is negative. */
uint64_t bloom_id_of(struct text value);
