#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/sources/binlog/restart.h"

enum { START_MS = 1000000 };

static void only_a_short_clean_stop_that_was_watched_is_trusted(void **state)
{
    (void)state;
    const struct file_ending stop = {FILE_IS_STOPPED, START_MS}, rotation = {FILE_IS_ROTATED, START_MS};
    assert_null(restart_find_doubt(stop, START_MS + 60000, START_MS + 999));
    assert_non_null(restart_find_doubt(stop, START_MS + 61000, 1));
    assert_non_null(restart_find_doubt(stop, START_MS + 2000, START_MS + 1000));
    assert_non_null(restart_find_doubt((struct file_ending){0}, START_MS, 1));
    assert_null(restart_find_doubt(rotation, START_MS, 2 * START_MS));
    assert_null(restart_find_doubt(stop, 2 * START_MS, 0));
}

static void a_long_silence_ends_the_watch(void **state)
{
    (void)state;
    struct server_watch watch = {0};
    for (int minute = 0; minute < 3; minute++)
        server_watch_note_answer(&watch, START_MS + minute * 60000);
    assert_int_equal(watch.since_ms, START_MS);
    server_watch_note_answer(&watch, START_MS + 180001);
    assert_int_equal(watch.since_ms, START_MS + 180001);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_a_short_clean_stop_that_was_watched_is_trusted),
                                       cmocka_unit_test(a_long_silence_ends_the_watch)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
