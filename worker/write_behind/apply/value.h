#pragma once

#include "common/json/json.h"
#include "common/sql/datetime.h"
#include "worker/write_behind/apply/cell.h"

/* Servers often lack the tables for named time zones. So the session is given the zone's present offset,
 * which makes CURRENT_TIMESTAMP right, and we convert each TIMESTAMP to that offset. */
struct time_zones {
    GTimeZone *application;
    int session_offset; /* seconds east of UTC */
    bool are_same;      /* at every date */
};

struct time_zones time_zones_at(GTimeZone *application, int64_t now_ms);

/* Fails unless it is an ordinary date or time, which we need not leave to the server. */
bool time_value_parse(struct text text, struct datetime *time);

/* Reads a string for a DATE, DATETIME or TIMESTAMP column. A value that fits is spelled as the server would.
 */
MUST_CHECK bool time_value_read(const struct column *column, struct text text, const struct time_zones *zones,
                                struct cell *cell, struct arena *arena, struct error *error);

/* Reads a JSON value for a column into `cell`, whose `column` and `change` are set. Fails for one that has
 * no meaning there. With FIT_NEVER, `error` says why the server would refuse it. */
MUST_CHECK bool value_read(const struct column *column, const struct datum *node,
                           const struct time_zones *zones, struct cell *cell, struct arena *arena,
                           struct error *error);
