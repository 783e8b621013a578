#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "worker/fill/format.h"

static void values_show_their_format(void **state)
{
    (void)state;
    const struct {
        struct text value;
        enum value_format format;
    } cases[] = {
        {TEXT(""), FORMAT_TEXT},
        {TEXT("\""), FORMAT_TEXT},
        {TEXT("s:"), FORMAT_TEXT},
        {TEXT("12.50"), FORMAT_TEXT},
        {TEXT("gr\xc3\xbcn\ttea\n"), FORMAT_TEXT},
        {TEXT("a: note;"), FORMAT_TEXT},
        {TEXT("{\"a\":1}\n"), FORMAT_JSON_OBJECT},
        {TEXT("[]"), FORMAT_JSON_ARRAY},
        {TEXT("\"tea\""), FORMAT_JSON_STRING},
        {TEXT("{\"id\":1,\"@class\":\"a.B\"}"), FORMAT_TYPED_JSON},
        {TEXT("[\"java.util.ArrayList\",[]]"), FORMAT_TYPED_JSON},
        {TEXT("i:-4;"), FORMAT_PHP},
        {TEXT("O:1:\"A\":1:{s:4:\"\0*\0a\";N;}"), FORMAT_PHP},
        {TEXT("rO0ABXQAAWE="), FORMAT_BASE64},
        {TEXT("\xac\xed\0\x05p"), FORMAT_JAVA},
        {TEXT("\x80\x04K\x01."), FORMAT_PICKLE},
        {TEXT("\x28\xb5\x2f\xfd\0"), FORMAT_COMPRESSED},
        {TEXT("\x08\x2a\x12\x03tea"), FORMAT_BINARY},
        {TEXT("\xc0"), FORMAT_BINARY},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_int_equal(format_of(cases[i].value), cases[i].format);
}

static void only_a_format_that_the_query_never_gives_is_foreign(void **state)
{
    (void)state;
    assert_false(format_is_foreign(FORMAT_TEXT, 1U << FORMAT_JSON_OBJECT, true));
    assert_false(format_is_foreign(FORMAT_JAVA, 1U << FORMAT_JAVA, true));
    assert_true(format_is_foreign(FORMAT_JSON_STRING, 1U << FORMAT_TEXT, true));
    assert_false(format_is_foreign(FORMAT_JSON_OBJECT, 0, false));
    assert_true(format_is_foreign(FORMAT_PICKLE, 0, false));
}

static void one_serialised_value_counts_but_not_one_stray_key(void **state)
{
    (void)state;
    struct error error;
    struct format_tally tally = {.comparable = 2, .foreign = {[FORMAT_OTHER_TYPE] = 2}};
    assert_true(format_tally_check(&tally, 1U << FORMAT_TEXT, &error));
    tally.comparable = 1;
    assert_false(format_tally_check(&tally, 1U << FORMAT_TEXT, &error));
    tally.comparable = 99;
    tally.foreign[FORMAT_JAVA] = 1;
    assert_false(format_tally_check(&tally, 1U << FORMAT_JSON_OBJECT, &error));
    assert_string_equal(error.message,
                        "its keys hold Java-serialised values, but its query gives JSON objects");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_show_their_format),
        cmocka_unit_test(only_a_format_that_the_query_never_gives_is_foreign),
        cmocka_unit_test(one_serialised_value_counts_but_not_one_stray_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
