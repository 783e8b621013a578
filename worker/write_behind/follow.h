/* The rule that makes writes land exactly once: which of a record's messages come next after a checkpoint. */
#pragma once

#include "worker/write_behind/wal/format.h"

enum follow_verdict {
    FOLLOW_NEXT,     /* the record carries on from the checkpoint */
    FOLLOW_COVERED,  /* the checkpoint is past all of it */
    FOLLOW_DETACHED, /* messages are missing between the two, or they come from different histories */
    FOLLOW_ASIDE, /* only from flush_plan.h: it is of another history, and has been dealt with out of order */
};

/* Whether the checkpoint is past the record's place, which doesn't prove that its messages landed: that is
 * for history/fate.h. Needs only the record's header. */
bool follow_is_covered(const struct wal_record *record, const struct position *checkpoint);

/* With FOLLOW_NEXT, *first is the offset in the body of the first message that the checkpoint doesn't cover.
 */
enum follow_verdict follow_record(const struct wal_record *record, const struct position *checkpoint,
                                  size_t *first);
