#pragma once

#include "worker/session/session.h"

/* Moves cold keys from Redis to the archive table. */
struct archiving {
    struct text prefix;
    int64_t least_idle_ms;
    bool ignores_replicas;
    bool dry_run;
    struct pacer pacer;

    int64_t scanned, archived, bytes, changed, too_big, unjudged;
};

/* The counts hold after a failure too. */
MUST_CHECK bool archive_store(struct session *session, struct archiving *archiving, struct error *error);
