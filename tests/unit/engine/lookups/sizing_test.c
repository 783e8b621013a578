#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glib.h>

#include "worker/engine/lookups/sizing.h"

/* One round trip for as many values as it allows. */
static struct lookup_round ask(struct lookup_sizing *sizing, size_t rows_per_value, size_t bytes_per_row)
{
    size_t values = sizing->most_values;
    size_t share = lookup_sizing_rows(sizing, values, values);
    size_t rows = MIN(values * rows_per_value, share + 1);
    struct lookup_round round = {values, rows, rows * bytes_per_row, .is_too_large = rows > share};
    lookup_sizing_learn(sizing, &round);
    return round;
}

static struct lookup_sizing settle(size_t rows_per_value, size_t bytes_per_row)
{
    struct lookup_sizing sizing = lookup_sizing_start();
    for (int i = 0; i < 12; i++)
        ask(&sizing, rows_per_value, bytes_per_row);
    return sizing;
}

static void values_with_few_rows_fill_a_round(void **state)
{
    (void)state;
    assert_int_equal(settle(0, 100).most_values, 2048);
    assert_int_equal(settle(1, 100).most_values, 2048);
}

static void it_settles_where_an_answer_is_whole_and_small(void **state)
{
    (void)state;
    for (size_t rows = 1; rows <= 10000; rows *= 10) {
        for (size_t bytes = 40; rows * bytes <= 4000000; bytes *= 10) {
            struct lookup_sizing sizing = settle(rows, bytes);
            for (int i = 0; i < 5; i++) {
                struct lookup_round round = ask(&sizing, rows, bytes);
                assert_false(round.is_too_large);
                assert_in_range(round.bytes, 1, 4 * 1024 * 1024);
            }
        }
    }
}

static void a_huge_value_ends_up_alone_and_the_rounds_then_grow_again(void **state)
{
    (void)state;
    struct lookup_sizing sizing = settle(1, 100);
    for (int i = 0; i < 12; i++)
        ask(&sizing, 1000000, 100);
    assert_int_equal(sizing.most_values, 1);
    for (int i = 0; i < 11; i++)
        ask(&sizing, 1, 100);
    assert_int_equal(sizing.most_values, 2048);
}

static void a_small_round_takes_nothing_away(void **state)
{
    (void)state;
    struct lookup_sizing sizing = settle(1, 100);
    lookup_sizing_learn(&sizing, &(struct lookup_round){.values = 1});
    assert_int_equal(sizing.most_values, 2048);
    assert_int_equal(sizing.most_rows, 10000);
}

static void every_statement_may_have_a_row(void **state)
{
    (void)state;
    struct lookup_sizing sizing = settle(1, 100000000);
    assert_int_equal(lookup_sizing_rows(&sizing, 1, 2048), 1);
    assert_int_equal(lookup_sizing_rows(&(struct lookup_sizing){.most_rows = 1000}, 30, 100), 300);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_with_few_rows_fill_a_round),
        cmocka_unit_test(it_settles_where_an_answer_is_whole_and_small),
        cmocka_unit_test(a_huge_value_ends_up_alone_and_the_rounds_then_grow_again),
        cmocka_unit_test(a_small_round_takes_nothing_away),
        cmocka_unit_test(every_statement_may_have_a_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
