/* The text of a first configuration. */
#pragma once

#include "common/mysql/catalog.h"

struct init_template {
    const char *brokers;      /* NULL for no Kafka */
    const char *group;        /* NULL for a new one */
    const char *change_topic; /* NULL to read the binlog */
    struct url redis, mysql;
    const struct mysql_table *tables;
    size_t table_count;
};

/* A YAML string that the configuration's reader gives back as `text`. */
const char *init_template_quote(const char *text, struct arena *arena);

/* The URL as a YAML string, with ${variable} in place of its password if it has one. */
const char *init_template_quote_url(const struct url *url, const char *variable, struct arena *arena);

/* Returns how many of the tables got a rule. */
size_t init_template_render(const struct init_template *init_template, GString *out);
