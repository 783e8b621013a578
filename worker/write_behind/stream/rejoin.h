/* Finds where to go on when a stream no longer has the last entry that was read from it: Redis restarted or
 * failed over to an older copy, or someone else trimmed the stream. */
#pragma once

#include "worker/write_behind/stream/access.h"
#include "worker/write_behind/wal_appender.h"

enum rejoin_outcome {
    REJOIN_FOUND,   /* every entry after *from is new */
    REJOIN_STOPPED, /* entries may be lost; the appender has been told why */
    REJOIN_FAILED,  /* Redis didn't answer */
};

/* `is_last_reader` tells that this instance read up to the head, so that no other WAL has entries beyond it.
 * `wal_resumes_at` is as in the last start order. */
enum rejoin_outcome rejoin_find(struct wal_appender *appender, struct stream_access *access,
                                bool is_last_reader, const struct position *wal_resumes_at,
                                struct position *from);
