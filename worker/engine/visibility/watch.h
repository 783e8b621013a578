#pragma once

#include <cJSON.h>

#include "worker/config/configuration.h"
#include "worker/engine/visibility/gate.h"

/* Follows the primary, and the replicas if any are listed, each from a thread of its own. It works by time
 * rather than by each event's position, so it serves every change format, and delete-cache messages too.
 * Times are monotonic. */
struct visibility_watch *visibility_watch_new(const struct configuration *configuration);
void visibility_watch_free(struct visibility_watch *watch);

/* Asks it to find out when the changes that MySQL had sent by this time can be read. */
void visibility_watch_want(struct visibility_watch *watch, int64_t time_ms);

/* A change came from the server with this id. The watch warns if it follows another. */
void visibility_note_origin(int64_t server_id);

/* Adds what keeps the watch from seeing every commit end, if anything does. */
void visibility_describe(cJSON *status);

struct visibility visibility_watch_read(const struct visibility_watch *watch);
