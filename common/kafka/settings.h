#pragma once

#include <glib.h>
#include <librdkafka/rdkafka.h>

#include "common/config/setting.h"
#include "common/kafka/topic_pattern.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(rd_kafka_t, rd_kafka_destroy)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(rd_kafka_conf_t, rd_kafka_conf_destroy)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(rd_kafka_topic_partition_list_t, rd_kafka_topic_partition_list_destroy)

#if RD_KAFKA_VERSION < 0x020002ff
#error "cachewarden needs librdkafka 2.0.2 or later"
#endif

#define KAFKA_CLIENT_ID "cachewarden"

struct kafka_settings {
    struct string_list broker_list;
    const char *group;
    struct string_map properties;
    const char *password_file;
    const char *token_command;

    const char *brokers;  /* joined with commas */
    const char *password; /* as the file was at first */
};

extern const struct setting_section kafka_section;

/* A client configuration: `defaults` (name, value, ..., NULL), then the user's properties over them.
 * librdkafka's log goes to ours. The settings were validated when they were read, so this cannot fail. They
 * must outlive the client. */
rd_kafka_conf_t *kafka_configure(const struct kafka_settings *settings, rd_kafka_type_t type,
                                 const char *const *defaults);

/* Consumes the configuration. NULL on failure, as with an unreadable certificate or too few threads. */
rd_kafka_t *kafka_open(rd_kafka_type_t type, rd_kafka_conf_t *conf, struct error *error);

/* Counts it, and logs it at most twice a minute for the whole process. */
void kafka_report_failed_login(const char *message);

/* The user's value for a librdkafka property, or NULL. */
const char *kafka_property(const struct kafka_settings *settings, const char *name);

/* The value that a configuration has, or an empty one. Free it with g_free. */
char *kafka_read_property(const rd_kafka_conf_t *conf, const char *name);

/* Where a source with no stored position starts: KAFKA_START_EARLIEST, KAFKA_START_LATEST or a wall time in
 * ms. */
enum { KAFKA_START_EARLIEST = -2, KAFKA_START_LATEST = -1 };
MUST_CHECK bool kafka_parse_start(const char *text, int64_t *start, struct error *error);
