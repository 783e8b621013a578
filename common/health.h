#pragma once

#include <cJSON.h>

#include "common/error.h"

/* The state of each server as each part of the service sees it, for the log, the metrics and /status. Report
 * on every attempt if that is simplest: only a change, or a new cause of a lasting outage, is logged. `kind`
 * is "kafka", "redis" or "mysql". Safe from any thread. */

void health_report_up(const char *part, const char *kind, const char *address);
void health_report_down(const char *part, const char *kind, const char *address, const char *reason);
/* For a server that has left the deployment. */
void health_forget(const char *part, const char *kind, const char *address);

/* Names a server of this kind that is down, and why, for a part whose name starts so. False if none is. */
bool health_find_down(const char *part, const char *kind, struct error *description);

/* An array with an object for each server. */
cJSON *health_describe(void);
