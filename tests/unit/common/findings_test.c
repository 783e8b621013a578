#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glib.h>

#include "common/findings.h"
#include "common/secret.h"

static void keep_finding(void *context, enum finding_level level, const char *message, const char *advice)
{
    g_string_printf(context, "%d %s %s", level, message, advice);
}

static void findings_are_counted_and_redacted(void **state)
{
    (void)state;
    g_autoptr(GString) shown = g_string_new(NULL);
    struct findings findings = {.show = keep_finding, .context = shown};
    secret_register("finding-secret");
    findings_fault(&findings, "drop finding-secret", "saw %s", "finding-secret");
    assert_string_equal(shown->str, "3 saw *** drop ***");
    assert_int_equal(findings.counts[FINDING_FAULT], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(findings_are_counted_and_redacted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
