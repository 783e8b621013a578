#pragma once

#include <stdint.h>

/* Decides what time it is for ids. An id that expires early lets a resend land twice, and one that expires
 * late costs a row. So an id is dated by the latest of the clocks, and expires by the earliest. Times are in
 * milliseconds, and a zeroed struct is ready to use. */

/* The least of the values that were noted in this period of the steady clock and the one before. */
struct recent_least {
    int64_t period_end, least, least_before;
};

int64_t recent_least_note(struct recent_least *recent, int64_t value, int64_t period, int64_t steady);

struct clock_readings {
    int64_t worker, database;
    int64_t steady; /* the worker's monotonic clock, which nobody sets */
};

struct id_time {
    int64_t earliest, latest;
};

struct id_clock {
    struct recent_least behind, ahead; /* of the steady clock */
};

/* Both clocks may be set wrong at once, so a step isn't believed until a whole window has passed since. */
struct id_time id_clock_read(struct id_clock *clock, struct clock_readings readings, int64_t window);
