#include "common/backlog.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { LIMIT_MS = 32000 };

/* Work comes at one unit a second. */
static int64_t age_at(struct backlog *backlog, int64_t second, int64_t done)
{
    return backlog_age_ms(backlog, done, second, second * 1000, LIMIT_MS);
}

static void steady_work_is_as_old_as_its_delay(void **state)
{
    (void)state;
    for (int64_t delay = 1; delay <= 60; delay++) {
        struct backlog backlog = {0};
        for (int64_t second = 1; second < 500; second++) {
            int64_t age_ms = age_at(&backlog, second, second - delay);
            assert_true(age_ms < delay * 1000);
            assert_true(second <= delay || age_ms >= (delay - 1) * 1000 - LIMIT_MS / 8);
        }
    }
}

static void a_long_backlog_stays_old_until_it_is_done(void **state)
{
    (void)state;
    struct backlog backlog = {0};
    int64_t second = 1;
    for (; second <= 1000; second++)
        assert_int_equal(age_at(&backlog, second, 0), (second - 1) * 1000);
    for (int64_t done = 0; second - done > 40; second++, done += 3)
        assert_true(age_at(&backlog, second, done) >= LIMIT_MS);
    assert_int_equal(age_at(&backlog, second, second), 0);
}

static void work_that_was_cut_away_is_not_waited_for(void **state)
{
    (void)state;
    struct backlog backlog = {0};
    backlog_age_ms(&backlog, 10, 500, 0, LIMIT_MS);
    assert_int_equal(backlog_age_ms(&backlog, 20, 20, 1000, LIMIT_MS), 0);
    assert_int_equal(backlog_age_ms(&backlog, 20, 21, 99000, LIMIT_MS), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(steady_work_is_as_old_as_its_delay),
        cmocka_unit_test(a_long_backlog_stays_old_until_it_is_done),
        cmocka_unit_test(work_that_was_cut_away_is_not_waited_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
