#pragma once

#include <cJSON.h>

#include "worker/config/configuration.h"
#include "worker/engine/redis/router.h"
#include "worker/rules/protected_keys.h"

/* Carries out lookups beside the loop, and submits the keys that they find. Each rule has queues of its own.
 *
 * A lookup is due once MySQL shows its change, and the keys that it then finds are deleted twice. It is also
 * made early, as soon as the change arrives, unless it would have to wait. */

struct lookup_runner_options {
    const struct router *router;
    struct budget *budget;
    const struct protected_keys *protected_keys;
    size_t most_targets_per_op;
    void (*submit)(void *context, struct op_queue *ops);
    void (*acknowledged)(void *context, struct delete_op *lookup, int64_t found);
    void *context;
};

/* The configuration needs `mysql`, and must outlive it. */
struct lookup_runner *lookup_runner_new(struct event_base *base, const struct configuration *configuration,
                                        const struct lookup_runner_options *options);
/* After all that can hold its ops. Finishes the lookups that it holds. */
void lookup_runner_free(struct lookup_runner *runner);

void lookup_runner_submit(struct lookup_runner *runner, struct delete_op *lookup);

/* These four allow NULL. */
void lookup_runner_reload(struct lookup_runner *runner, const struct configuration *configuration);
bool lookup_runner_is_stuck(const struct lookup_runner *runner);
/* The lookups that wait to be read in pages. */
size_t lookup_runner_paged(const struct lookup_runner *runner);
/* Adds its members to the part's status. */
void lookup_runner_describe(const struct lookup_runner *runner, cJSON *status);
