#pragma once

#include "worker/config/configuration.h"
#include "worker/rules/effect.h"

/* Deletes that come from no Kafka message, as a command's do. They go through the same engine as the rest, so
 * they are paced, made twice, broadcast, and follow a migration. It blocks, and is for one thread. */
struct deleter;

struct deleter_options {
    const char *name;                   /* the part in the log and /status, and the rule in the metrics */
    bool (*is_stopping)(void *context); /* optional: asked often while it runs */
    void *context;
};

/* The configuration needs `redis`, and must outlive it. Without `invalidate`, that section's defaults apply.
 */
struct deleter *deleter_new(const struct configuration *configuration, const struct deleter_options *options);
/* NULL is allowed. */
void deleter_free(struct deleter *deleter);

/* Copies the effects as one request, and returns its number. It touches no server. */
size_t deleter_add(struct deleter *deleter, const struct effect *effects, size_t count);
/* The memory that the requests take. */
size_t deleter_bytes(const struct deleter *deleter);

/* Carries out the requests, once, and returns when the second deletes are done. Fails if it is stopped, or
 * after 15 s without progress. */
MUST_CHECK bool deleter_run(struct deleter *deleter, struct error *error);
/* After a run: why one of the request's keys was protected, or refused by Redis. NULL if none was. */
const char *deleter_refusal(const struct deleter *deleter, size_t request);

/* All of the above for one list of keys, with the delay of `invalidate.second_delete_after` unless
 * `is_once`. A refusal is a failure, though the other keys are deleted. */
MUST_CHECK bool deleter_delete_keys(const struct configuration *configuration,
                                    const struct deleter_options *options, const struct text *keys,
                                    size_t count, bool is_once, struct error *error);
