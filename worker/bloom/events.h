#pragma once

#include "worker/bloom/column.h"
#include "worker/changes/arrivals.h"
#include "worker/sources/source.h"

/* Finds the values that change events give a filter's column. */
struct bloom_events {
    GArray *values; /* of struct text, in the arena; the caller empties both */
    struct arena arena;
    int64_t newest_message_ms; /* since 1970 */
    struct arrivals *arrivals; /* of the filter's table */

    /* Private. */
    struct text database, table, column;
    struct topics *topics;
    struct change_parser *parser;
    GTimeZone *utc;
};

struct bloom_events *bloom_events_new(const struct bloom_filter *filter,
                                      const struct configuration *configuration);
void bloom_events_free(struct bloom_events *events);

/* Fails if the column may have gained values that the message doesn't show: it is unreadable, or is DDL or a
 * statement that may concern the table. */
MUST_CHECK bool bloom_events_read(struct bloom_events *events, const struct bloom_column *column,
                                  const char *topic_name, const struct log_record *record,
                                  struct error *error);
