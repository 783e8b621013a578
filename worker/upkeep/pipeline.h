#pragma once

#include <glib.h>

#include "common/redis/client.h"

/* Collects Redis calls and sends them together. A zeroed one is ready to use. */
struct pipeline {
    GArray *calls;
    struct arena arena; /* for the callers' words too */
};

/* Copies the list of words, but not their bytes. */
void pipeline_add(struct pipeline *pipeline, struct text key, struct redis_command command);
/* For a script that takes one key. */
void pipeline_add_script(struct pipeline *pipeline, const struct redis_script *script, struct text key,
                         struct redis_command arguments);
/* For a script that takes a second key, of the same slot. */
void pipeline_add_script_beside(struct pipeline *pipeline, const struct redis_script *script, struct text key,
                                struct text second_key, struct redis_command arguments);
struct text pipeline_number(struct pipeline *pipeline, int64_t number);

/* True if each call got a reply, be it an error. */
MUST_CHECK bool pipeline_send(struct pipeline *pipeline, struct redis_client *client, struct error *error);
/* Also fails on an error reply. */
MUST_CHECK bool pipeline_run(struct pipeline *pipeline, struct redis_client *client, struct error *error);

size_t pipeline_size(const struct pipeline *pipeline);
/* NULL if none came. */
const redisReply *pipeline_reply(const struct pipeline *pipeline, size_t index);
/* `fallback` unless the reply is an integer. */
int64_t pipeline_integer(const struct pipeline *pipeline, size_t index, int64_t fallback);

/* Drops the calls and their replies. */
void pipeline_reset(struct pipeline *pipeline);
void pipeline_free(struct pipeline *pipeline);
