#pragma once

#include "worker/invalidate/cache/cache.h"

/* Local caches serve only while the broadcast stream exists. This creates it and renews its expiry, so it is
 * gone soon after the last worker that broadcasts, and no local cache can go on trusting a silence. */
struct anchor *anchor_new(struct event_base *base, const struct cache *cache);
/* Call it before each announcement. A command may end before the first renewal is due, and would leave a
 * stream that never expires. */
void anchor_prepare(struct anchor *anchor);
/* NULL is allowed. */
void anchor_free(struct anchor *anchor);
