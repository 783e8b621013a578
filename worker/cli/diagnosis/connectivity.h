/* Whether each configured server answers and accepts the account, for `check` and `status`. */
#pragma once

#include "common/thread.h"
#include "worker/config/configuration.h"

enum connectivity_kind { CONNECTIVITY_KAFKA, CONNECTIVITY_REDIS, CONNECTIVITY_MYSQL, CONNECTIVITY_KINDS };

struct connectivity {
    const char *kind; /* "kafka", as in /status; NULL if the configuration has no such server */
    const char *title;
    const char *address;
    bool is_up;
    const char *detail;  /* what it is when it is up, or else the cause */
    const char *advice;  /* how to mend it, when it is down */
    const char *caution; /* may be NULL: it is up, but this could change that; `advice` goes with it */

    /* Private. */
    const struct configuration *configuration;
    struct thread thread;
    struct arena arena;
};

/* Tries the servers side by side, so it blocks for about one time-out. Returns one for each kind, which last
 * as long as the arena. */
const struct connectivity *connectivity_try_servers(const struct configuration *configuration,
                                                    struct arena *arena);

/* Logs in at the configured brokers, then at each address that the cluster advertises. */
void connectivity_try_kafka(const struct kafka_settings *settings, struct connectivity *connectivity);
