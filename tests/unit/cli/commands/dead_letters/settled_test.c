#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/cli/commands/dead_letters/settled.h"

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
        cmocka_unit_test(settled_letters_survive_a_commit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
