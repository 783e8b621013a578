#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/sql/decimal.h"

static void assert_decimal(const char *text, const char *plain, const char *in_hundredths)
{
    struct decimal decimal;
    struct arena arena = {0};
    g_autoptr(GString) out = g_string_new(NULL);
    units_t units;
    assert_true(decimal_parse(text_from(text), &decimal));
    assert_string_equal(arena_copy(&arena, decimal_format(&decimal, &arena)).data, plain);
    if (decimal_to_units(&decimal, 2, &units))
        units_append(out, units, 2);
    assert_string_equal(out->str, in_hundredths);
    arena_free(&arena);
}

static void numbers_keep_every_digit(void **state)
{
    (void)state;
    assert_decimal("-0.0e5", "0", "0.00");
    assert_decimal("+007.50", "7.5", "7.50");
    assert_decimal("-5E-2", "-0.05", "-0.05");
    assert_decimal("1.5e3", "1500", "1500.00");
    assert_decimal("0.004", "0.004", "");
    assert_decimal("18446744073709551615", "18446744073709551615", "18446744073709551615.00");
    assert_decimal("999999999999999999999999999999999999.99", "999999999999999999999999999999999999.99",
                   "999999999999999999999999999999999999.99");
    assert_decimal("1e36", "1000000000000000000000000000000000000", "");

    const char *refused[] = {"",       "-",    "1.",    ".5",     "1e",           " 1",
                             "1;DROP", "0x10", "1e401", "1e-401", "1e99999999999"};
    struct decimal decimal;
    for (size_t i = 0; i < G_N_ELEMENTS(refused); i++)
        assert_false(decimal_parse(text_from(refused[i]), &decimal));
}

static int compare(const char *left_text, const char *right_text)
{
    struct decimal left, right;
    assert_true(decimal_parse(text_from(left_text), &left) && decimal_parse(text_from(right_text), &right));
    int order = decimal_compare(&left, &right);
    return (order > 0) - (order < 0);
}

static void numbers_compare_by_value(void **state)
{
    (void)state;
    g_auto(GStrv) rising = g_strsplit("-1e300 -10 -9.5 -9 -1e-300 0 1e-300 0.01 0.1 0.11 9 10 10.000000001 "
                                      "18446744073709551614 18446744073709551615 1e300",
                                      " ", 0);
    for (int i = 0; rising[i]; i++) {
        for (int j = 0; rising[j]; j++)
            assert_int_equal(compare(rising[i], rising[j]), (i > j) - (i < j));
    }
    assert_int_equal(compare("-0.0", "0e5"), 0);
    assert_int_equal(compare("+0100.50", "1.005e2"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_keep_every_digit),
        cmocka_unit_test(numbers_compare_by_value),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
