/* Finds where a stream with no checkpoint starts. */
#pragma once

#include "worker/write_behind/stream/access.h"
#include "worker/write_behind/wal_appender.h"

/* Records the start in the appender. `order` is the last one taken. After a failure, the access says why. */
MUST_CHECK bool stream_start(struct wal_appender *appender, struct stream_access *access,
                             const struct seek_request *seek);
