#pragma once

#include "worker/bloom/settings.h"
#include "worker/database/table_poller.h"

/* Compares the changes of a filter's table in MySQL with the events that its keeper reads. For one thread. */
struct bloom_table_watch;

enum bloom_feed_state {
    BLOOM_FEED_SOUND,
    BLOOM_FEED_UNKNOWN, /* MySQL can't be asked */
    BLOOM_FEED_SILENT,  /* the filter may lack rows */
};

/* `record` is the last keeper's, or all zeros. The other arguments must outlive the watch. */
struct bloom_table_watch *bloom_table_watch_new(const char *name, const struct bloom_filter *filter,
                                                const struct configuration *configuration,
                                                struct feed_record record);
void bloom_table_watch_free(struct bloom_table_watch *watch);

/* Takes the arrivals, which must be of this table only, and raises or clears the filter's problems. Fills in
 * `record` for the next keeper. */
enum bloom_feed_state bloom_table_watch_update(struct bloom_table_watch *watch, struct arrivals *arrivals,
                                               struct feed_record *record);
