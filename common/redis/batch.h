#pragma once

#include <glib.h>

#include "common/redis/client.h"

/* Collects Redis calls and sends them together. A zeroed one is ready to use. */
struct redis_batch {
    GArray *calls;
    struct arena arena; /* for the callers' words too */
};

/* Copies the list of words, but not their bytes. */
void redis_batch_add(struct redis_batch *redis_batch, struct text key, struct redis_command command);
/* For a script that takes one key. */
void redis_batch_add_script(struct redis_batch *redis_batch, const struct redis_script *script,
                            struct text key, struct redis_command arguments);
/* For a script that takes several keys, of one slot. `keys` starts with their number. */
void redis_batch_add_script_of_keys(struct redis_batch *redis_batch, const struct redis_script *script,
                                    struct redis_command keys, struct redis_command arguments);
struct text redis_batch_number(struct redis_batch *redis_batch, int64_t number);

/* True if each call got a reply, be it an error. */
MUST_CHECK bool redis_batch_send(struct redis_batch *redis_batch, struct redis_client *client,
                                 struct error *error);
/* Also fails on an error reply. */
MUST_CHECK bool redis_batch_run(struct redis_batch *redis_batch, struct redis_client *client,
                                struct error *error);

size_t redis_batch_size(const struct redis_batch *redis_batch);
/* NULL if none came. */
const redisReply *redis_batch_reply(const struct redis_batch *redis_batch, size_t index);
/* `fallback` unless the reply is an integer. */
int64_t redis_batch_integer(const struct redis_batch *redis_batch, size_t index, int64_t fallback);

/* Drops the calls and their replies. */
void redis_batch_reset(struct redis_batch *redis_batch);
void redis_batch_free(struct redis_batch *redis_batch);

/* Declares one that is freed at the end of its block. */
#define AUTO_REDIS_BATCH(name) __attribute__((cleanup(redis_batch_free))) struct redis_batch name = {0}
