#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glib.h>

#include "common/secret.h"

static void assert_redacted(const char *text, const char *expected)
{
    g_autofree char *redacted = secret_redact(text);
    assert_string_equal(redacted, expected);
}

static void secrets_are_hidden(void **state)
{
    (void)state;
    secret_register("old-secret");
    secret_register("old-secret-rotated");
    secret_register("");
    assert_redacted("old-secret, old-secret-rotated", "***, ***");
    assert_redacted("at redis://me:p@/w@host:1 or redis://host:2",
                    "at redis://me:***@host:1 or redis://host:2");
    assert_redacted("caf\xe9", "caf\xEF\xBF\xBD");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(secrets_are_hidden),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
