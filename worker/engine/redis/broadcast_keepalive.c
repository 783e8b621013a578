#include "worker/engine/redis/broadcast_keepalive.h"

#include "common/embed.h"
#include "common/key_names.h"
#include "common/redis/lease.h"
#include "common/timer.h"

EMBED_TEXT(keepalive_script, "worker/engine/redis/broadcast_keepalive.lua");

enum { RENEWAL_MS = 500 };
#define LIFETIME_MS "15000" /* outlasts a restart */

struct keepalive {
    const struct router *router;
    struct timer *renewal;
    bool has_renewed;
};

/* A failure needs no answer: the stream then expires, which is the safe outcome. */
static void renew(void *context)
{
    struct keepalive *keepalive = context;
    const struct text stream = TEXT(BROADCAST_STREAM);
    struct node *node = router_owner_of(keepalive->router, router_slot_of(keepalive->router, stream));
    struct lease_token nonce = lease_token_new();
    keepalive->has_renewed = node && node->state == NODE_UP;
    if (keepalive->has_renewed)
        redis_link_send(node->link,
                        REDIS_COMMAND(TEXT("EVAL"), text_from(keepalive_script), TEXT("1"), stream,
                                      text_from(nonce.digits), TEXT(LIFETIME_MS)),
                        NULL, NULL);
    timer_fire_within(keepalive->renewal, RENEWAL_MS);
}

struct keepalive *keepalive_new(struct event_base *base, const struct router *router)
{
    struct keepalive *keepalive = g_new(struct keepalive, 1);
    *keepalive = (struct keepalive){.router = router, .renewal = timer_new(base, renew, keepalive)};
    timer_fire_within(keepalive->renewal, RENEWAL_MS);
    return keepalive;
}

void keepalive_prepare(struct keepalive *keepalive)
{
    if (!keepalive->has_renewed)
        renew(keepalive);
}

void keepalive_free(struct keepalive *keepalive)
{
    if (!keepalive)
        return;
    timer_free(keepalive->renewal);
    g_free(keepalive);
}
