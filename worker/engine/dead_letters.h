#pragma once

#include "common/timer.h"
#include "worker/engine/pending/delete_op.h"
#include "worker/sources/source.h"

/* Keeps what could not be carried out, until the source's store has it. Its offset stays open as long. */

struct kept_letter {
    struct dead_letter letter;
    size_t original_size; /* of the value, which a store may cut */
    bool was_sent_alone;
    size_t charged;
    struct arena arena;
};

/* A store begins with this, and sets the first three members. */
struct dead_letters {
    const char *place;  /* its topic or key */
    struct timer *send; /* takes letters from `unsent`, to discard each or to retry it */
    void (*free)(struct dead_letters *letters);

    struct budget *budget; /* these three are set by the engine */
    bool is_dry_run, is_replay;

    GQueue unsent;
    size_t pending;
    size_t bytes_of_keys; /* of pending letters about refused keys */
    size_t repeated;      /* passed over as already kept */
    bool is_failing;
    struct error last_reason; /* of a letter that was kept or passed over */
    int64_t quiet_until_ms;
};

enum { DEAD_LETTER_RETRY_MS = 1000 };

/* Copies the letter and holds its range. A message that is being redone already has its letter, and is only
 * counted. */
void dead_letters_keep(struct dead_letters *letters, const struct dead_letter *letter);
double dead_letters_total(void);

/* For the store. */
void dead_letters_discard(struct dead_letters *letters, struct kept_letter *kept);
void dead_letters_retry(struct dead_letters *letters, struct kept_letter *kept, const char *reason);
/* Discards the unsent letters and frees the timer. */
void dead_letters_clear(struct dead_letters *letters);
