#include "common/timer.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void count(void *calls)
{
    ++*(int *)calls;
}

static void a_trigger_survives_a_later_delay(void **state)
{
    (void)state;
    int calls = 0;
    struct event_base *base = event_base_new();
    struct timer *timer = timer_new(base, count, &calls);
    timer_trigger(timer);
    timer_fire_within(timer, 60000);
    event_base_loop(base, EVLOOP_NONBLOCK);
    assert_int_equal(calls, 1);
    timer_free(timer);
    event_base_free(base);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_trigger_survives_a_later_delay)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
