#pragma once

#include "worker/config/configuration.h"

/* Runs the configured parts until SIGTERM or SIGINT. Returns false if they could not start. */
MUST_CHECK bool service_run(const struct configuration *configuration, bool dry_run, struct error *error);
