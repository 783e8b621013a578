#include "common/sql/time_zone.h"

static GTimeZone *open_time_zone(const char *name)
{
    if (g_ascii_strcasecmp(name, "UTC") == 0)
        return g_time_zone_new_utc();
    /* GLib would read "UTC+8" in the POSIX way, as eight hours behind UTC. */
    bool is_offset = name[0] == '+' || name[0] == '-';
    if (!is_offset && (!g_ascii_isalpha(name[0]) || !strchr(name, '/')))
        return NULL;
    return g_time_zone_new_identifier(name);
}

bool time_zone_check(const char *name, struct error *error)
{
    g_autoptr(GTimeZone) zone = open_time_zone(name);
    if (!zone)
        return error_set(error,
                         "unknown time zone \"%s\"; write UTC, an offset such as +08:00, or a name such as "
                         "Asia/Shanghai, which needs the tzdata package",
                         name);
    return true;
}

GTimeZone *time_zone_load(const char *name, struct arena *arena)
{
    return ARENA_ADOPT(arena, open_time_zone(name), g_time_zone_unref);
}

int time_zone_offset_at(GTimeZone *zone, int64_t seconds)
{
    return g_time_zone_get_offset(zone, g_time_zone_find_interval(zone, G_TIME_TYPE_UNIVERSAL, seconds));
}
