#include <netdb.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <event2/event.h>
#include <glib.h>

#include "common/redis/dialer.h"

enum { PATIENCE_US = 10 * G_USEC_PER_SEC };

static GAsyncQueue *permits;
static atomic_bool has_answered;

/* Takes the place of the system's, as a name server that doesn't answer until it is let. */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *req, struct addrinfo **pai)
{
    (void)name, (void)service, (void)req, (void)pai;
    g_async_queue_timeout_pop(permits, PATIENCE_US);
    has_answered = true;
    return EAI_AGAIN;
}

static void on_dialed(void *context, struct bufferevent *stream, const struct error *reason)
{
    (void)context, (void)stream;
    fail_msg("an abandoned dialer reported: %s", reason ? reason->message : "success");
}

static void abandoning_does_not_wait_for_the_name_server(void **state)
{
    (void)state;
    permits = g_async_queue_new();
    struct event_base *base = event_base_new();
    struct arena arena = {0};
    const struct redis_settings settings = {.timeout_ms = 1000};

    dialer_abandon(dialer_start(base, &settings, address_make("localhost", 1, &arena), on_dialed, NULL));
    assert_false(has_answered);

    assert_int_equal(event_base_dispatch(base), 1); /* nothing is left on the loop */
    event_base_free(base);
    arena_free(&arena);
    g_async_queue_push(permits, &permits);
    while (!has_answered)
        g_usleep(1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(abandoning_does_not_wait_for_the_name_server)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
