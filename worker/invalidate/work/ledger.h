#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "worker/invalidate/work/progress_log.h"

/* Tracks which of one partition's offsets still have work open. Work finishes in any order. */

struct ledger {
    char *topic;
    int32_t partition;
    int64_t position;              /* the next offset to read */
    int64_t origin;                /* nothing below it was ever meant to be read */
    struct kafka_position checked; /* the latest one that names its last message; `position` between runs */
    struct progress_log log;
    int64_t rewound_to; /* where it went back to when the log was cut short, or 0 */
    bool is_redo;       /* its messages were read once before */
    bool has_fed_rules; /* a message has named a key */
    bool is_abandoned;  /* its owner is gone; it lasts until its last claim is released */
    GQueue claims;
};

/* Keeps a run of offsets open until its last holder releases it. */
struct claim {
    struct ledger *ledger;
    int64_t first_offset;
    int64_t next_offset;
    struct kafka_position start; /* the ledger's `checked` when the claim was made */
    int64_t timestamp_ms;        /* of its first message; 0 if unknown */
    unsigned holders;
    GList link;
    int64_t due_ms; /* monotonic: when the last of its delays ends, or else when it was first seen */
    bool is_gap;    /* its offsets were lost */
    bool is_paced;  /* only paced sweeps hold it, which are never late however long they take */
};

struct ledger *ledger_new(const char *topic, int32_t partition, int64_t position);
void ledger_abandon(struct ledger *ledger);

/* Claims the offsets from the position up to `next_offset`, and moves the position there. */
struct claim *ledger_claim(struct ledger *ledger, int64_t next_offset, int64_t timestamp_ms);
/* Moves the position past offsets that hold no work; it never moves back. */
void ledger_skip_to(struct ledger *ledger, int64_t next_offset);
/* NULL if no work is open. */
const struct claim *ledger_oldest_claim(const struct ledger *ledger);
/* The same, leaving out paced claims. */
const struct claim *ledger_oldest_unpaced_claim(const struct ledger *ledger);
/* Everything below this offset is done. */
int64_t ledger_done(const struct ledger *ledger);
/* The same, or a little before, in a form that can be stored and checked. */
struct kafka_position ledger_done_position(const struct ledger *ledger);

/* Call it regularly. The longest that the work of a message has gone on past its delays. */
int64_t ledger_overdue_ms(struct ledger *ledger, int64_t now_ms);

/* A paced claim on the same offsets. */
struct claim *claim_copy_as_paced(struct claim *claim);
struct claim *claim_hold(struct claim *claim);
void claim_release(struct claim *claim);
