#include "worker/service/http.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/http.h>
#include <event2/listener.h>

#include "common/clock.h"
#include "common/metrics.h"
#include "common/secret.h"

enum { LARGEST_REQUEST = 16 * 1024, CLIENT_TIMEOUT_SECONDS = 10, ACCEPT_PAUSE_MS = 200 };

static void reply(struct evhttp_request *request, int code, const char *type, const char *body)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", type);
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        evbuffer_add(evhttp_request_get_output_buffer(request), body, strlen(body));
    evhttp_send_reply(request, code, NULL, NULL);
}

static void serve_metrics(struct evhttp_request *request, void *unused)
{
    (void)unused;
    g_autoptr(GString) body = g_string_new(NULL);
    metrics_render(body);
    reply(request, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", body->str);
}

static void serve_health(struct evhttp_request *request, void *unused)
{
    (void)unused;
    reply(request, HTTP_OK, "text/plain", "ok\n");
}

static void serve_readiness(struct evhttp_request *request, void *context)
{
    const struct http_view *view = context;
    bool ready = view->is_ready(view->service);
    reply(request, ready ? HTTP_OK : HTTP_SERVUNAVAIL, "text/plain",
          ready ? "ready\n" : "not ready: see /status\n");
}

static void serve_status(struct evhttp_request *request, void *context)
{
    const struct http_view *view = context;
    cJSON *status = view->describe(view->service);
    secret_redact_json(status);
    char *body = cJSON_Print(status);
    reply(request, HTTP_OK, "application/json", body);
    cJSON_free(body);
    cJSON_Delete(status);
}

static void resume_accepting(evutil_socket_t unused, short events, void *listener)
{
    (void)unused, (void)events;
    evconnlistener_enable(listener);
}

/* With no descriptor for it, the connection stays queued, and the loop would spin on it. */
static void pause_accepting(struct evconnlistener *listener, void *unused)
{
    (void)unused;
    struct timeval pause = clock_timeval(ACCEPT_PAUSE_MS);
    evconnlistener_disable(listener);
    event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting, listener, &pause);
}

struct evhttp *http_start(struct event_base *base, struct address address, const struct http_view *view,
                          struct error *error)
{
    struct evhttp *http = evhttp_new(base);
    evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(http, LARGEST_REQUEST);
    evhttp_set_max_body_size(http, LARGEST_REQUEST);
    evhttp_set_timeout(http, CLIENT_TIMEOUT_SECONDS);
    evhttp_set_cb(http, "/metrics", serve_metrics, NULL);
    evhttp_set_cb(http, "/healthz", serve_health, NULL);
    evhttp_set_cb(http, "/readyz", serve_readiness, (void *)view);
    evhttp_set_cb(http, "/status", serve_status, (void *)view);
    errno = EADDRNOTAVAIL; /* a name that doesn't resolve sets none */
    struct evhttp_bound_socket *bound =
        evhttp_bind_socket_with_handle(http, address.host, (uint16_t)address.port);
    if (bound) {
        evconnlistener_set_error_cb(evhttp_bound_socket_get_listener(bound), pause_accepting);
        return http;
    }
    error_write(error, "cannot listen on %s: %s; change http.listen", address.name, g_strerror(errno));
    evhttp_free(http);
    return NULL;
}
