#pragma once

#include <event2/event.h>

#include "worker/config/configuration.h"
#include "worker/engine/pending/budget.h"
#include "worker/engine/pending/offset_tracker.h"
#include "worker/sources/source.h"

/* Keeps what could not be carried out in the dead-letter topic. The offset stays open until Kafka has the
 * letter. */

struct dead_letters *dead_letters_new(struct event_base *base, const struct configuration *configuration,
                                      struct budget *budget, bool dry_run);
void dead_letters_free(struct dead_letters *letters);

/* Copies the letter and holds its range. A message that is being redone already has its letter, and is only
 * counted. */
void dead_letters_send(struct dead_letters *letters, const struct dead_letter *letter);

const char *dead_letters_topic(const struct dead_letters *letters);
size_t dead_letters_pending(const struct dead_letters *letters);
bool dead_letters_are_failing(const struct dead_letters *letters);
/* The memory taken by pending letters about refused keys. */
size_t dead_letters_bytes_of_keys(const struct dead_letters *letters);
/* For a command that reports refused keys itself. */
void dead_letters_pass_over_keys(struct dead_letters *letters);
/* How many were passed over as already kept, and the reason of the latest letter of either kind. */
size_t dead_letters_repeated(const struct dead_letters *letters);
const char *dead_letters_last_reason(const struct dead_letters *letters);
double dead_letters_total(void);
