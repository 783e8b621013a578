#pragma once

#include "worker/session/session.h"

/* Moves keys from the archive table back to Redis, with what is left of their TTLs. It overwrites none. */
struct restoring {
    bool dry_run;
    bool keeps_rows;
    bool takes_invalidated; /* also keys that an invalidation rule covers, which may have gone stale meanwhile
                             */
    struct pacer pacer;

    int64_t found, restored, existing, expired, invalidated, reserved;
};

/* Restores one key, or all that start with `name`. The counts add up over calls, and hold after a failure
 * too. Call archive_table_open first. */
MUST_CHECK bool archive_restore(struct session *session, struct restoring *restoring, struct text name,
                                bool is_prefix, struct error *error);
