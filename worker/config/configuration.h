#pragma once

#include "common/kafka/settings.h"
#include "common/log.h"
#include "common/mysql/settings.h"
#include "common/redis/settings.h"
#include "worker/config/part.h"

struct http_settings {
    const char *listen;
    struct address address;
};

struct log_settings {
    enum log_level level;
    enum log_format format;
};

/* The whole file. It never changes once loaded, so any thread may read it. A section that is absent is NULL.
 */
struct configuration {
    const char *path;
    struct kafka_settings *kafka;
    struct redis_settings *redis;
    struct mysql_settings *mysql;
    struct http_settings http;
    struct log_settings log;
    int64_t shutdown_timeout_ms;
    int64_t alert_after_ms;
    void *part_settings[MOST_PARTS]; /* in the order of parts_all */
    struct arena arena;
};

const struct setting_section *configuration_section(void);

/* Returns NULL on failure. Release the result with configuration_release. */
const struct configuration *configuration_load(const char *path, struct error *error);
const struct configuration *configuration_hold(const struct configuration *configuration);
void configuration_release(const struct configuration *configuration);

/* The struct of that part's section, or NULL if the file has none. */
const void *configuration_part_settings(const struct configuration *configuration, const char *part_name);

/* Fails if `section`, such as configuration->redis, is absent, saying that `user` needs the section called
 * `name`. */
MUST_CHECK bool configuration_require(const void *section, const char *name, const char *user,
                                      struct error *error);

/* Checks that there is something to run, and that each part has what it needs. */
MUST_CHECK bool configuration_validate_service(const struct configuration *configuration,
                                               struct error *error);
