#include "common/sql/bytes.h"
#include "common/sql/datetime.h"
#include "worker/changes/value_reading.h"

/* A value of unknown type is read as each type that its producer could have spelled that way. The readers of
 * times and decimals leave out what is too unlikely to be worth a delete; docs/internals/rules.md has the
 * table. */

void reading_try_type(const struct reading *reading, bool (*read)(const struct reading *),
                      struct column_type type)
{
    struct error unread;
    read(&(struct reading){reading->source, &type, reading->use, reading->node, reading->value, &unread,
                           .is_trial = true});
}

void reading_try_kind(const struct reading *reading, bool (*read)(const struct reading *),
                      enum column_kind kind)
{
    reading_try_type(reading, read, (struct column_type){.kind = kind, .scale = SCALE_UNSTATED});
}

void reading_try_binary(const struct reading *reading)
{
    reading_try_type(
        reading, reading_as_binary,
        (struct column_type){.kind = COLUMN_BINARY, .padded_to = reading->use == VALUE_USE_UUID ? 16 : -1});
}

static bool read_date_text(const struct reading *reading)
{
    const struct value_source *source = reading->source;
    struct text text = reading->node->text;
    struct datetime datetime;
    if (!datetime_parse(text, &datetime))
        return reading_give(reading, text);
    reading_try_kind(reading, reading_as_date, COLUMN_DATE);
    if (datetime.has_offset || source->producer_zone)
        reading_try_kind(reading, reading_as_date_and_time, COLUMN_TIMESTAMP);
    reading_try_kind(reading, reading_as_date_and_time, COLUMN_DATETIME);
    /* The filter reads the text just as the DATETIME's reader has. */
    return (value_use_is_date(reading->use) && reading->value->count > 0) || reading_give(reading, text);
}

static bool starts_like_date(struct text text)
{
    return text.size >= 10 && text.data[4] == '-' && text.data[7] == '-' &&
           text_is_digits((struct text){text.data, 4});
}

static bool read_fraction(const struct reading *reading)
{
    if (!reading_as_decimal(reading))
        return false;
    /* Java prints no FLOAT or DOUBLE with a needless zero, except in 1.0. */
    struct text text = reading->node->text;
    if (text.data[text.size - 1] != '0' || text.data[text.size - 2] == '.' ||
        memchr(text.data, 'E', text.size)) {
        reading_try_kind(reading, reading_as_float, COLUMN_DOUBLE);
        reading_try_kind(reading, reading_as_float, COLUMN_FLOAT);
        reading_try_kind(reading, reading_as_decimal, COLUMN_DECIMAL); /* for a DOUBLE(8,3) */
    }
    return true;
}

static void try_fraction_in_string(const struct reading *reading)
{
    struct reading number = *reading;
    number.node = &(struct datum){.kind = DATUM_NUMBER, .text = reading->node->text};
    if (!text_is_integer(number.node->text) && json_number_is_valid(number.node->text))
        reading_try_kind(&number, read_fraction, COLUMN_DECIMAL);
}

static bool read_string(const struct reading *reading)
{
    const struct value_source *source = reading->source;
    struct text text = reading->node->text;
    if (starts_like_date(text))
        return read_date_text(reading);
    /* As text, a UUID has 32 or 36 characters. Its hex is the same UUID. */
    if (reading->use == VALUE_USE_UUID && text.size != 32 && text.size != 36) {
        reading_mark_likely(reading);
        reading_try_binary(reading);
        return reading->value->count > 0 || reading_give(reading, text);
    }
    reading_give(reading, text);
    /* Canal spells everything as a string, and an ENUM's position can't be told from a number. */
    if (source->dialect == DIALECT_CANAL)
        reading_mark_likely(reading);
    if (value_use_is_date(reading->use) || reading->use == VALUE_USE_UUID)
        return true;
    if (reading->use != VALUE_USE_INTEGER)
        reading_try_binary(reading);
    if (text.size == 0 || (reading->use != VALUE_USE_TEXT && reading->use != VALUE_USE_INTEGER))
        return true;
    if (source->dialect == DIALECT_CANAL)
        try_fraction_in_string(reading);
    if (text.size > 2 && text.data[2] == ':')
        reading_try_kind(reading, reading_as_time, COLUMN_TIME);
    if (source->dialect != DIALECT_MAXWELL && (text.data[0] == '{' || text.data[0] == '['))
        reading_try_kind(reading, reading_as_json, COLUMN_JSON);
    if (value_source_packs_decimals(source) && bytes_is_base64(text))
        reading_try_kind(reading, reading_as_decimal, COLUMN_DECIMAL);
    if (source->dialect == DIALECT_DEBEZIUM || source->dialect == DIALECT_FLINK)
        reading_try_kind(reading, reading_as_bit, COLUMN_BIT);
    return true;
}

static bool read_number(const struct reading *reading)
{
    const struct value_source *source = reading->source;
    struct text text = reading->node->text;
    /* No producer's number shows ZEROFILL. */
    reading_mark_likely(reading);
    if (!text_is_integer(text))
        return read_fraction(reading);
    if (!value_use_is_date(reading->use) && !reading_as_integer(reading))
        return false;
    if (reading->use == VALUE_USE_TEXT && (text_equal(text, TEXT("0")) || text_equal(text, TEXT("1900"))))
        reading_try_kind(reading, reading_as_year, COLUMN_YEAR);
    if ((source->dialect == DIALECT_DEBEZIUM || source->feed->time_precision != FEED_TIME_ADAPTIVE) &&
        (reading->use == VALUE_USE_TEXT || value_use_is_date(reading->use)))
        reading_add_likely_times(reading);
    return reading->value->count > 0 ||
           error_set(reading->error, "the value is a number that is no date; " STATE_THE_TYPE);
}

bool reading_as_untyped(const struct reading *reading)
{
    switch (reading->node->kind) {
    case DATUM_STRING:
        return read_string(reading);
    case DATUM_NUMBER:
        return read_number(reading);
    case DATUM_TRUE:
    case DATUM_FALSE:
        return reading_as_integer(reading);
    default:
        break;
    }
    if (reading->source->dialect != DIALECT_MAXWELL)
        return error_set(reading->error, "the value is %s, which cannot be part of a key",
                         json_kind_name(reading->node->kind));
    if (reading->node->kind == DATUM_ARRAY)
        reading_try_kind(reading, reading_as_labels, COLUMN_SET);
    return reading_as_json(reading);
}
