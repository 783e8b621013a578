/* What a schedule of invalidation is for every source. No delete is lost, and a delete stays done: once the
 * faults are over, the cache holds no old row. */
#pragma once

#include "tests/simulation/cache/rows.h"
#include "tests/simulation/instances.h"

enum {
    LOST_REPLIES = FIRST_OWN_FAULT << 0,
    SLOW_CHANGES = FIRST_OWN_FAULT << 1,
    ROLLBACKS = FIRST_OWN_FAULT << 2,
    EVICTIONS = FIRST_OWN_FAULT << 3,
    RESHARDS = FIRST_OWN_FAULT << 4,
    FIRST_SOURCE_FAULT = FIRST_OWN_FAULT << 5,
};

/* Starts Redis and the instances. The source adds `sections` to the configuration, and one `setting` to
 * invalidate's. */
void trial_begin(const char *sections, const char *setting, bool needs_redo_window);
/* Changes rows amid the faults that are allowed. One step in ten is left to the source's. */
void trial_run_faults(void (*disturb_source)(void));
/* Waits for the source's stored position to reach its end and for the cache to be right, and stops all. */
void trial_end(bool (*is_read_to_end)(void));

/* For a change that the stored position has passed. */
void trial_check_done(const struct change *change);
