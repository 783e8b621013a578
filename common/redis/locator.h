#pragma once

#include <event2/event.h>

#include "common/redis/map.h"
#include "common/redis/settings.h"

/* Finds the primaries, whether behind Sentinel, in a Cluster or alone, and keeps watching them, on a libevent
 * loop. */

struct redis_locator_events {
    /* Ends each successful search. The map stays valid until one that has changed takes its place. */
    void (*located)(void *context, const struct redis_map *map, bool has_changed);
    /* Ends each search in which no server could say; another follows after a back-off. */
    void (*failed)(void *context, const char *address, const struct error *failure);
};

struct redis_locator *redis_locator_new(struct event_base *base, const struct redis_settings *settings,
                                        const struct redis_locator_events *events, void *context);
/* Not from one of its own callbacks. NULL is allowed. */
void redis_locator_free(struct redis_locator *locator);

/* Searches again soon, because the map seems wrong. Calls that come close together share one search. */
void redis_locator_refresh(struct redis_locator *locator);
