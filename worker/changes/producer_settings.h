#pragma once

#include <glib.h>

#include "common/config/setting.h"

/* What must be told about a topic's producer, because its messages don't say it. */

enum feed_format { FEED_AUTOMATIC, FEED_FLATTENED };
/* Whose way of writing values a message follows. Flink's is also SeaTunnel's. */
enum producer_dialect {
    DIALECT_UNSTATED,
    DIALECT_DEBEZIUM,
    DIALECT_CANAL,
    DIALECT_MAXWELL,
    DIALECT_FLINK,
    DIALECT_BINLOG
};
enum feed_binary {
    FEED_BINARY_AUTOMATIC,
    FEED_BINARY_BYTES,
    FEED_BINARY_BASE64,
    FEED_BINARY_BASE64_URL,
    FEED_BINARY_HEX
};
enum feed_decimal { FEED_DECIMAL_AUTOMATIC, FEED_DECIMAL_PRECISE, FEED_DECIMAL_STRING };
enum feed_time { FEED_TIME_ADAPTIVE, FEED_TIME_CONNECT, FEED_TIME_MICROSECONDS, FEED_TIME_NANOSECONDS };

struct producer_settings {
    const char *topic;
    enum feed_format format;
    enum producer_dialect producer;
    const char *table_text;
    const char *field_prefix;
    const char *time_zone_name;
    enum feed_binary binary_handling;
    enum feed_decimal decimal_handling;
    enum feed_time time_precision;

    struct text database, table; /* from table_text, or empty */
    GTimeZone *time_zone;        /* NULL if not stated */
};

extern const struct setting_section feed_section;
/* For a topic that has no settings of its own. */
extern const struct producer_settings producer_defaults;

/* Splits "database.table". The parts point into `name`. */
MUST_CHECK bool feed_split_table(const char *name, struct text *database, struct text *table,
                                 struct error *error);
