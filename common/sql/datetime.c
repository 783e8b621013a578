#include "common/sql/datetime.h"

#include <glib.h>
#include <time.h>

static bool take(struct text *text, char expected)
{
    if (text->size == 0 || text->data[0] != expected)
        return false;
    *text = (struct text){text->data + 1, text->size - 1};
    return true;
}

/* Returns how many digits it took. */
static int take_digits(struct text *text, int most, int *number)
{
    int count = 0;
    for (*number = 0; count < most && text->size > 0 && g_ascii_isdigit(text->data[0]); count++) {
        *number = *number * 10 + (text->data[0] - '0');
        take(text, text->data[0]);
    }
    return count;
}

static bool take_field(struct text *text, char separator, int most, int *number)
{
    return take(text, separator) && take_digits(text, 2, number) == 2 && *number <= most;
}

/* ISO times may stop after the minutes. */
static bool take_time(struct text *text, int most_hour, struct datetime *datetime)
{
    datetime->has_time = true;
    if (take_digits(text, 3, &datetime->hour) < 2 || datetime->hour > most_hour ||
        !take_field(text, ':', 59, &datetime->minute))
        return false;
    if (!text_starts_with(*text, TEXT(":")))
        return true;
    if (!take_field(text, ':', 59, &datetime->second))
        return false;
    if (!take(text, '.'))
        return true;
    datetime->fraction_digits = take_digits(text, 9, &datetime->nanosecond);
    for (int i = datetime->fraction_digits; i < 9; i++)
        datetime->nanosecond *= 10;
    while (take(text, '0'))
        continue;
    return datetime->fraction_digits > 0;
}

static bool take_offset_and_end(struct text text, struct datetime *datetime)
{
    datetime->has_offset = text.size > 0;
    if (text.size == 0 || text_is(text, "Z") || text_is(text, "z"))
        return true;
    take(&text, ' ');
    char sign = text_starts_with(text, TEXT("-")) ? '-' : '+';
    int hours;
    int minutes = 0;
    if (!take_field(&text, sign, 23, &hours))
        return false;
    /* +08, +0800 and +08:00 are the same. */
    if ((take(&text, ':') || text.size > 0) && (take_digits(&text, 2, &minutes) != 2 || minutes > 59))
        return false;
    datetime->offset_seconds = (hours * 3600 + minutes * 60) * (sign == '-' ? -1 : 1);
    return text.size == 0;
}

bool datetime_parse(struct text text, struct datetime *datetime)
{
    *datetime = (struct datetime){0};
    if (take_digits(&text, 4, &datetime->year) != 4 || !take_field(&text, '-', 12, &datetime->month) ||
        !take_field(&text, '-', 31, &datetime->day))
        return false;
    if ((take(&text, ' ') || take(&text, 'T') || take(&text, 't')) && !take_time(&text, 23, datetime))
        return false;
    return take_offset_and_end(text, datetime);
}

bool datetime_parse_time(struct text text, struct datetime *datetime, bool *is_negative)
{
    *datetime = (struct datetime){0};
    *is_negative = take(&text, '-');
    return take_time(&text, 838, datetime) && take_offset_and_end(text, datetime) &&
           datetime->offset_seconds == 0;
}

bool datetime_is_real_date(const struct datetime *datetime)
{
    return datetime->month > 0 && datetime->day > 0;
}

int64_t datetime_seconds(const struct datetime *datetime)
{
    struct tm fields = {.tm_year = datetime->year - 1900,
                        .tm_mon = datetime->month - 1,
                        .tm_mday = datetime->day,
                        .tm_hour = datetime->hour,
                        .tm_min = datetime->minute,
                        .tm_sec = datetime->second};
    return timegm(&fields);
}

bool datetime_set_seconds(struct datetime *datetime, int64_t seconds)
{
    struct tm fields;
    if (!gmtime_r(&(time_t){seconds}, &fields) || fields.tm_year < -1900 || fields.tm_year > 9999 - 1900)
        return false;
    datetime->year = fields.tm_year + 1900;
    datetime->month = fields.tm_mon + 1;
    datetime->day = fields.tm_mday;
    datetime->hour = fields.tm_hour;
    datetime->minute = fields.tm_min;
    datetime->second = fields.tm_sec;
    return true;
}

char *datetime_put_digits(char *out, int number, int least_digits)
{
    int count = 1;
    for (int rest = number / 10; rest > 0; rest /= 10)
        count++;
    count = MAX(count, least_digits);
    for (int i = count; i > 0; i--, number /= 10)
        out[i - 1] = (char)('0' + number % 10);
    return out + count;
}

static char *put_field(char *out, char separator, int number)
{
    *out = separator;
    return datetime_put_digits(out + 1, number, 2);
}

char *datetime_put_date(char *out, const struct datetime *datetime)
{
    return put_field(put_field(datetime_put_digits(out, datetime->year, 4), '-', datetime->month), '-',
                     datetime->day);
}

char *datetime_put_time(char *out, const struct datetime *datetime, int fraction_digits)
{
    out = put_field(put_field(datetime_put_digits(out, datetime->hour, 2), ':', datetime->minute), ':',
                    datetime->second);
    if (fraction_digits == 0)
        return out;
    int fraction = datetime->nanosecond;
    for (int i = fraction_digits; i < 9; i++)
        fraction /= 10;
    *out = '.';
    return datetime_put_digits(out + 1, fraction, fraction_digits);
}
