#include "common/sql/datetime.h"
#include "common/sql/time_zone.h"
#include "common/write/message.h"
#include "worker/write_behind/apply/value.h"

enum {
    HOUR = 3600,
    /* The offsets that both servers take. */
    LEAST_SESSION_OFFSET = -12 * HOUR,
    MOST_SESSION_OFFSET = 13 * HOUR,
};

struct time_zones time_zones_at(GTimeZone *application, int64_t now_ms)
{
    int offset = time_zone_offset_at(application, now_ms / 1000);
    int session_offset = CLAMP(offset, LEAST_SESSION_OFFSET, MOST_SESSION_OFFSET);
    bool is_fixed = !strchr(g_time_zone_get_identifier(application), '/');
    return (struct time_zones){application, session_offset, is_fixed && offset == session_offset};
}

bool time_value_parse(struct text text, struct datetime *time)
{
    return datetime_parse(text, time) && (time->has_time || !time->has_offset) && time->year >= 1000 &&
           g_date_valid_dmy((GDateDay)time->day, (GDateMonth)time->month, (GDateYear)time->year);
}

/* False if that takes it out of range. */
static bool move_to_stored_zone(struct datetime *time, bool is_timestamp, const struct time_zones *zones)
{
    if (!time->has_offset && (!is_timestamp || zones->are_same))
        return true;
    gint64 seconds = datetime_seconds(time);
    GTimeZone *zone = zones->application;
    int offset =
        time->has_offset
            ? time->offset_seconds
            : g_time_zone_get_offset(zone, g_time_zone_adjust_time(zone, G_TIME_TYPE_DAYLIGHT, &seconds));
    seconds -= offset;
    int stored_offset = is_timestamp ? zones->session_offset : time_zone_offset_at(zone, seconds);
    return datetime_set_seconds(time, seconds + stored_offset);
}

static int needed_fraction_digits(int nanosecond)
{
    int digits = 9;
    for (; digits > 0 && nanosecond % 10 == 0; nanosecond /= 10)
        digits--;
    return digits;
}

bool time_value_read(const struct column *column, struct text text, const struct time_zones *zones,
                     struct cell *cell, struct arena *arena, struct error *error)
{
    struct datetime time;
    cell->form = CELL_TEXT;
    if (!time_value_parse(text, &time)) {
        cell->text = arena_copy(arena, text);
        cell->fit = FIT_IRREGULAR;
        /* The server would read it in the session's offset, which may not be the zone's at that date. */
        return column->class != CLASS_TIMESTAMP || zones->are_same || text_starts_with(text, TEXT("0000")) ||
               error_set(error, "\"%.*s\" is not a time such as 2027-01-31 18:30:00", TEXT_EXCERPT(text));
    }
    if (!move_to_stored_zone(&time, column->class == CLASS_TIMESTAMP, zones))
        return error_set(error, "\"%.*s\" is out of range", TEXT_EXCERPT(text));

    int scale = MAX(column->catalog->scale, 0), digits = MAX(scale, needed_fraction_digits(time.nanosecond));
    bool is_date =
        column->class == CLASS_DATE && time.hour == 0 && time.minute == 0 && time.second == 0 && digits == 0;
    bool is_cut = digits > scale || (column->class == CLASS_DATE && !is_date);
    bool is_in_range = column->class != CLASS_TIMESTAMP || (time.year > 1970 && time.year < 2038);
    char out[sizeof "2027-01-31 18:30:00.123456789"], *end = datetime_put_date(out, &time);
    if (!is_date) {
        *end++ = ' ';
        end = datetime_put_time(end, &time, digits);
    }
    cell->text = arena_copy(arena, (struct text){out, (size_t)(end - out)});
    /* Rounding keeps the order of times, so the extreme of several is the same before it and after. */
    bool may_be_cut = cell_is_extreme(cell) && time.year < 9999;
    cell->fit = (!is_cut || may_be_cut) && is_in_range ? FIT_CERTAIN : FIT_UNTESTED;
    cell->is_rounded = is_cut;
    return true;
}
