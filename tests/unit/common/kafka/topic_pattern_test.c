#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <regex.h>

#include "common/kafka/topic_pattern.h"

static void patterns_are_read_as_java_reads_them(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"^cdc\\.shard_\\d+", "cdc.shard_12", "cdc.shard_d"}, {"^cdc\\.[\\w-]+$", "cdc.a-1", "cdc.a.b"},
        {"^cdc\\.(?!tmp_)", "cdc.orders", "cdc.tmp_orders"},  {"^(?i)\\Qa.b\\E$", "A.B", "axb"},
        {"cdc.shop", "cdc.shop", "cdc.shop.products"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        assert_true(kafka_topic_matches(cases[i][0], cases[i][1]));
        assert_false(kafka_topic_matches(cases[i][0], cases[i][2]));
    }
}

static void posix_patterns_match_what_the_c_library_matches(void **state)
{
    (void)state;
    static const char *const patterns[] = {
        "^",          "^cdc\\..*", "^cdc.(a|b)$",  "^cdc\\.[[:digit:]]{1,2}$",
        "^cdc[\\.]a", "^a|b",      "^cdc\\.\\w+$", "^cdc\\.[0-9]{,2}$",
        "^cdc\\>",    "^.*\\<a",   "^cdc\\-?\\_?a"};
    static const char *const topics[] = {"cdc",    "cdc.",    "cdc.a", "cdc.ab", "cdc.1",
                                         "cdc.12", "cdc.123", "cdc-a", "cdc_a",  "b"};
    for (size_t i = 0; i < G_N_ELEMENTS(patterns); i++) {
        regex_t posix;
        assert_int_equal(regcomp(&posix, patterns[i], REG_EXTENDED | REG_NOSUB), 0);
        for (size_t j = 0; j < G_N_ELEMENTS(topics); j++)
            assert_int_equal(kafka_topic_matches(patterns[i], topics[j]),
                             !regexec(&posix, topics[j], 0, NULL, 0));
        regfree(&posix);
    }
}

static void what_would_be_misread_is_refused(void **state)
{
    (void)state;
    static const char *const refused[] = {"", "cdc.*", "^cdc(", "^[a-z&&[^x]]"};
    struct error error;
    for (size_t i = 0; i < G_N_ELEMENTS(refused); i++)
        assert_false(kafka_check_topic(refused[i], &error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(patterns_are_read_as_java_reads_them),
                                       cmocka_unit_test(posix_patterns_match_what_the_c_library_matches),
                                       cmocka_unit_test(what_would_be_misread_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
