#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/log.h"
#include "tests/unit/output.h"

static void a_message_stays_on_its_line(void **state)
{
    (void)state;
    start_capture(LOG_FORMAT_TEXT);
    log_debug("unseen");
    log_warning("key %s", "a\nb\x1b");
    assert_matches(end_capture(), "^\\S+Z warning key a\\\\x0ab\\\\x1b\n$");
    start_capture(LOG_FORMAT_JSON);
    log_error("key %s", "\"a\"\n");
    assert_matches(end_capture(),
                   "^{\"time\":\"\\S+Z\",\"level\":\"error\",\"message\":\"key \\\\\"a\\\\\"\\\\n\"}\n$");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_stays_on_its_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
