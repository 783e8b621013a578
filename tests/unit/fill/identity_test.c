#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/fill/identity.h"

static void assert_identity(const char *template, enum mysql_value_kind kind, const char *key,
                            const char *expected)
{
    struct arena arena = {0};
    struct error error;
    struct refresh_rule rule = {0};
    struct text identity[2];
    assert_true(template_compile(template, &rule.columns, &rule.template, &arena, &error));
    const char *found = "none";
    if (identity_from_key(&rule, (enum mysql_value_kind[]){kind, kind}, text_from(key), identity, &arena))
        found = arena_format(&arena, "%.*s|%.*s", TEXT_FORMAT(identity[0]),
                             TEXT_FORMAT(identity[rule.columns.count - 1]));
    assert_string_equal(found, expected);
    arena_free(&arena);
}

static void keys_lead_back_to_rows(void **state)
{
    (void)state;
    assert_identity("p:{id}", MYSQL_VALUE_NUMBER, "p:-42", "-42|-42");
    assert_identity("p:{id}", MYSQL_VALUE_NUMBER, "p:42:views", "none");
    assert_identity("p:{id}", MYSQL_VALUE_NUMBER, "p:count", "none");
    assert_identity("p:{id}", MYSQL_VALUE_NUMBER, "p:", "none");
    assert_identity("p:{name}", MYSQL_VALUE_TEXT, "p:bob:sessions", "none");
    assert_identity("p:{name}", MYSQL_VALUE_TEXT, "p:\xff", "none");
    assert_identity("p:{name}.v1", MYSQL_VALUE_TEXT, "p:a.v1.v1", "a.v1|a.v1");
    assert_identity("p:{name}.v1", MYSQL_VALUE_TEXT, "p:1", "none");
    assert_identity("c:{{{a}}}:{b}", MYSQL_VALUE_TEXT, "c:{x}:y", "x|y");
    assert_identity("p:{id|hex}", MYSQL_VALUE_BYTES, "p:413a", "A:|A:");
    assert_identity("p:{id|hex}", MYSQL_VALUE_BYTES, "p:413", "none");
    assert_identity("p:{at}", MYSQL_VALUE_TIME, "p:10:30:00", "10:30:00|10:30:00");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_lead_back_to_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
