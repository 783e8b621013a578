/* Finds where a stream with no checkpoint starts. */
#pragma once

#include "worker/write_behind/intake.h"
#include "worker/write_behind/stream/access.h"

/* Records the start in the intake. `order` is the last one taken. After a failure, the access says why. */
MUST_CHECK bool stream_start(struct intake *intake, struct stream_access *access,
                             const struct start_order *order);
