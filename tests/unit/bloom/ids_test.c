#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/bloom/ids.h"

static void new_ids_wait_for_slower_commits(void **state)
{
    (void)state;
    struct new_ids ids = {.above = 10};
    new_ids_see_event(&ids, 12);
    new_ids_settle(&ids, 1000, 1100, 500);
    new_ids_see_event(&ids, 20);
    new_ids_settle(&ids, 1599, 9000, 500);
    assert_int_equal(ids.above, 10); /* 11 may be committing still */
    new_ids_settle(&ids, 1600, 9000, 500);
    assert_int_equal(ids.above, 12);
    new_ids_settle(&ids, 9500, 9500, 500);
    assert_int_equal(ids.above, 20);

    assert_int_equal(new_ids_through(&ids, 5), 25);
    assert_int_equal(new_ids_through(&ids, -1), 0);
    new_ids_see_event(&ids, UINT64_MAX - 1);
    assert_int_equal(new_ids_through(&ids, 5), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(new_ids_wait_for_slower_commits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
