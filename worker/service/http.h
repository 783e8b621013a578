#pragma once

#include <cJSON.h>
#include <event2/event.h>

#include "common/config/url.h"

/* What the endpoints ask of the service. */
struct http_view {
    bool (*is_ready)(void *service);
    cJSON *(*describe)(void *service);
    void *service;
};

/* Serves /metrics, /healthz, /readyz and /status. The view must outlive the result, which evhttp_free closes.
 */
struct evhttp *http_start(struct event_base *base, struct address address, const struct http_view *view,
                          struct error *error);
