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
    struct template_input input = {values, .database = TEXT("shop_3"), .table = TEXT("Orders"),
                                   .copy = TEXT("0"), .scratch = &arena};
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
    assert_renders("a{{id}", "", "!has no matching {");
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

static void maps(void **state)
{
    (void)state;
    assert_renders("{a|bool} {a|bool|upper}", "000", "false FALSE");
    assert_renders("{a|bool}", "2", "true");
    assert_renders("{a|bool}", "-1", "true");
    assert_renders("{a|bool}", "\x01", "true");
    assert_renders("{a|bool}", "False", "false");
    assert_renders("{a|bool}", "-2", "!from -1 up");
    assert_renders("{a|bool}", "N", "!use map");
    assert_renders("{a|bool}", "", "!use map");
    assert_renders("{a|bool:yes,no}", "", "!write map:");
    assert_renders("{a|map: 1 = on , 0 = }.", "0", ".");
    assert_renders("{a|map:=none,a=b}", "", "none");
    assert_renders("{a|map:*=other,a=b}", "a", "b");
    assert_renders("{a|map:*=other,a=b}", "A", "other");
    assert_renders("{a|map:\\*=star}", "A", "!no entry for the value");
    assert_renders("{a|map:a\\,b=\\x7c\\=\\\\:}", "a,b", "|=\\:");
    assert_renders("{a|map}", "", "!needs entries");
    assert_renders("{a|map:1=a,}", "", "!exactly one =");
    assert_renders("{a|map:1=a;2=b}", "", "!exactly one =");
    assert_renders("{a|map:1=a,1=b}", "", "!repeats");
    assert_renders("{a|map:*=a,*=b}", "", "!repeats");
    assert_renders("{a|map:1=a\\}", "", "!backslash");
    assert_renders("{a|map:1=\\x7}", "", "!backslash");
}

static void quoted_text(void **state)
{
    (void)state;
    assert_renders("{'{a}-{b}'|hex}.{a}", "1", "312d31.1");
    assert_renders("{{{ \"{{{a}}}|'\" | hex | upper }}}", "1", "{7B317D7C27}");
    assert_renders("{'''{a}'''|hex}", "1", "273127");
    assert_renders("{'{\"{a}:\"|hex}'|hex}", "1", "33313361");
    assert_renders("{'a'}{\"b}", "1", "11");
    assert_renders("{'{a}|md5}", "", "!quote is not closed");
    assert_renders("{'{a}'s'|md5}", "", "!write a quote twice");
    assert_renders("{'{a}'|md5", "", "!filters and a }");
    assert_renders("{'{a}'}", "", "!needs a filter");
    assert_renders("{'{a}'|lower}", "", "!needs a filter");
    assert_renders("{'{a'|md5}", "", "!not closed");
    assert_renders("{md5:{a}{b}}", "", "!to hash several");
}

static void fractions_and_numbers(void **state)
{
    (void)state;
    assert_renders("{a|date:%S.%f %1f %3f %9f %%f}", "2021-01-03 04:05:06.0789",
                   "06.078900 0 078 078900000 %f");
    assert_renders("{a|date:%3}", "", "!must be followed");
    assert_renders("{a|date:%0f}", "", "!must be followed");
    assert_renders("{a|date:%f%}", "", "!must be followed");
    assert_renders("{a|date:Instnat}", "", "!did you mean \"Instant\"");
    assert_renders("{a|java_int}", "2147483648", "!fits a Java Integer");
    assert_renders("{a|java_long}", "9223372036854775808", "!fits a Java Long");
    assert_renders("{a|java_long}", "1.0", "!whole number");
    assert_renders("{a|java_long|upper}", "1", "!bytes of a Java number");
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
        cmocka_unit_test(maps),
        cmocka_unit_test(quoted_text),
        cmocka_unit_test(fractions_and_numbers),
        cmocka_unit_test(a_key_has_a_size_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
