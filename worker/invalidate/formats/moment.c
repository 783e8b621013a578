#include "worker/invalidate/formats/moment.h"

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
static bool take_time(struct text *text, int most_hour, struct moment *moment)
{
    moment->has_time = true;
    if (take_digits(text, 3, &moment->hour) < 2 || moment->hour > most_hour ||
        !take_field(text, ':', 59, &moment->minute))
        return false;
    if (text_starts_with(*text, TEXT(":")) && !take_field(text, ':', 59, &moment->second))
        return false;
    if (!take(text, '.'))
        return true;
    moment->fraction_digits = take_digits(text, 9, &moment->nanosecond);
    for (int i = moment->fraction_digits; i < 9; i++)
        moment->nanosecond *= 10;
    return moment->fraction_digits > 0;
}

static bool take_offset_and_end(struct text text, struct moment *moment)
{
    moment->has_offset = text.size > 0;
    if (text.size == 0 || text_is(text, "Z"))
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
    moment->offset_seconds = (hours * 3600 + minutes * 60) * (sign == '-' ? -1 : 1);
    return text.size == 0;
}

bool moment_parse(struct text text, struct moment *moment)
{
    *moment = (struct moment){0};
    if (take_digits(&text, 4, &moment->year) != 4 || !take_field(&text, '-', 12, &moment->month) ||
        !take_field(&text, '-', 31, &moment->day))
        return false;
    if ((take(&text, ' ') || take(&text, 'T')) && !take_time(&text, 23, moment))
        return false;
    return take_offset_and_end(text, moment);
}

bool moment_parse_time(struct text text, struct moment *moment, bool *is_negative)
{
    *moment = (struct moment){0};
    *is_negative = take(&text, '-');
    return take_time(&text, 838, moment) && take_offset_and_end(text, moment) && moment->offset_seconds == 0;
}

bool moment_is_real_date(const struct moment *moment)
{
    return moment->month > 0 && moment->day > 0;
}

int64_t moment_seconds(const struct moment *moment)
{
    struct tm fields = {.tm_year = moment->year - 1900,
                        .tm_mon = moment->month - 1,
                        .tm_mday = moment->day,
                        .tm_hour = moment->hour,
                        .tm_min = moment->minute,
                        .tm_sec = moment->second};
    return timegm(&fields);
}

bool moment_set_seconds(struct moment *moment, int64_t seconds)
{
    struct tm fields;
    if (!gmtime_r(&(time_t){seconds}, &fields) || fields.tm_year < -1900 || fields.tm_year > 9999 - 1900)
        return false;
    moment->year = fields.tm_year + 1900;
    moment->month = fields.tm_mon + 1;
    moment->day = fields.tm_mday;
    moment->hour = fields.tm_hour;
    moment->minute = fields.tm_min;
    moment->second = fields.tm_sec;
    return true;
}

char *moment_put_digits(char *out, int number, int least_digits)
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
    return moment_put_digits(out + 1, number, 2);
}

char *moment_put_date(char *out, const struct moment *moment)
{
    return put_field(put_field(moment_put_digits(out, moment->year, 4), '-', moment->month), '-',
                     moment->day);
}

char *moment_put_time(char *out, const struct moment *moment, int fraction_digits)
{
    out = put_field(put_field(moment_put_digits(out, moment->hour, 2), ':', moment->minute), ':',
                    moment->second);
    if (fraction_digits == 0)
        return out;
    int fraction = moment->nanosecond;
    for (int i = fraction_digits; i < 9; i++)
        fraction /= 10;
    *out = '.';
    return moment_put_digits(out + 1, fraction, fraction_digits);
}
