#pragma once

#include <event2/bufferevent.h>

#include "common/redis/settings.h"

typedef void dialer_done(void *context, struct bufferevent *stream, const struct error *failure);

/* Opens one connection: looks the name up off the loop, tries each of its addresses, and sets up verified
 * TLS. `done` is called once, never before this returns, with the stream or else NULL and the reason; the
 * dialer is then gone. */
struct dialer *dialer_start(struct event_base *base, const struct redis_settings *settings,
                            struct address address, dialer_done *done, void *context);
/* NULL is allowed. */
void dialer_abandon(struct dialer *dialer);

/* Says why a stream reported these BEV_EVENT flags. */
void dialer_explain(struct bufferevent *stream, short events, struct error *error);
