#include "worker/changes/producer_settings.h"

#include "common/kafka/topic_pattern.h"
#include "common/sql/time_zone.h"

const struct producer_settings producer_defaults = {.field_prefix = "__"};

bool feed_split_table(const char *name, struct text *database, struct text *table, struct error *error)
{
    const char *dot = strchr(name, '.');
    if (!dot || dot == name || !dot[1] || strchr(dot + 1, '.') || strchr(name, '`'))
        return error_set(error, "write \"%s\" as database.table, without backticks, such as shop.products",
                         name);
    *database = (struct text){name, (size_t)(dot - name)};
    *table = text_from(dot + 1);
    return true;
}

static bool finish_feed(void *object, struct arena *arena, struct error *error)
{
    struct producer_settings *feed = object;
    if (feed->time_zone_name)
        feed->time_zone = time_zone_load(feed->time_zone_name, arena);
    if (feed->format != FEED_FLATTENED && strcmp(feed->field_prefix, producer_defaults.field_prefix) != 0)
        return error_set(error,
                         "`field_prefix` is only for `format: flattened`; no other format adds fields to "
                         "a row");
    return !feed->table_text || feed_split_table(feed->table_text, &feed->database, &feed->table, error);
}

static const char *const formats[] = {"auto", "flattened", NULL};
static const char *const producers[] = {"auto", "debezium", "canal", "maxwell", "flink", NULL};
static const char *const binary_modes[] = {"auto", "bytes", "base64", "base64-url-safe", "hex", NULL};
static const char *const decimal_modes[] = {"auto", "precise", "string", NULL};
static const char *const time_modes[] = {"adaptive", "connect", "microseconds", "nanoseconds", NULL};

static const struct setting producer_settings[] = {
    {SETTING("topic", SETTING_STRING, struct producer_settings, topic), .required = true,
     .check = kafka_check_topic,
     .help = "A topic's name, or a pattern that starts with `^`. The first entry that matches applies."},
    {SETTING("format", SETTING_CHOICE, struct producer_settings, format), .choices = formats,
     .fallback = "auto",
     .help = "`auto` recognises Debezium, Canal and Maxwell. `flattened` is for Debezium's "
             "`ExtractNewRecordState`, whose rows can't be recognised."},
    {SETTING("producer", SETTING_CHOICE, struct producer_settings, producer), .choices = producers,
     .fallback = "auto",
     .help = "Which program wrote the events; use `flink` for SeaTunnel too. `auto` goes by the message "
             "format, and deletes every possible key if several producers use it."},
    {SETTING("table", SETTING_STRING, struct producer_settings, table_text),
     .help =
         "The `database.table` of every row on the topic, whatever its message names. Without it, a message "
         "that names no table is taken to be from the last two parts of the topic's name."},
    {SETTING("field_prefix", SETTING_STRING, struct producer_settings, field_prefix), .fallback = "__",
     .help = "The `add.fields.prefix` of flattened rows."},
    {SETTING("time_zone", SETTING_STRING, struct producer_settings, time_zone_name), .check = time_zone_check,
     .help = "The producer's time zone, for TIMESTAMP values without an offset. For Canal, use its JVM's "
             "zone. Left out, both the application's zone and UTC are tried."},
    {SETTING("binary_handling", SETTING_CHOICE, struct producer_settings, binary_handling),
     .choices = binary_modes, .fallback = "auto",
     .help = "How binary values are encoded, as in Debezium's `binary.handling.mode`. `bytes` is ISO-8859-1 "
             "for Canal and base64 for the others. `auto` tries each that the envelope allows."},
    {SETTING("decimal_handling", SETTING_CHOICE, struct producer_settings, decimal_handling),
     .choices = decimal_modes, .fallback = "auto",
     .help = "How a DECIMAL is encoded in events without a schema, as in Debezium's `decimal.handling.mode`. "
             "`precise` is base64. With `auto`, Debezium's `\"1234\"` is read as both a number and base64."},
    {SETTING("time_precision", SETTING_CHOICE, struct producer_settings, time_precision),
     .choices = time_modes, .fallback = "adaptive",
     .help = "The unit of numeric times in events without a schema, as in Debezium's `time.precision.mode`. "
             "`connect` is milliseconds."},
    {0},
};

const struct setting_section feed_section = {sizeof(struct producer_settings), producer_settings,
                                             finish_feed};
