#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/unit/output.h"
#include "worker/cli/diagnosis/status.h"

static void the_status_page_leads_with_trouble_and_the_worst_lag(void **state)
{
    (void)state;
    cJSON *status = cJSON_Parse("{\"version\": \"1\", \"ready\": true, \"uptime_seconds\": 90000, \"half\": "
                                "{\"oldest_pending_seconds\": 125,"
                                "\"wal\": {\"state\": \"full\"}, \"sources\": [{\"source\": \"s\", \"lag\": "
                                "null, \"error\": \"a\\ngap\"}]}}");
    for (int lag = 2; lag <= 30; lag++) {
        cJSON *row = cJSON_CreateObject();
        cJSON_AddNumberToObject(row, "lag", lag);
        cJSON_AddItemToArray(cJSON_GetObjectItem(cJSON_GetObjectItem(status, "half"), "sources"), row);
    }
    g_autoptr(GString) page = g_string_new(NULL);
    status_page_render(status, page);
    cJSON_Delete(status);
    assert_matches(page->str, "^cachewarden 1 is ready, up for 1d01h\n\nNeeds attention\n"
                              "  ! half wal is full, so nothing more is read\n"
                              "  ! half s: a\\\\x0agap\n\nhalf\n");
    assert_matches(page->str, "oldest pending +2m05s\n");
    assert_matches(page->str, "LAG\n  s +unknown\n  - +30\n(.*\n){18}  and 10 more");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_status_page_leads_with_trouble_and_the_worst_lag),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
