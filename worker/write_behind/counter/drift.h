/* What a Redis counter should hold, given its cell in MySQL and the writes on their way there. No I/O. */
#pragma once

#include "worker/write_behind/apply/write.h"

enum counter_action { COUNTER_LOAD, COUNTER_CHECK, COUNTER_MEND };

enum counter_outcome {
    COUNTER_RIGHT,
    COUNTER_LOADED,
    COUNTER_LIVE, /* so it wasn't loaded */
    COUNTER_OFF,
    COUNTER_MENDED,
    COUNTER_MISSING,
    COUNTER_UNREADABLE, /* it, or its cell, is no whole number that reserve.lua takes */
    COUNTER_OUTCOMES,
};

/* What the entries after the checkpoint do to one cell. Zeroed, there are none. */
struct pending_steps {
    int64_t taken, given; /* neither is negative */
    bool is_unknown;      /* one of them is no plain step */
};

/* `write` is to the cell's row. */
void pending_steps_add(struct pending_steps *steps, const struct write *write, const struct column *column);

struct counter_verdict {
    enum counter_outcome outcome;
    int64_t found, wanted; /* for a counter that is loaded, off or mended */
    bool is_final;         /* if not, look again when more writes have landed */
};

/* `counter` has no data if the key is missing. It was read when the last of the `steps` was the stream's
 * last entry. */
struct counter_verdict counter_judge(enum counter_action action, struct text counter, struct text cell,
                                     const struct pending_steps *steps);
