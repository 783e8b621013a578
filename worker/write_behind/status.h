/* Write-behind's part of /status, and the gauges that go with it. */
#pragma once

#include <cJSON.h>

#include "worker/write_behind/ledger.h"

/* Unless the readers know all their sources, the totals are unknown. */
void status_describe(struct ledger *ledger, bool is_complete, cJSON *status);
/* Call it regularly. It also reports writes that are overdue. */
void status_update_gauges(struct ledger *ledger, bool is_complete);

/* Logs how many writes are left in the WAL, if any. */
void status_report_unflushed(struct ledger *ledger);

/* Inside the monitor: removes the source's series. */
void status_forget_source(const struct source *source);
