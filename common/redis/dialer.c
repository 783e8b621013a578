#include "common/redis/dialer.h"

#include <errno.h>
#include <event2/bufferevent_ssl.h>
#include <glib.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "common/background.h"
#include "common/descriptors.h"
#include "common/timer.h"

/* Apart from its dialer, which must not wait for a silent name server when it is abandoned. */
struct lookup {
    struct dialer *dialer;
    char *host;
    char port[8];
    int failure;
    struct addrinfo *found;
};

struct dialer {
    struct event_base *base;
    const struct redis_settings *settings;
    struct address address;
    dialer_done *done;
    void *context;
    struct lookup *lookup;
    struct background_job *job; /* while the lookup runs */
    struct addrinfo *untried;
    struct bufferevent *stream;
    struct timer *give_up; /* on the current address */
    struct error failure;
};

void dialer_explain(struct bufferevent *stream, short events, struct error *error)
{
    int system_error = errno;
    SSL *tls = bufferevent_openssl_get_ssl(stream);
    const char *tls_reason = NULL;
    for (unsigned long code; tls && !tls_reason && (code = bufferevent_get_openssl_error(stream));)
        tls_reason = ERR_GET_LIB(code) == ERR_LIB_SSL ? ERR_reason_error_string(code) : NULL;
    bool is_untrusted = tls && SSL_get_verify_result(tls) != X509_V_OK;
    if (is_untrusted)
        error_write(error, "its certificate is not trusted: %s",
                    X509_verify_cert_error_string(SSL_get_verify_result(tls)));
    else if (tls_reason)
        error_write(error, "TLS failed: %s", tls_reason);
    else
        error_write(error, "%s",
                    events & BEV_EVENT_EOF || !system_error ? "it closed the connection"
                                                            : g_strerror(system_error));
    if (is_untrusted || (tls_reason && strstr(tls_reason, "certificate")))
        error->code = ERROR_TLS;
}

static void finish(struct dialer *dialer)
{
    struct dialer finished = *dialer;
    dialer->stream = NULL;
    dialer_abandon(dialer);
    finished.done(finished.context, finished.stream, finished.stream ? NULL : &finished.failure);
}

static struct bufferevent *new_stream(const struct dialer *dialer)
{
    if (!dialer->settings->tls_context)
        return bufferevent_socket_new(dialer->base, -1, BEV_OPT_CLOSE_ON_FREE);
    const char *name =
        dialer->settings->tls.server_name ? dialer->settings->tls.server_name : dialer->address.host;
    SSL *tls = SSL_new(dialer->settings->tls_context);
    if (!X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), name)) {
        SSL_set1_host(tls, name);
        SSL_set_tlsext_host_name(tls, name);
    }
    ERR_clear_error();
    return bufferevent_openssl_socket_new(dialer->base, -1, tls, BUFFEREVENT_SSL_CONNECTING,
                                          BEV_OPT_CLOSE_ON_FREE);
}

static void on_event(struct bufferevent *stream, short events, void *context)
{
    struct dialer *dialer = context;
    if (events & BEV_EVENT_CONNECTED) {
        setsockopt(bufferevent_getfd(stream), IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        finish(dialer);
        return;
    }
    dialer_explain(stream, events, &dialer->failure);
    timer_fire_within(dialer->give_up, 0);
}

static void try_next_address(void *context)
{
    struct dialer *dialer = context;
    g_clear_pointer(&dialer->stream, bufferevent_free);
    const struct addrinfo *next = dialer->untried;
    if (!next) {
        finish(dialer);
        return;
    }
    dialer->untried = next->ai_next;
    error_write(&dialer->failure, "no connection within redis.timeout");
    timer_fire_within(dialer->give_up, dialer->settings->timeout_ms);
    dialer->stream = new_stream(dialer);
    bufferevent_setcb(dialer->stream, NULL, NULL, on_event, dialer);
    if (bufferevent_socket_connect(dialer->stream, next->ai_addr, (int)next->ai_addrlen) == 0)
        return;
    int failure = errno;
    on_event(dialer->stream, BEV_EVENT_ERROR, dialer);
    if (failure == EMFILE || failure == ENFILE)
        descriptors_explain(failure, &dialer->failure);
}

static void look_up(void *context)
{
    struct lookup *lookup = context;
    lookup->failure = getaddrinfo(lookup->host, lookup->port, &(struct addrinfo){.ai_socktype = SOCK_STREAM},
                                  &lookup->found);
}

static void take_addresses(struct dialer *dialer)
{
    const struct lookup *lookup = dialer->lookup;
    dialer->untried = lookup->found;
    if (lookup->failure)
        error_write(&dialer->failure, "cannot resolve its name: %s", gai_strerror(lookup->failure));
}

static void on_looked_up(void *context)
{
    struct dialer *dialer = ((struct lookup *)context)->dialer;
    dialer->job = NULL;
    take_addresses(dialer);
    try_next_address(dialer);
}

static void free_lookup(void *context)
{
    struct lookup *lookup = context;
    if (lookup->found)
        freeaddrinfo(lookup->found);
    g_free(lookup->host);
    g_free(lookup);
}

struct dialer *dialer_start(struct event_base *base, const struct redis_settings *settings,
                            struct address address, dialer_done *done, void *context)
{
    struct dialer *dialer = g_new(struct dialer, 1);
    *dialer = (struct dialer){
        .base = base, .settings = settings, .address = address, .done = done, .context = context};
    dialer->give_up = timer_new(base, try_next_address, dialer);
    dialer->lookup = g_new(struct lookup, 1);
    *dialer->lookup = (struct lookup){.dialer = dialer, .host = g_strdup(address.host)};
    g_snprintf(dialer->lookup->port, sizeof dialer->lookup->port, "%d", address.port);
    if (g_hostname_is_ip_address(address.host)) { /* which needs no name server, and so no thread */
        look_up(dialer->lookup);
        take_addresses(dialer);
    } else {
        dialer->job = background_try_start(base, look_up, on_looked_up, dialer->lookup, &dialer->failure);
    }
    if (!dialer->job)
        timer_fire_within(dialer->give_up, 0);
    return dialer;
}

void dialer_abandon(struct dialer *dialer)
{
    if (!dialer)
        return;
    if (dialer->job)
        background_detach(dialer->job, free_lookup);
    else
        free_lookup(dialer->lookup);
    g_clear_pointer(&dialer->stream, bufferevent_free);
    timer_free(dialer->give_up);
    g_free(dialer);
}
