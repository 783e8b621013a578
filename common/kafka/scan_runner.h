/* Runs rounds of work with a scan that shows EVERYTHING, off the loop. The scan is kept from one round to the
 * next, because each new one logs in, and with OIDC fetches a token. */
#pragma once

#include <event2/event.h>

#include "common/kafka/scan.h"

/* `work` blocks, and returns false if Kafka left something unanswered. It is left out if no scan can be
 * opened. `done` follows on the loop either way. */
struct scan_runner *scan_runner_new(const struct kafka_settings *settings, const char *group_id,
                                    struct event_base *base,
                                    bool (*work)(void *context, struct kafka_scan *scan),
                                    void (*done)(void *context), void *context);
/* Cancels a round that is under way, without a call of `done`. */
void scan_runner_free(struct scan_runner *runner);

/* Not again before `done`. */
void scan_runner_start(struct scan_runner *runner);
