#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/engine/pending/progress_log.h"

static const int64_t START_MS = 1800000000000;

/* One message a second. */
static struct progress_log log_of(int64_t seconds)
{
    struct progress_log log = {0};
    for (int64_t second = 0; second <= seconds; second++)
        progress_log_note(&log, &(struct resume_token){second, {second > 0 ? '.' : 0}},
                          START_MS + second * 1000);
    return log;
}

static void it_goes_back_far_enough_and_not_much_further(void **state)
{
    (void)state;
    for (int64_t now = 100; now < 300000; now = now * 3 + 7) {
        const struct progress_log log = log_of(now);
        for (int64_t age = 1; age < MIN(now, 80000); age *= 2) {
            int64_t offset;
            assert_true(progress_log_find(&log, START_MS + (now - age) * 1000, &offset));
            assert_in_range(now - offset, age, 5 * age + 5);
        }
    }
    int64_t offset;
    const struct progress_log young = log_of(5);
    assert_false(progress_log_find(&young, START_MS - 1, &offset));
    assert_int_equal(offset, 0);
}

static void rewinding_offers_each_earlier_place_once(void **state)
{
    (void)state;
    struct progress_log log = log_of(3);
    for (int64_t offset = 3; offset > 1; offset--)
        assert_int_equal(progress_log_rewind(&log, offset)->offset, offset - 1);
    assert_null(progress_log_rewind(&log, 1));
}

static void a_commit_keeps_its_position_and_some_earlier_ones(void **state)
{
    (void)state;
    struct progress_log log = log_of(10000), read;
    g_autoptr(GString) metadata = g_string_new(NULL);
    progress_log_format(&log, &(struct resume_token){10001, ".1.4d"}, START_MS + 10000 * 1000, metadata);
    struct resume_token done = progress_log_parse(&read, 10001, metadata->str);
    assert_true(done.offset == 10001 && strcmp(done.proof, ".1.4d") == 0);
    assert_int_equal(read.count, 5);
    int64_t offset;
    assert_true(progress_log_find(&read, START_MS + 10001 * 1000, &offset) && offset == 10001);
    assert_in_range(progress_log_rewind(&read, 10001)->offset, 9950, 9990);
    assert_int_equal(progress_log_parse_newest_ms(metadata->str), 0);

    assert_int_equal(progress_log_parse(&read, 500, metadata->str).proof[0], 0); /* an operator moved it */
    assert_int_equal(progress_log_parse(&read, 500, "w1 480 1700000000000").offset, 500);
    assert_int_equal(progress_log_parse_newest_ms("w1 480 1700000000000"), 1700000000000);
}

static void a_commit_keeps_the_earliest_time_of_mixed_rules(void **state)
{
    (void)state;
    struct progress_log log = log_of(3), read;
    for (int64_t *second = (int64_t[]){2, 1, 3, 0}; *second; second++)
        progress_log_note_mixed_rules(&log, START_MS + *second * 1000);
    g_autoptr(GString) metadata = g_string_new(NULL);
    progress_log_format(&log, &(struct resume_token){.offset = 3}, START_MS + 3000, metadata);
    progress_log_parse(&read, 3, metadata->str);
    assert_int_equal(read.mixed_rules_ms, START_MS + 1000);
}

static void a_copy_is_swept_if_its_mark_is_older_than_a_sweep_or_a_forgotten_change_of_rules(void **state)
{
    (void)state;
    static const int64_t day_ms = 24 * 60 * 60 * 1000;
    const struct resume_token done = {.offset = 3};
    struct progress_log log = log_of(3), read;
    log.has_swept = true;
    assert_true(progress_log_has_later_sweep(&log, progress_log_repaired_ms(&log)));
    progress_log_note(&log, &done, START_MS + 4000);
    int64_t after_sweep_ms = progress_log_repaired_ms(&log);
    g_autoptr(GString) metadata = g_string_new(NULL);
    progress_log_format(&log, &done, START_MS + 4000, metadata);
    progress_log_parse(&read, 3, metadata->str);
    assert_true(progress_log_has_later_sweep(&read, 0));
    assert_false(progress_log_has_later_sweep(&read, after_sweep_ms));

    progress_log_note_mixed_rules(&log, START_MS + 5000);
    progress_log_note_rules_redone(&log, START_MS + 6000);
    int64_t after_rules_ms = progress_log_repaired_ms(&log);
    assert_false(progress_log_has_later_sweep(&log, after_sweep_ms));
    assert_int_equal(progress_log_find_old_rules(&log, after_sweep_ms), START_MS + 5000);
    progress_log_note_mixed_rules(&log, START_MS + 2 * day_ms);
    progress_log_note_rules_redone(&log, START_MS + 2 * day_ms + 1000);
    assert_true(progress_log_has_later_sweep(&log, after_sweep_ms));
    assert_false(progress_log_has_later_sweep(&log, after_rules_ms));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_goes_back_far_enough_and_not_much_further),
        cmocka_unit_test(rewinding_offers_each_earlier_place_once),
        cmocka_unit_test(a_commit_keeps_its_position_and_some_earlier_ones),
        cmocka_unit_test(a_copy_is_swept_if_its_mark_is_older_than_a_sweep_or_a_forgotten_change_of_rules),
        cmocka_unit_test(a_commit_keeps_the_earliest_time_of_mixed_rules),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
