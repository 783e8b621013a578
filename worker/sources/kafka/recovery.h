/* Where a partition is read from: when it is assigned, and after its reader has stopped. No I/O. */
#pragma once

#include "common/kafka/offsets.h"
#include "common/kafka/reader.h"
#include "worker/engine/pending/offset_tracker.h"

enum recovery_state {
    RECOVERY_LOCATING, /* waits for its offsets */
    RECOVERY_READING,
    RECOVERY_REWINDING,  /* the log is another: tries earlier and earlier places, until one is the same */
    RECOVERY_RELOCATING, /* none was, so it waits for its offsets to start from the oldest */
};

struct recovery {
    enum recovery_state state;
    int64_t newest_ms; /* from a commit of release 0.1, until the start is known */
};

enum recovery_action {
    RECOVERY_WAIT,
    RECOVERY_LOCATE,   /* drop the tracker, if there is one, and ask for the offsets at once */
    RECOVERY_RESUME,   /* read from the commit, with a tracker like `model` */
    RECOVERY_RESTART,  /* the same from another place */
    RECOVERY_PASS_GAP, /* go on after the offsets that are lost */
};

/* Each may fill in the token, the origin, the log and `rewound_to` of `model`. `start` is the place for a
 * partition with no commit, or NULL while that is unknown. */
enum recovery_action recovery_on_offsets(struct recovery *recovery, const struct kafka_offsets *offsets,
                                         const struct log_position *start, struct offset_tracker *model);
enum recovery_action recovery_on_stop(struct recovery *recovery, const struct offset_tracker *tracker,
                                      const struct log_stop *stop, struct offset_tracker *model);
void recovery_on_checked(struct recovery *recovery);
