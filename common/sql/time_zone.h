#pragma once

#include <glib.h>
#include <stdint.h>

#include "common/arena.h"
#include "common/error.h"

/* A setting's check: UTC, an offset or a zone's name. */
bool time_zone_check(const char *name, struct error *error);

/* Takes a name that passed the check. The zone is freed with the arena. */
GTimeZone *time_zone_load(const char *name, struct arena *arena);

/* Seconds east of UTC at that instant, which is in seconds since 1970. */
int time_zone_offset_at(GTimeZone *zone, int64_t seconds);
