#include "worker/config/configuration.h"

#include <glib.h>

#include "common/config/reader.h"

static bool finish_http(void *object, struct arena *arena, struct error *error)
{
    struct http_settings *http = object;
    /* A port alone stays on loopback: opening it to the network takes an explicit address. */
    const char *port = http->listen + (http->listen[0] == ':');
    bool is_port_alone = *port && !port[strspn(port, G_CSET_DIGITS)];
    const char *listen = is_port_alone ? arena_format(arena, "127.0.0.1:%s", port) : http->listen;
    return address_parse(listen, 9464, &http->address, arena, error);
}

static const struct setting http_settings[] = {
    {SETTING("listen", SETTING_STRING, struct http_settings, listen), .fallback = "127.0.0.1:9464",
     .help = "Where `/metrics`, `/healthz`, `/readyz` and `/status` are served. They are read-only and need "
             "no login."},
    {0},
};
static const struct setting_section http_section = {sizeof(struct http_settings), http_settings, finish_http};

static const char *const log_formats[] = {"text", "json", NULL};
static const struct setting log_settings[] = {
    {SETTING("level", SETTING_CHOICE, struct log_settings, level), .choices = log_level_names,
     .fallback = "info", .help = "The lowest level that is logged. `debug` includes librdkafka's log."},
    {SETTING("format", SETTING_CHOICE, struct log_settings, format), .choices = log_formats,
     .fallback = "text", .help = "The form of each line on standard error."},
    {0},
};
static const struct setting_section log_section = {sizeof(struct log_settings), log_settings, NULL};

static const struct setting shared_settings[] = {
    {SETTING("shutdown_timeout", SETTING_DURATION, struct configuration, shutdown_timeout_ms),
     .fallback = "25s", .most = "1h",
     .help = "How long SIGTERM waits for pending work. What is left is done after the next start."},
    {SETTING("alert_after", SETTING_DURATION, struct configuration, alert_after_ms), .fallback = "30s",
     .least = "1s", .most = "24h",
     .help = "How long work may be overdue, or a partition unreadable, before that is reported as a problem. "
             "Configured delays don't count."},
    {SETTING("kafka", SETTING_SECTION, struct configuration, kafka), .section = &kafka_section,
     .help = "The Kafka cluster."},
    {SETTING("redis", SETTING_SECTION, struct configuration, redis), .section = &redis_section,
     .help = "The cache: one server, Sentinel or a Cluster, of Redis or Valkey."},
    {SETTING("mysql", SETTING_SECTION, struct configuration, mysql), .section = &mysql_section,
     .help = "The database: MySQL or MariaDB."},
    {SETTING("http", SETTING_GROUP, struct configuration, http), .section = &http_section,
     .help = "The service's HTTP port."},
    {SETTING("log", SETTING_GROUP, struct configuration, log), .section = &log_section,
     .help = "The service's log."},
};

const struct setting_section *configuration_section(void)
{
    static struct setting settings[G_N_ELEMENTS(shared_settings) + MOST_PARTS + 1];
    static const struct setting_section section = {sizeof(struct configuration), settings, NULL};
    memcpy(settings, shared_settings, sizeof shared_settings);
    for (size_t i = 0; parts_all()[i]; i++) {
        const struct part *part = parts_all()[i];
        settings[G_N_ELEMENTS(shared_settings) + i] = (struct setting){
            .name = part->name,
            .type = SETTING_SECTION,
            .offset = offsetof(struct configuration, part_settings) + i * sizeof(void *),
            .section = part->section,
            .help = part->help,
        };
    }
    return &section;
}

const struct configuration *configuration_load(const char *path, struct error *error)
{
    struct configuration *configuration = g_atomic_rc_box_new0(struct configuration);
    configuration->path = arena_copy(&configuration->arena, text_from(path)).data;
    if (config_read_file(path, configuration_section(), configuration, &configuration->arena, error))
        return configuration;
    configuration_release(configuration);
    return NULL;
}

const struct configuration *configuration_hold(const struct configuration *configuration)
{
    return g_atomic_rc_box_acquire((struct configuration *)configuration);
}

static void clear(void *configuration)
{
    arena_free(&((struct configuration *)configuration)->arena);
}

void configuration_release(const struct configuration *configuration)
{
    if (configuration)
        g_atomic_rc_box_release_full((struct configuration *)configuration, clear);
}

const void *configuration_part_settings(const struct configuration *configuration, const char *part_name)
{
    for (size_t i = 0; parts_all()[i]; i++) {
        if (strcmp(parts_all()[i]->name, part_name) == 0)
            return configuration->part_settings[i];
    }
    return NULL;
}

bool configuration_require(const void *section, const char *name, const char *user, struct error *error)
{
    return section || error_set(error, "%s needs the section \"%s\" in the configuration", user, name);
}

bool configuration_validate_service(const struct configuration *configuration, struct error *error)
{
    bool has_work = false;
    for (size_t i = 0; parts_all()[i]; i++) {
        if (!configuration->part_settings[i])
            continue;
        has_work = true;
        if (!parts_all()[i]->validate(configuration, error))
            return error_prefix(error, "%s", configuration->path);
    }
    return has_work ||
           error_set(error, "%s: there is nothing to do: add the section \"invalidate\" or \"write_behind\"",
                     configuration->path);
}

static const struct part *parts[MOST_PARTS + 1];
static size_t part_count;

void part_register(const struct part *part)
{
    g_assert(part_count < MOST_PARTS);
    size_t at = part_count++;
    for (; at > 0 && strcmp(parts[at - 1]->name, part->name) > 0; at--)
        parts[at] = parts[at - 1];
    parts[at] = part;
}

const struct part *const *parts_all(void)
{
    return parts;
}
