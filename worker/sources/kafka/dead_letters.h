#pragma once

#include "worker/engine/engine.h"

/* Keeps what could not be carried out in the dead-letter topic. The offset stays open until Kafka has the
 * letter. */

struct dead_letters *dead_letters_new(struct event_base *base, const struct configuration *configuration,
                                      struct engine *engine);
void dead_letters_free(struct dead_letters *letters);

/* Copies the letter and holds its range. A message that is being redone already has its letter, and is only
 * counted. */
void dead_letters_send(struct dead_letters *letters, const struct dead_letter *letter);

struct dead_letter_status {
    const char *topic;
    size_t pending;
    size_t bytes_of_keys; /* of pending letters about refused keys */
    size_t repeated;      /* passed over as already kept */
    bool is_failing;
    struct error last_reason; /* of a letter that was sent or passed over */
};

const struct dead_letter_status *dead_letters_status(const struct dead_letters *letters);
double dead_letters_total(void);
