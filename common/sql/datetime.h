#pragma once

#include <stdint.h>

#include "common/text.h"

/* A date and time of day as MySQL has them: in no zone, and possibly with a zero month or day. */
struct datetime {
    int year, month, day;
    int hour, minute, second;
    int nanosecond;

    /* What the text that it was read from held. */
    bool has_time, has_offset;
    int fraction_digits;
    int offset_seconds;
};

/* Reads "2023-03-23", "2023-03-23 14:30:05.123" and the ISO 8601 forms of both. */
bool datetime_parse(struct text text, struct datetime *datetime);
/* Reads a TIME: "10:13:23", "-838:59:59.5" or "10:13:23Z". The hour is the magnitude. */
bool datetime_parse_time(struct text text, struct datetime *datetime, bool *is_negative);

bool datetime_is_real_date(const struct datetime *datetime);
/* Since 1970, as if it were in UTC. */
int64_t datetime_seconds(const struct datetime *datetime);
/* Sets the date and time, leaving the fraction. False outside the years 0 to 9999. */
bool datetime_set_seconds(struct datetime *datetime, int64_t seconds);

/* Each writes without a terminator and returns the end. */
char *datetime_put_digits(char *out, int number, int least_digits);
char *datetime_put_date(char *out, const struct datetime *datetime);
char *datetime_put_time(char *out, const struct datetime *datetime, int fraction_digits);
