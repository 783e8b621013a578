#pragma once

#include "worker/sources/binlog/binlog_source.h"

/* The service's reading of the binlog, while this instance holds the lease: where it starts, its gaps, and
 * its checkpoints, which trail the second deletes. It adds the binlog to the engine's sources. */

/* NULL on failure. */
struct binlog_live *binlog_live_new(struct event_base *base, const struct configuration *configuration,
                                    struct engine *engine, struct error *error);
/* Once the loop has ended: stores what is done, and gives up the lease. Close the engine next. */
void binlog_live_free(struct binlog_live *live);

void binlog_live_reload(struct binlog_live *live, const struct configuration *configuration);

/* These three are safe from any thread. The second is monotonic, and 0 unless this instance reads. */
bool binlog_live_is_ready(const struct binlog_live *live);
int64_t binlog_live_reading_since_ms(const struct binlog_live *live);
/* While changes lack their events and are not swept, the checkpoint tells the next reader to sweep. */
void binlog_live_note_missing_changes(struct binlog_live *live, bool misses_changes);

/* Adds the object `binlog`. */
void binlog_live_describe(const struct binlog_live *live, cJSON *status);
