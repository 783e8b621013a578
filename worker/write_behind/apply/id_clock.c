#include "worker/write_behind/apply/id_clock.h"

#include <glib.h>

int64_t recent_least_note(struct recent_least *recent, int64_t value, int64_t period, int64_t steady)
{
    if (steady >= recent->period_end) {
        /* After a silence, what was last noted counts for one more period. */
        recent->least_before = recent->period_end > 0 ? recent->least : value;
        recent->least = value;
        recent->period_end = steady + period;
    }
    recent->least = MIN(recent->least, value);
    return MIN(recent->least, recent->least_before);
}

struct id_time id_clock_read(struct id_clock *clock, struct clock_readings readings, int64_t window)
{
    int64_t steady = readings.steady;
    int64_t earliest = MIN(readings.worker, readings.database),
            latest = MAX(readings.worker, readings.database);
    return (struct id_time){steady + recent_least_note(&clock->behind, earliest - steady, window, steady),
                            steady - recent_least_note(&clock->ahead, steady - latest, window, steady)};
}
