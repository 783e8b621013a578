#pragma once

#include "client/settings.h"

/* Stands between the readers and the database: a cap on the loads in progress, and a circuit breaker. */
struct load_gate *load_gate_new(const struct client_settings *settings);
void load_gate_free(struct load_gate *gate);

/* Runs `load`, unless the breaker is open or no turn comes within `wait_ms`. True if it ran and worked. */
MUST_CHECK bool load_gate_run(struct load_gate *gate, int64_t wait_ms, bool (*load)(void *context),
                              void *context, struct error *error);
