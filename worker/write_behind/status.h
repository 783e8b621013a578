/* Write-behind's part of /status, and the gauges that go with it. */
#pragma once

#include <cJSON.h>

#include "worker/write_behind/write_state.h"

/* Unless the readers know all their sources, the totals are unknown. */
void status_describe(struct write_state *shared, bool is_complete, cJSON *status);
/* Call it regularly. It also reports writes that are overdue. */
void status_update_gauges(struct write_state *shared, bool is_complete);

/* Logs how many writes are left in the WAL, if any. */
void status_report_unflushed(struct write_state *shared);

/* Inside the monitor: removes the source's series. */
void status_forget_source(struct source *source);
