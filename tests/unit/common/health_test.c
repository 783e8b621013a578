#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/health.h"
#include "common/metrics.h"
#include "tests/unit/output.h"

static void only_a_change_of_health_is_logged(void **state)
{
    (void)state;
    start_capture(LOG_FORMAT_PLAIN);
    health_report_down("part", "redis", "a:1", "first");
    health_report_down("part", "redis", "a:1", "second");
    health_report_up("part", "redis", "a:1");
    health_report_up("part", "redis", "a:1");
    assert_string_equal(end_capture(), "cachewarden: part: redis at a:1 is down: first\n"
                                       "cachewarden: part: redis at a:1 is up\n");
    cJSON *servers = health_describe();
    assert_string_equal(cJSON_GetObjectItem(servers->child, "last_error")->valuestring, "second");
    cJSON_Delete(servers);
    health_forget("part", "redis", "a:1");
    g_autoptr(GString) page = g_string_new(NULL);
    metrics_render(page);
    assert_null(strstr(page->str, "a:1"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_change_of_health_is_logged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
