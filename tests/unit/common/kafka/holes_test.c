#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/kafka/holes.h"

static void a_recent_hole_is_in_doubt_until_transactions_are_seen(void **state)
{
    (void)state;
    struct holes holes = {0};
    holes_note_end(&holes, 10, 1000);
    holes_note(&holes, 11, 12, 1001);
    assert_true(holes_are_in_doubt(&holes));
    holes_confirm(&holes, 12);
    holes_note(&holes, 13, 14, 1002);
    assert_false(holes_are_in_doubt(&holes));
    holes_forget_ends(&holes);
    holes_note(&holes, 15, 16, 1003);
    assert_true(holes_are_in_doubt(&holes));
}

/* One offset is written each millisecond, and the end is looked up every two seconds. */
static bool doubts_with_lag(int64_t lag_ms)
{
    struct holes holes = {.has_transactions = true};
    for (int64_t now_ms = 1000; now_ms < 100000; now_ms += 100) {
        if (now_ms % 2000 == 0)
            holes_note_end(&holes, now_ms, now_ms);
        if (now_ms > 20000)
            holes_note(&holes, now_ms - lag_ms, now_ms - lag_ms + 1, now_ms);
    }
    return holes_are_in_doubt(&holes);
}

static void only_a_reader_that_lags_doubts_steady_transactions(void **state)
{
    (void)state;
    assert_false(doubts_with_lag(0));
    assert_false(doubts_with_lag(3000));
    assert_true(doubts_with_lag(HOLES_RECENT_MS));
}

static void a_hole_counts_once_and_stays_until_it_is_confirmed(void **state)
{
    (void)state;
    struct holes holes = {0};
    holes_note(&holes, 5, 7, 1);
    holes_note(&holes, 5, 7, 1);
    holes_note(&holes, 20, 21, 1);
    assert_int_equal(holes.size, 3);
    holes_confirm(&holes, 7);
    assert_true(holes_are_in_doubt(&holes));
    holes_confirm(&holes, 21);
    assert_false(holes_are_in_doubt(&holes));
}

static void an_excuse_ends_where_the_log_does(void **state)
{
    (void)state;
    struct holes holes = {0};
    holes_excuse(&holes, 100);
    holes_note(&holes, 5, 7, 1);
    assert_false(holes_are_in_doubt(&holes));
    holes_note_end(&holes, 10, 2);
    holes_note(&holes, 11, 12, 3);
    assert_true(holes_are_in_doubt(&holes));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_recent_hole_is_in_doubt_until_transactions_are_seen),
        cmocka_unit_test(only_a_reader_that_lags_doubts_steady_transactions),
        cmocka_unit_test(a_hole_counts_once_and_stays_until_it_is_confirmed),
        cmocka_unit_test(an_excuse_ends_where_the_log_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
