#pragma once

#include "worker/config/configuration.h"
#include "worker/engine/lookups/reader.h"
#include "worker/engine/lookups/sizing.h"
#include "worker/engine/pending/delete_op.h"

/* One round trip of lookups: from ops to the effects of their rows. It is made on the loop, and then run on
 * another thread, which only reads the ops. */

enum lookup_outcome {
    LOOKUP_ANSWERED,
    LOOKUP_HAS_MORE_ROWS, /* the effects are those of some */
    LOOKUP_REFUSED,       /* because of some value in the round */
    LOOKUP_FAILED,
};

struct lookup_item {
    struct delete_op *op;
    const struct rule_settings *settings; /* that the op was made with */
    bool is_retired;                      /* those have been replaced */

    enum lookup_outcome outcome;
    size_t first_effect, effect_count;
};

struct lookup_trip {
    struct lookup_reader *reader;
    const struct protected_keys *protected_keys;
    struct lookup_sizing sizing;
    struct lookup_cursor *cursor; /* if set, the one item's next page is read */
    GArray *items;
    int64_t newest_ms; /* when the last of their changes had arrived; 0 if all are early */

    struct lookup_round round;
    GArray *effects;
    struct arena arena;
    bool has_swept;
    bool has_failed, may_pass; /* the latter: with nothing changed by anyone */
    struct error error;
};

void lookup_trip_run(struct lookup_trip *trip);
