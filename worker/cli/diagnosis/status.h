#pragma once

#include "common/redis/client.h"
#include "worker/config/configuration.h"

/* Adds what the servers and the WAL's directory tell without the service, under the names that /status uses.
 * What can't be learnt is left out, and the part's `error` says why. */
void server_status_describe(const struct configuration *configuration, cJSON *status);

/* Adds the stored position, and replaces the member lag_bytes. */
MUST_CHECK bool binlog_status_describe(const struct configuration *configuration, struct redis_client *redis,
                                       cJSON *binlog, struct error *error);

/* Lays a status out for a person: first what needs attention, then each section. It goes by the shape and
 * the units in the names, so a part can add members freely. */
void status_page_render(const cJSON *status, GString *out);
