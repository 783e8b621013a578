#pragma once

#include "worker/bloom/column.h"
#include "worker/changes/arrivals.h"
#include "worker/changes/change.h"

/* Finds the values that change events give a filter's column. */
struct bloom_events;

struct bloom_events *bloom_events_new(const struct bloom_filter *filter,
                                      const struct configuration *configuration);
void bloom_events_free(struct bloom_events *events);

struct bloom_harvest {
    GArray *values; /* of struct text, in the arena */
    struct arena arena;
    int64_t commit_time_ms;    /* of the last message; 0 if it doesn't say */
    struct arrivals *arrivals; /* of the filter's table */
};

/* The message's `feed` is filled in here. Fails if the column may have gained values that the message doesn't
 * show: it is unreadable, or is DDL or a statement that may concern the table. */
MUST_CHECK bool bloom_events_read(struct bloom_events *events, const struct bloom_column *column,
                                  struct change_message message, int64_t timestamp_ms,
                                  struct bloom_harvest *harvest, struct error *error);
