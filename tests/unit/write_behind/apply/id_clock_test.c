#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/write_behind/apply/id_clock.h"

static void a_backlog_is_remembered_for_one_more_period(void **state)
{
    (void)state;
    struct recent_least recent = {0};
    assert_int_equal(recent_least_note(&recent, 5, 100, 1000), 5);
    assert_int_equal(recent_least_note(&recent, 9, 100, 1099), 5);
    assert_int_equal(recent_least_note(&recent, 8, 100, 5000), 5);
    assert_int_equal(recent_least_note(&recent, 9, 100, 5100), 8);
}

/* Clocks that are right show the steady clock plus a million. */
static void assert_id_time(struct id_clock *clock, int64_t steady, int64_t worker_error,
                           int64_t database_error, int64_t earliest_error, int64_t latest_error)
{
    int64_t right = steady + 1000000;
    struct id_time time = id_clock_read(
        clock, (struct clock_readings){right + worker_error, right + database_error, steady}, 100);
    assert_int_equal(time.earliest - right, earliest_error);
    assert_int_equal(time.latest - right, latest_error);
}

static void no_step_of_a_clock_makes_an_id_expire_early(void **state)
{
    (void)state;
    assert_id_time(&(struct id_clock){0}, 1, 5000, 0, 0, 5000);
    assert_id_time(&(struct id_clock){0}, 1, 0, -5000, -5000, 0);

    struct id_clock forward = {0}, back = {0};
    assert_id_time(&forward, 1, 0, 0, 0, 0);
    assert_id_time(&forward, 100, 5000, 5000, 0, 5000);
    assert_id_time(&forward, 199, 5000, 5000, 0, 5000);
    assert_id_time(&forward, 299, 5000, 5000, 5000, 5000);
    assert_id_time(&back, 1, 0, 0, 0, 0);
    assert_id_time(&back, 50, -5000, -5000, -5000, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_backlog_is_remembered_for_one_more_period),
        cmocka_unit_test(no_step_of_a_clock_makes_an_id_expire_early),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
