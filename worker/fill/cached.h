#pragma once

#include "common/redis/batch.h"
#include "worker/fill/query.h"

/* What Redis holds under the keys of a query's batch. */

enum cached_kind { CACHED_NOTHING, CACHED_VALUE, CACHED_ABSENCE, CACHED_OTHER_TYPE };

struct cached {
    enum cached_kind kind;
    struct text value;
};

/* Reads every entry's key, and leaves wanted those that hold a value or an absence. */
MUST_CHECK bool cached_read(struct redis_batch *reads, struct rule_query *query, struct error *error);
struct cached cached_at(const struct redis_batch *reads, size_t index);

/* Once the rows are read too: whether this is in a format that the query doesn't give. It is counted in
 * `tally`. */
bool cached_is_foreign(struct cached cached, const struct rule_query *query, size_t index,
                       struct format_tally *tally);
