#include <cJSON.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/config/url.h"
#include "common/json/output.h"
#include "common/loop.h"
#include "common/secret.h"
#include "worker/cli/command.h"
#include "worker/cli/diagnosis/status.h"

static gboolean as_json;

enum { PATIENCE_MS = 5000, LARGEST_STATUS = 64 * 1024 * 1024 };

struct exchange {
    struct event_base *base;
    cJSON *status;
    struct error *error;
};

static void read_answer(struct evhttp_request *request, void *context)
{
    struct exchange *exchange = context;
    event_base_loopbreak(exchange->base);
    if (!request || evhttp_request_get_response_code(request) == 0) {
        error_write(exchange->error, "no service answers there");
        return;
    }
    struct evbuffer *body = evhttp_request_get_input_buffer(request);
    size_t size = evbuffer_get_length(body);
    cJSON *status = cJSON_ParseWithLength((const char *)evbuffer_pullup(body, -1), size);
    if (cJSON_IsString(cJSON_GetObjectItem(status, "version")) && cJSON_HasObjectItem(status, "servers")) {
        exchange->status = status;
        return;
    }
    cJSON_Delete(status);
    error_write(exchange->error, "the program that answers there is not cachewarden");
}

/* Fetches /status from the service that listens there, waiting a few seconds at most. NULL on failure. */
static cJSON *service_status_fetch(struct address address, struct error *error)
{
    struct exchange exchange = {loop_new_small(error), NULL, error};
    if (!exchange.base)
        return NULL;
    struct evhttp_connection *connection =
        evhttp_connection_base_new(exchange.base, NULL, address.host, (uint16_t)address.port);
    evhttp_connection_set_max_body_size(connection, LARGEST_STATUS);
    struct evhttp_request *request = evhttp_request_new(read_answer, &exchange);
    evhttp_add_header(evhttp_request_get_output_headers(request), "Host", address.name);
    error_write(error, "no service answers there within %d s; it may be frozen", PATIENCE_MS / 1000);
    struct timeval patience = clock_timeval(PATIENCE_MS);
    event_base_loopexit(exchange.base, &patience);
    if (evhttp_make_request(connection, request, EVHTTP_REQ_GET, "/status") == 0)
        event_base_dispatch(exchange.base);
    evhttp_connection_free(connection);
    event_base_free(exchange.base);
    return exchange.status;
}

static enum exit_status run(const struct invocation *invocation)
{
    struct address address = invocation->configuration->http.address;
    struct error error;
    cJSON *status = service_status_fetch(address, &error);
    bool is_running = status;
    if (!is_running)
        status = cJSON_CreateObject();
    cJSON_AddBoolToObject(status, "running", is_running);
    if (!is_running) {
        error_prepend(&error, "http.listen is %s", address.name);
        cJSON_AddStringToObject(status, "error", error.message);
        server_status_describe(invocation->configuration, status);
        secret_redact_json(status);
    }
    if (as_json) {
        json_print(status);
    } else {
        g_autoptr(GString) page = g_string_new(NULL);
        status_page_render(status, page);
        fputs(page->str, stdout);
        cJSON_Delete(status);
    }
    return is_running ? EXIT_OK : EXIT_FAILED;
}

static const GOptionEntry options[] = {
    {"json", 0, 0, G_OPTION_ARG_NONE, &as_json, "Print it as JSON", NULL},
    {0},
};

COMMAND(status_command) = {
    .name = "status",
    .summary = "Show lag, the oldest pending work, the WAL, dead letters and each server's state",
    .options = options,
    .run = run,
};
