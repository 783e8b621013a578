#pragma once

#include <event2/event.h>

#include "common/redis/map.h"
#include "common/redis/settings.h"

typedef void sentinel_done(void *context, struct redis_map *map, const char *address,
                           const struct error *failure);

/* Asks every Sentinel for the primary and takes the most common answer: one Sentinel that is cut off together
 * with the old primary would go on naming it. `done` gets a map to keep, or NULL and the reason. */
struct sentinel_poll *sentinel_poll_new(struct event_base *base, const struct redis_settings *settings,
                                        sentinel_done *done, void *context);
/* NULL is allowed. */
void sentinel_poll_free(struct sentinel_poll *poll);

/* Starts a round; the one before must be done. */
void sentinel_poll_ask(struct sentinel_poll *poll);
