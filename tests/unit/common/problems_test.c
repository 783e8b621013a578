#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/metrics.h"
#include "common/problems.h"
#include "tests/unit/output.h"
#include "worker/cli/diagnosis/status.h"

static void a_problem_is_logged_once_and_shown_while_it_lasts(void **state)
{
    (void)state;
    start_capture(LOG_FORMAT_PLAIN);
    problem_raise("late", "a", "a is %d s late", 1);
    problem_raise("late", "a", "a is %d s late", 2);
    problem_raise("lost", "a", "a is lost");
    problem_raise("lost", "b", "b is lost");
    problem_clear("late", "");
    problem_clear("lost", NULL);
    assert_string_equal(end_capture(), "cachewarden: a is 1 s late\n"
                                       "cachewarden: a is lost\n"
                                       "cachewarden: b is lost\n"
                                       "cachewarden: the problem lost of a is over\n"
                                       "cachewarden: the problem lost of b is over\n");
    cJSON *status = cJSON_CreateObject();
    cJSON_AddItemToObject(status, "problems", problems_describe());
    g_autoptr(GString) page = g_string_new(NULL);
    status_page_render(status, page);
    cJSON_Delete(status);
    assert_matches(page->str, "Needs attention\n  ! a is 2 s late \\(for \\S+s\\)\n$");
    metrics_render(page);
    assert_non_null(strstr(page->str, "cachewarden_problem{kind=\"late\",subject=\"a\"} 1\n"));
    assert_null(strstr(page->str, "kind=\"lost\""));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_problem_is_logged_once_and_shown_while_it_lasts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
