#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/write_behind/apply/schema_wait.h"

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_missing_name_is_waited_for_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
