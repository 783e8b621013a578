/* Finds where to read a stream from. After a failure, the access says why. */
#pragma once

#include "worker/write_behind/stream/rejoin.h"
#include "worker/write_behind/wal_appender.h"

/* For a stream with no checkpoint: records its start in the appender. `seek` is the last request taken. */
MUST_CHECK bool stream_start(struct wal_appender *appender, struct stream_access *access,
                             const struct seek_request *seek);

/* Takes the rejoin to its end. If that leaves a `cause`, the appender has been told of the stop. */
MUST_CHECK bool stream_rejoin(struct wal_appender *appender, struct stream_access *access,
                              const struct seek_request *seek, struct rejoin *rejoin);
