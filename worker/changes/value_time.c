#include "common/sql/datetime.h"
#include "worker/changes/value_reading.h"

enum { DAY_SECONDS = 24 * 3600, LONGEST_TIME_SECONDS = 839 * 3600, LONGEST_TEXT = 40 };

static int64_t ticks_per_second(const struct reading *reading)
{
    static const int64_t by_mode[] = {
        [FEED_TIME_CONNECT] = MILLIS, [FEED_TIME_MICROSECONDS] = MICROS, [FEED_TIME_NANOSECONDS] = NANOS};
    const struct column_type *type = reading->type;
    if (type->ticks_per_second > 0)
        return type->ticks_per_second;
    if (reading->source->feed->time_precision != FEED_TIME_ADAPTIVE)
        return by_mode[reading->source->feed->time_precision];
    return type->kind == COLUMN_TIME || type->scale > 3 ? MICROS : MILLIS;
}

/* Sets the fraction and returns the whole seconds, rounding down. */
static int64_t split_ticks(int64_t ticks, int64_t per_second, struct datetime *datetime)
{
    int64_t fraction = ticks % per_second;
    datetime->nanosecond = (int)((fraction < 0 ? fraction + per_second : fraction) * (NANOS / per_second));
    return ticks / per_second - (fraction < 0);
}

/* Only Debezium's unit follows from the type. Another producer's number counts what `time_precision` says. */
static bool find_ticks(const struct reading *reading, int64_t *ticks)
{
    const struct value_source *source = reading->source;
    if (source->feed->time_precision == FEED_TIME_ADAPTIVE)
        return source->dialect == DIALECT_DEBEZIUM && json_integer(reading->node, ticks);
    return text_is_integer(reading->node->text) &&
           json_integer(&(struct datum){.kind = DATUM_NUMBER, .text = reading->node->text}, ticks);
}

static bool refuse_time(const struct reading *reading, const char *expected)
{
    if (!text_is_integer(reading->node->text))
        return reading_refuse(reading, expected);
    return error_set(reading->error,
                     "the number is not %s; check the column's type, and `time_precision` under `topics`",
                     expected);
}

static int significant_fraction_digits(const struct datetime *datetime)
{
    int digits = 9;
    for (int rest = datetime->nanosecond; digits > 0 && rest % 10 == 0; rest /= 10)
        digits--;
    return digits;
}

/* How many digits of seconds the column may have. */
struct digit_range {
    int least, most;
};

static struct digit_range unstated_fraction_digits(const struct reading *reading,
                                                   const struct datetime *datetime, bool is_number)
{
    const struct column_type *type = reading->type;
    int significant = significant_fraction_digits(datetime);
    bool says_none = type->is_declared && significant == 0;
    if (!is_number && !value_source_drops_zeros(reading->source)) {
        int written = says_none && datetime->has_offset ? 0 : datetime->fraction_digits;
        return (struct digit_range){written, written};
    }
    if (says_none)
        return (struct digit_range){0, 0};
    if (is_number && ticks_per_second(reading) == MILLIS)
        return (struct digit_range){significant, 3};
    /* Left to itself, Debezium counts microseconds only for a DATETIME with more than three digits. */
    bool is_fine =
        is_number && type->kind != COLUMN_TIME && reading->source->feed->time_precision == FEED_TIME_ADAPTIVE;
    return (struct digit_range){MAX(significant, is_fine ? 4 : 0), MAX(significant, 6)};
}

static bool find_fraction_digits(const struct reading *reading, const struct datetime *datetime,
                                 bool is_number, struct digit_range *range)
{
    int digits = reading->type->scale;
    *range = (struct digit_range){digits, digits};
    if (reading->use == VALUE_USE_DATE)
        *range = (struct digit_range){0, 0};
    else if (digits == SCALE_UNSTATED && value_use_is_date(reading->use))
        range->least = range->most = significant_fraction_digits(datetime);
    else if (digits == SCALE_UNSTATED)
        *range = unstated_fraction_digits(reading, datetime, is_number);
    else if (significant_fraction_digits(datetime) > digits)
        return error_set(reading->error, "its seconds have more than the type's %d digits", digits);
    else if (digits > 3 && is_number && ticks_per_second(reading) == MILLIS)
        return error_set(reading->error, "time.precision.mode=connect cuts off its microseconds");
    else if (digits > 0 && !is_number && datetime->fraction_digits == 0 &&
             reading->source->dialect == DIALECT_MAXWELL)
        return error_set(reading->error,
                         "Maxwell left out its fraction of a second, as old releases do with MariaDB; if "
                         "Flink or SeaTunnel wrote it, set `producer: flink` under `topics`");
    return true;
}

/* `prefix` is the date, or the sign of a TIME. */
static bool give_time(const struct reading *reading, struct text prefix, const struct datetime *datetime,
                      bool is_number)
{
    struct digit_range range;
    if (!find_fraction_digits(reading, datetime, is_number, &range))
        return false;
    char text[LONGEST_TEXT];
    char *time = mempcpy(text, prefix.data, prefix.size);
    for (int digits = range.least; digits <= range.most; digits++)
        reading_give_copy(reading,
                          (struct text){text, (size_t)(datetime_put_time(time, datetime, digits) - text)});
    return true;
}

static bool give_date(const struct reading *reading, const struct datetime *datetime)
{
    char text[LONGEST_TEXT];
    return reading_give_copy(reading,
                             (struct text){text, (size_t)(datetime_put_date(text, datetime) - text)});
}

static bool give_moment(const struct reading *reading, const struct datetime *datetime, bool is_number)
{
    char date[LONGEST_TEXT];
    char *end = datetime_put_date(date, datetime);
    *end++ = ' ';
    return give_time(reading, (struct text){date, (size_t)(end - date)}, datetime, is_number);
}

static bool set_days(struct datetime *datetime, int64_t days)
{
    return days > INT32_MIN && days < INT32_MAX && datetime_set_seconds(datetime, days * DAY_SECONDS);
}

/* Debezium sends the zero date of a NOT NULL column as the start of 1970. */
static bool may_be_zero_date(const struct reading *reading, const struct datetime *datetime)
{
    return reading->source->dialect == DIALECT_DEBEZIUM && datetime->year == 1970 &&
           datetime->nanosecond == 0 && datetime_seconds(datetime) == 0;
}

bool reading_as_date(const struct reading *reading)
{
    struct datetime datetime = {0};
    int64_t days;
    bool is_valid = json_integer(reading->node, &days)
                        ? set_days(&datetime, days)
                        : datetime_parse(reading->node->text, &datetime) && !datetime.has_time;
    if (!is_valid)
        return reading_refuse(reading, "a DATE");
    return give_date(reading, &datetime) &&
           (!may_be_zero_date(reading, &datetime) || give_date(reading, &(struct datetime){0}));
}

static int offset_at(GTimeZone *zone, GTimeType kind_of_time, int64_t seconds)
{
    int interval = g_time_zone_find_interval(zone, kind_of_time, seconds);
    return interval < 0 ? G_MININT : g_time_zone_get_offset(zone, interval);
}

/* A TIMESTAMP is an instant, which the application sees in its own zone. */
static bool give_instant(const struct reading *reading, struct datetime datetime, int offset, bool is_number)
{
    int64_t instant = datetime_seconds(&datetime) - offset;
    if (reading->use != VALUE_USE_INSTANT)
        instant += offset_at(reading->source->application_zone, G_TIME_TYPE_UNIVERSAL, instant);
    return datetime_set_seconds(&datetime, instant) ? give_moment(reading, &datetime, is_number)
                                                    : reading_refuse(reading, "a TIMESTAMP");
}

/* When the clocks go back, an hour occurs twice. */
static bool give_local_instants(const struct reading *reading, const struct datetime *datetime,
                                GTimeZone *zone)
{
    if (zone == reading->source->application_zone && reading->use != VALUE_USE_INSTANT)
        return give_moment(reading, datetime, false);
    int standard = offset_at(zone, G_TIME_TYPE_STANDARD, datetime_seconds(datetime));
    int daylight = offset_at(zone, G_TIME_TYPE_DAYLIGHT, datetime_seconds(datetime));
    if (standard == G_MININT || daylight == G_MININT)
        return error_set(reading->error,
                         "the time never occurs in the producer's zone, %s; check `time_zone` under `topics`",
                         g_time_zone_get_identifier(zone));
    return give_instant(reading, *datetime, standard, false) &&
           (daylight == standard || give_instant(reading, *datetime, daylight, false));
}

static bool give_timestamp(const struct reading *reading, const struct datetime *datetime, bool is_number)
{
    const struct value_source *source = reading->source;
    if (!datetime_is_real_date(datetime))
        return give_moment(reading, datetime, is_number);
    if (datetime->has_offset)
        return give_instant(reading, *datetime, datetime->offset_seconds, is_number);
    if (source->producer_zone) {
        bool is_read = give_local_instants(reading, datetime, source->producer_zone);
        /* A time that the other zone skips was not written there. */
        return (source->other_zone && give_local_instants(reading, datetime, source->other_zone)) || is_read;
    }
    reading_mark_doubtful(reading, "it is a TIMESTAMP, and the producer's zone is taken to be the "
                                   "application's or UTC; state it as `time_zone` under `topics`");
    bool is_read = give_local_instants(reading, datetime, source->application_zone);
    return give_instant(reading, *datetime, 0, false) || is_read;
}

/* Huawei DRS writes a TIMESTAMP as the binlog has it, such as "1624614713.201". */
static bool parse_unix_time(struct text text, struct datetime *datetime)
{
    const char *point = memchr(text.data, '.', text.size);
    struct datum whole = {.kind = DATUM_NUMBER,
                          .text = {text.data, point ? (size_t)(point - text.data) : text.size}};
    struct text fraction = point ? (struct text){point + 1, text.size - whole.text.size - 1} : TEXT("");
    int64_t seconds;
    if (!text_is_digits(whole.text) || !json_integer(&whole, &seconds) || seconds > UINT32_MAX ||
        (point && !text_is_digits(fraction)) || fraction.size > 9)
        return false;
    *datetime = (struct datetime){.has_offset = true, .fraction_digits = (int)fraction.size};
    for (size_t i = 0; i < 9; i++)
        datetime->nanosecond = datetime->nanosecond * 10 + (i < fraction.size ? fraction.data[i] - '0' : 0);
    return seconds == 0 || datetime_set_seconds(datetime, seconds);
}

bool reading_as_date_and_time(const struct reading *reading)
{
    bool is_instant = reading->type->kind == COLUMN_TIMESTAMP;
    struct text text = reading->node->text;
    struct datetime datetime = {.has_offset = true};
    int64_t ticks;
    bool is_number = find_ticks(reading, &ticks);
    bool is_valid =
        is_number ? datetime_set_seconds(&datetime, split_ticks(ticks, ticks_per_second(reading), &datetime))
                  : (datetime_parse(text, &datetime) && datetime.has_time) ||
                        (is_instant && parse_unix_time(text, &datetime));
    if (!is_valid)
        return refuse_time(reading,
                           is_instant ? "a TIMESTAMP" : "a DATETIME with that many digits of seconds");
    return (is_instant ? give_timestamp : give_moment)(reading, &datetime, is_number) &&
           (!may_be_zero_date(reading, &datetime) ||
            give_moment(reading, &(struct datetime){.fraction_digits = datetime.fraction_digits}, is_number));
}

static bool time_from_ticks(const struct reading *reading, int64_t ticks, struct datetime *datetime)
{
    int64_t seconds =
        ticks == INT64_MIN ? INT64_MAX : split_ticks(ABS(ticks), ticks_per_second(reading), datetime);
    if (seconds >= LONGEST_TIME_SECONDS)
        return false;
    datetime->hour = (int)(seconds / 3600);
    datetime->minute = (int)(seconds / 60 % 60);
    datetime->second = (int)(seconds % 60);
    return true;
}

bool reading_as_time(const struct reading *reading)
{
    struct datetime datetime = {0};
    int64_t ticks = 0;
    bool is_negative = false;
    bool is_number = find_ticks(reading, &ticks);
    bool is_valid = is_number ? time_from_ticks(reading, ticks, &datetime)
                              : datetime_parse_time(reading->node->text, &datetime, &is_negative);
    return is_valid
               ? give_time(reading, is_negative || ticks < 0 ? TEXT("-") : TEXT(""), &datetime, is_number)
               : refuse_time(reading, "a TIME");
}

/* Every id is also some microsecond, so a number that is small for a time is read only as whole seconds. */
static void add_likely_time(const struct reading *reading, int64_t ticks, enum column_kind kind,
                            int64_t per_second)
{
    /* Zero is common in keys, and would have 14 readings if it could have a fraction. */
    struct column_type type = {
        .kind = kind, .scale = ticks == 0 ? 0 : SCALE_UNSTATED, .ticks_per_second = per_second};
    struct datetime datetime = {0};
    int64_t seconds = split_ticks(ticks, per_second, &datetime);
    bool is_whole = datetime.nanosecond == 0;
    if (kind == COLUMN_TIME) {
        if (is_whole || (seconds < DAY_SECONDS && ticks > UINT32_MAX))
            reading_try_type(reading, reading_as_time, type);
    } else if (is_whole || ABS(seconds) > UINT32_MAX / MILLIS) {
        reading_try_type(reading, reading_as_date_and_time, type);
    }
}

void reading_add_likely_times(const struct reading *reading)
{
    enum { LAST_DAY = 2932896 }; /* 9999-12-31 */
    int64_t number;
    if (!json_integer(reading->node, &number))
        return;
    bool is_date = value_use_is_date(reading->use);
    if (number <= LAST_DAY)
        reading_try_kind(reading, reading_as_date, COLUMN_DATE);
    /* An INT with no round value, as nearly every id is, can be none of the following. */
    if (number >= 0 && number <= UINT32_MAX && number % MILLIS != 0)
        return;
    bool is_adaptive = reading->source->feed->time_precision == FEED_TIME_ADAPTIVE;
    int64_t per_second = is_adaptive ? MICROS : ticks_per_second(reading);
    if (is_adaptive)
        add_likely_time(reading, number, COLUMN_DATETIME, MILLIS);
    add_likely_time(reading, number, COLUMN_DATETIME, per_second);
    if (!is_date)
        add_likely_time(reading, number, COLUMN_TIME, per_second);
}
