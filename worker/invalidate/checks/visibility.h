#pragma once

#include "common/findings.h"
#include "worker/config/configuration.h"

/* Says how exactly the worker can tell when a change can be read, on the primary and on the replicas. */
void visibility_check(const struct configuration *configuration, struct findings *findings);
