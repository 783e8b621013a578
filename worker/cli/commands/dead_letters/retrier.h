#pragma once

#include "worker/cli/commands/dead_letters/letter.h"

/* Carries out refused invalidations. A delete-cache message goes back to its topic. Nothing may be written to
 * a topic of change events, so their keys go to a deleter. */
struct retrier *retrier_new(const struct configuration *configuration, bool is_dry_run);
void retrier_free(struct retrier *retrier);

/* `effect` is as it was stored with the letter, or "". On failure, the error says why. Otherwise the
 * letter is done at the next flush, unless that gives a refusal for `ticket`. */
MUST_CHECK bool retrier_retry(struct retrier *retrier, const struct letter *letter, const char *topic,
                              const char *effect, size_t ticket, struct error *error);
/* The memory that waits for the next flush. */
size_t retrier_bytes(const struct retrier *retrier);

/* Waits until Kafka has the messages that were sent back, and Redis both deletes of the others' keys. */
MUST_CHECK bool retrier_flush(struct retrier *retrier,
                              void (*refused)(void *context, size_t ticket, const char *reason),
                              void *context, struct error *error);
