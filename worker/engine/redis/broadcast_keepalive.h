#pragma once

#include "worker/engine/redis/router.h"

/* Local caches serve only while the broadcast stream exists. This creates it and renews its expiry, so it is
 * gone soon after the last worker that broadcasts, and no local cache can go on trusting a silence. */
struct keepalive *keepalive_new(struct event_base *base, const struct router *router);
/* Call it before each announcement. A command may end before the first renewal is due, and would leave a
 * stream that never expires. */
void keepalive_prepare(struct keepalive *keepalive);
/* NULL is allowed. */
void keepalive_free(struct keepalive *keepalive);
