#include "worker/invalidate/cache/anchor.h"

#include "common/embed.h"
#include "common/key_names.h"
#include "common/redis/lease.h"
#include "common/timer.h"

EMBED_TEXT(anchor_script, "worker/invalidate/cache/anchor.lua");

enum { RENEWAL_MS = 500 };
#define LIFETIME_MS "15000" /* outlasts a restart */

struct anchor {
    const struct cache *cache;
    struct timer *renewal;
    bool has_renewed;
};

/* A failure needs no answer: the stream then expires, which is the safe outcome. */
static void renew(void *context)
{
    struct anchor *anchor = context;
    const struct text stream = TEXT(BROADCAST_STREAM);
    struct node *node = cache_owner_of(anchor->cache, cache_slot_of(anchor->cache, stream));
    struct lease_token nonce = lease_token_new();
    anchor->has_renewed = node && node->state == NODE_UP;
    if (anchor->has_renewed)
        redis_link_send(node->link,
                        REDIS_COMMAND(TEXT("EVAL"), text_from(anchor_script), TEXT("1"), stream,
                                      text_from(nonce.digits), TEXT(LIFETIME_MS)),
                        NULL, NULL);
    timer_fire_within(anchor->renewal, RENEWAL_MS);
}

struct anchor *anchor_new(struct event_base *base, const struct cache *cache)
{
    struct anchor *anchor = g_new(struct anchor, 1);
    *anchor = (struct anchor){.cache = cache, .renewal = timer_new(base, renew, anchor)};
    timer_fire_within(anchor->renewal, RENEWAL_MS);
    return anchor;
}

void anchor_prepare(struct anchor *anchor)
{
    if (!anchor->has_renewed)
        renew(anchor);
}

void anchor_free(struct anchor *anchor)
{
    if (!anchor)
        return;
    timer_free(anchor->renewal);
    g_free(anchor);
}
