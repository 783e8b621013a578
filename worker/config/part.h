#pragma once

#include <cJSON.h>

#include "common/config/setting.h"
#include "common/findings.h"

struct configuration;
struct session;

/* A piece of the service with its own top-level section and its own threads. It runs when its section is
 * present. The functions are called on the main thread, apart from `stop`, and none may wait for a server,
 * apart from `check` and `await_writes`, which are for other threads. */
struct part {
    const char *name; /* of its section */
    const char *help;
    const struct setting_section *section;
    /* Checks, offline, that the rest of the configuration has what this part needs in order to run. */
    bool (*validate)(const struct configuration *configuration, struct error *error);
    /* Examines the servers for the `check` command. */
    void (*check)(const struct configuration *configuration, struct findings *findings);
    /* Optional. Waits until MySQL has the writes that this part has been sent so far. */
    bool (*await_writes)(struct session *session, struct error *error);

    /* Returns the running part's state, or NULL. This configuration outlives the part. */
    void *(*start)(const struct configuration *configuration, bool dry_run, struct error *error);
    /* Optional. A part without it never holds the service back. */
    bool (*is_ready)(void *running);
    /* Adds members to the part's object in /status. */
    void (*describe)(void *running, cJSON *status);
    /* Optional. Refuses a change that would otherwise be passed over until a restart, and leave keys stale.
     */
    bool (*may_reload)(const struct configuration *old, const struct configuration *fresh,
                       struct error *error);
    /* Optional. Takes what can change while running from a valid new configuration; keep it with
     * configuration_hold. */
    void (*reload)(void *running, const struct configuration *configuration);
    /* Finishes what it can by the monotonic deadline and frees the state. The parts stop side by side, each
     * on a thread of its own; the process exits without one that is still stuck shortly after the deadline.
     */
    void (*stop)(void *running, int64_t deadline_ms);
};

/* At file scope: PART(my_part) = {.name = ...}; */
#define PART(variable) \
    static const struct part variable; \
    __attribute__((constructor)) static void register_##variable(void) \
    { \
        part_register(&(variable)); \
    } \
    static const struct part variable

enum { MOST_PARTS = 8 };

void part_register(const struct part *part);
/* In name order, ending with NULL. */
const struct part *const *parts_all(void);
