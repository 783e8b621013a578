#pragma once

#include <cJSON.h>

#include "common/config/url.h"

/* Fetches /status from the service that listens there, waiting a few seconds at most. NULL on failure. */
cJSON *service_status_fetch(struct address address, struct error *error);
