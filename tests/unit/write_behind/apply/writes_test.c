#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/sql/decimal.h"
#include "common/write/partition_key.h"
#include "worker/cli/commands/dead_letters/settled.h"
#include "worker/write_behind/apply/id_clock.h"
#include "worker/write_behind/apply/schema_wait.h"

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

static void assert_key(const char *members, const char *default_database, const char *expected)
{
    struct json_parser *parser = json_parser_new();
    g_autofree char *message = g_strdup_printf("{\"op\":\"insert\",\"set\":{\"n\":1},%s}", members);
    g_autoptr(GString) key = g_string_new("earlier");
    struct error error;
    bool is_valid = write_message_partition_key(parser, text_from(message), default_database, key, &error);
    assert_string_equal(is_valid ? key->str : "refused", expected);
    json_parser_free(parser);
}

static void spellings_of_one_row_share_a_kafka_key(void **state)
{
    (void)state;
    assert_key("\"table\":\"shop.t\",\"key\":{\"sku\":42}", NULL, "shop.t:42");
    assert_key("\"table\":\"t\",\"key\":{\"SKU\":\"42\"}", "shop", "shop.t:42");
    assert_key("\"table\":\"t\",\"key\":{\"page\":\"/T\\u00c9a  \",\"Day\":true}", "shop",
               "shop.t:1:/t\xc3\x89"
               "a");
    assert_key("\"table\":\"t\",\"key\":{\"id\":18446744073709551615}", "shop",
               "shop.t:18446744073709551615");
    assert_key("\"table\":\"t\",\"key\":{\"id\":{\"hex\":\"00FF\"}}", "shop", "shop.t:00ff");
    assert_key("\"table\":\"shop.clicks\"", "other", "shop.clicks");
    assert_key("\"table\":\"t\"", NULL, "refused");
}

static void a_missing_name_is_waited_for_once(void **state)
{
    (void)state;
    struct schema_waits waits = {0};
    assert_int_equal(schema_wait_left_ms(&waits, "a", 100, 1000), 100);
    assert_int_equal(schema_wait_left_ms(&waits, "b", 100, 1060), 100);
    assert_int_equal(schema_wait_left_ms(&waits, "a", 100, 1060), 40);
    assert_int_equal(schema_wait_left_ms(&waits, "a", 100, 5000), 0);

    for (char name[] = "c"; name[0] <= 'z'; name[0]++)
        assert_int_equal(schema_wait_left_ms(&waits, name, 100, 6000), 100);
    assert_int_equal(schema_wait_left_ms(&waits, "z", 100, 6060), 40);
    assert_int_equal(schema_wait_left_ms(&waits, "one too many", 100, 6100), 0);
    assert_int_equal(schema_wait_left_ms(&waits, "a", 100, 6001 + SCHEMA_WAIT_MEMORY_MS), 100);
}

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

static void settled_letters_survive_a_commit(void **state)
{
    (void)state;
    enum { OFFSETS = 300 };
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(GString) note = g_string_new("someone else's metadata");
    bool expected[OFFSETS + 4] = {0};
    int64_t offset = -1001;
    for (int round = 0; round < OFFSETS; round++) {
        g_autoptr(GArray) settled = settled_parse(offset, (struct text){note->str, note->len});
        for (int i = 0; i < OFFSETS; i++)
            assert_int_equal(settled_contains(settled, i), expected[i]);
        int start = g_rand_int_range(random, 0, OFFSETS), size = g_rand_int_range(random, 1, 5);
        settled_add(settled, start, start + size);
        memset(expected + start, true, (size_t)size);
        assert_true(settled_format(settled, &offset, note));
    }

    g_autoptr(GArray) scattered = settled_parse(0, TEXT(""));
    for (int64_t i = 1; i < 5000; i += 2)
        settled_add(scattered, i, i + 1);
    assert_false(settled_format(scattered, &offset, note));
    assert_in_range(note->len, SETTLED_LONGEST_NOTE - 4, SETTLED_LONGEST_NOTE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_keep_every_digit),
        cmocka_unit_test(spellings_of_one_row_share_a_kafka_key),
        cmocka_unit_test(a_missing_name_is_waited_for_once),
        cmocka_unit_test(a_backlog_is_remembered_for_one_more_period),
        cmocka_unit_test(no_step_of_a_clock_makes_an_id_expire_early),
        cmocka_unit_test(settled_letters_survive_a_commit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
