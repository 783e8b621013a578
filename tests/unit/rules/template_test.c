#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "worker/rules/template.h"

/* Every column has `value`. `expected` is the key, or after a !, part of the error. */
static void assert_renders(const char *source, const char *value, const char *expected)
{
    struct arena arena = {0};
    struct error error;
    struct key_template template;
    struct text values[] = {text_from(value), text_from(value)};
    struct template_input input = {values, NULL, TEXT("shop_3"), TEXT("Orders"), TEXT("0"), &arena};
    struct text key = {0};
    if (!template_compile(source, &(struct template_columns){0}, &template, &arena, &error) ||
        !template_render(&template, &input, TEXT(""), &arena, &key, &error)) {
        if (expected[0] != '!' || !strstr(error.message, expected + 1))
            fail_msg("%s: %s", source, error.message);
    } else if (!text_is(key, expected)) {
        fail_msg("%s gives %.*s", source, TEXT_FORMAT(key));
    }
    arena_free(&arena);
}

static void braces_and_placeholders(void **state)
{
    (void)state;
    assert_renders("cart:{{{user_id}}}:items", "7", "cart:{7}:items");
    assert_renders("{{fixed}}", "7", "{fixed}");
    assert_renders("{ a }{b}", "{x}*", "{x}*{x}*");
    assert_renders("{@database}:{@table|lower}:{id}", "", "shop_3:orders:");
    assert_renders("a{id", "", "!not closed");
    assert_renders("a{{id}", "", "!closes nothing");
    assert_renders("a{}", "", "!names no column");
    assert_renders("{@tabel}", "", "!unknown placeholder");
    assert_renders("{id|lowr}", "", "!did you mean \"lower\"");
    assert_renders("{id|hex:2}", "", "!no argument");
    assert_renders("{id|date:yyyyMMdd}", "", "!has no field");
    assert_renders("{id|date:%Q}", "", "!must be followed");
}

static void filters(void **state)
{
    (void)state;
    assert_renders("{a|lower} {a | UPPER}", "\xC3\x89t\xC3\xA9@[Z`{",
                   "\xC3\xA9t\xC3\xA9@[z`{ \xC3\x89T\xC3\x89@[Z`{");
    assert_renders("{a|lower}", "A\xFF", "a\xFF");
    assert_renders("{a|hex} {a|hex|upper}", "\xFF\x0A", "ff0a FF0A");
    assert_renders("{a|md5}", "abc", "900150983cd24fb0d6963f7d28e17f72");
    assert_renders("{a|uuid}", "0123456789abcdef", "30313233-3435-3637-3839-616263646566");
    assert_renders("{a|uuid}", "651AED08390F4893B2F136923E7B7400", "651aed08-390f-4893-b2f1-36923e7b7400");
    assert_renders("{a|uuid}", "651AED08-390f-4893-b2f1-36923e7b7400",
                   "651aed08-390f-4893-b2f1-36923e7b7400");
    assert_renders("{a|uuid}", "651aed08x390f-4893-b2f1-36923e7b7400", "!16 bytes");
    assert_renders("{a|date} {a|date:%y%m%d %H:%M:%S}", "2021-01-03 04:05:06.7",
                   "2021-01-03 210103 04:05:06");
    assert_renders("{a|date:%G-W%V-%u %j%%}", "2021-01-03", "2020-W53-7 003%");
    assert_renders("{a|date:%Y%m%d}", "0000-00-00", "00000000");
    assert_renders("{a|date:%V}", "0000-00-00", "!zero date");
    assert_renders("{a|date}", "19439", "!needs a DATE");
}

static void a_key_has_a_size_limit(void **state)
{
    (void)state;
    char *value = g_strnfill(LONGEST_KEY, 'x');
    assert_renders("{a}", value, value);
    assert_renders("k{a}", value, "!the limit is 65535");
    g_free(value);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(braces_and_placeholders),
        cmocka_unit_test(filters),
        cmocka_unit_test(a_key_has_a_size_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
