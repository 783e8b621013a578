#pragma once

#include "common/json/json.h"
#include "worker/write_behind/apply/time_value.h"

/* Reads a JSON value for a column into `cell`, whose `column` and `is_added` are set. Fails for one that has
 * no meaning there. With FIT_NEVER, `error` says why the server would refuse it. */
MUST_CHECK bool value_read(const struct column *column, const struct datum *node,
                           const struct time_zones *zones, struct cell *cell, struct arena *arena,
                           struct error *error);
