#pragma once

#include "common/arena.h"
#include "common/error.h"

/* What follows a bar in a template's placeholder. Filters work on a value's text, so they don't depend on
 * where it came from. */

enum filter_kind { FILTER_LOWER, FILTER_UPPER, FILTER_HEX, FILTER_UUID, FILTER_MD5, FILTER_DATE };

struct filter {
    enum filter_kind kind;
    struct text date_format;
};

/* The filter points into `source`. */
MUST_CHECK bool filter_parse(struct text source, struct filter *filter, struct error *error);

/* Replaces `text` with the result, which is in the arena. */
MUST_CHECK bool filter_apply(const struct filter *filter, struct text *text, struct arena *arena,
                             struct error *error);
