#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/write_behind/counter/drift.h"

static struct counter_verdict judge(enum counter_action action, const char *counter, const char *cell,
                                    int64_t taken, int64_t given)
{
    return counter_judge(action, counter ? text_from(counter) : (struct text){0}, text_from(cell),
                         &(struct pending_steps){.taken = taken, .given = given});
}

static void assert_verdict(struct counter_verdict verdict, enum counter_outcome outcome, int64_t wanted,
                           bool is_final)
{
    assert_int_equal(verdict.outcome, outcome);
    assert_int_equal(verdict.wanted, wanted);
    assert_int_equal(verdict.is_final, is_final);
}

static void units_on_their_way_out_count_as_gone(void **state)
{
    (void)state;
    assert_verdict(judge(COUNTER_LOAD, NULL, "10", 3, 0), COUNTER_LOADED, 7, true);
    assert_verdict(judge(COUNTER_CHECK, "7", "10", 3, 0), COUNTER_RIGHT, 7, true);
    assert_verdict(judge(COUNTER_CHECK, "10", "10", 3, 0), COUNTER_OFF, 7, true);
    assert_verdict(judge(COUNTER_MEND, "2", "10", 3, 0), COUNTER_MENDED, 7, true);
}

static void units_on_their_way_in_are_never_added(void **state)
{
    (void)state;
    assert_verdict(judge(COUNTER_LOAD, NULL, "10", 3, 5), COUNTER_RIGHT, 0, false);
    assert_verdict(judge(COUNTER_MEND, "2", "10", 3, 5), COUNTER_MENDED, 7, false);
    assert_verdict(judge(COUNTER_MEND, "7", "10", 3, 5), COUNTER_RIGHT, 7, false);
    assert_verdict(judge(COUNTER_MEND, "12", "10", 3, 5), COUNTER_RIGHT, 12, true);
    assert_verdict(judge(COUNTER_MEND, "20", "10", 3, 5), COUNTER_MENDED, 12, false);
    assert_verdict(judge(COUNTER_CHECK, "7", "10", 3, 5), COUNTER_RIGHT, 7, false);
    assert_verdict(judge(COUNTER_CHECK, "20", "10", 3, 5), COUNTER_OFF, 12, true);
}

static void an_oversold_counter_is_closed_at_once_and_settled_later(void **state)
{
    (void)state;
    assert_verdict(judge(COUNTER_MEND, "5", "2", 3, 0), COUNTER_MENDED, -1, false);
    assert_verdict(judge(COUNTER_MEND, "-1", "0", 0, 0), COUNTER_MENDED, 0, true);
    assert_verdict(judge(COUNTER_MEND, "-1", "-1", 0, 0), COUNTER_RIGHT, -1, true);
}

static void only_a_load_creates_and_it_changes_nothing(void **state)
{
    (void)state;
    assert_verdict(judge(COUNTER_LOAD, "3", "10", 0, 0), COUNTER_LIVE, 0, true);
    assert_verdict(judge(COUNTER_MEND, NULL, "10", 0, 0), COUNTER_MISSING, 0, true);
}

static void numbers_are_those_that_redis_and_its_scripts_take(void **state)
{
    (void)state;
    const char *const others[] = {"", "x", "1.0", " 1", "+1", "01", "-0", "1000000000000000"};
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
        assert_verdict(judge(COUNTER_MEND, others[i], "10", 0, 0), COUNTER_UNREADABLE, 0, true);
    assert_verdict(judge(COUNTER_LOAD, NULL, "00010", 0, 0), COUNTER_LOADED, 10, true); /* ZEROFILL */
}

static void anything_but_a_step_is_waited_for(void **state)
{
    (void)state;
    const struct column column = {.rank = 1}, other = {.rank = 2};
    struct cell cell = {.column = 1, .form = CELL_UNITS, .change = WRITE_ADD, .units = -4};
    const struct write write = {.op = WRITE_UPDATE, .cells = &cell, .cell_count = 1};
    struct pending_steps steps = {0};
    pending_steps_add(&steps, &write, &column);
    pending_steps_add(&steps, &write, &other);
    cell.units = 9;
    pending_steps_add(&steps, &write, &column);
    assert_true(steps.taken == 4 && steps.given == 9 && !steps.is_unknown);
    cell.change = WRITE_MAX;
    pending_steps_add(&steps, &write, &column);
    assert_verdict(counter_judge(COUNTER_MEND, TEXT("1"), TEXT("10"), &steps), COUNTER_RIGHT, 0, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(units_on_their_way_out_count_as_gone),
        cmocka_unit_test(units_on_their_way_in_are_never_added),
        cmocka_unit_test(an_oversold_counter_is_closed_at_once_and_settled_later),
        cmocka_unit_test(only_a_load_creates_and_it_changes_nothing),
        cmocka_unit_test(numbers_are_those_that_redis_and_its_scripts_take),
        cmocka_unit_test(anything_but_a_step_is_waited_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
