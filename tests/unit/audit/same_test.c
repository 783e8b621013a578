#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glib.h>

#include "worker/audit/audit.h"

static void json_is_compared_by_content(void **state)
{
    (void)state;
    const struct {
        const char *left, *right;
        bool is_same;
    } cases[] = {
        {"{\"a\": [1, 2.50], \"b\": \"\\u00e9\"}", "{\"b\":\"é\",\"a\":[1.0,2.5]}", true},
        {"not json", "not json", true},
        {"not json", "not  json", false},
        {"[1,2]", "[2,1]", false},
        {"100", "1", false},
        {"1.5e10", "1.5e1", false},
        {"9007199254740993", "9007199254740992", false},
        {"{\"a\":1}", "{\"a\":\"1\"}", false},
        {"{\"a\":1}", "{\"a\":1,\"b\":null}", false},
        {"{\"a\":1,\"a\":1}", "{\"a\":1,\"b\":1}", false},
    };
    struct json_parser *parsers[] = {json_parser_new(), json_parser_new()};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        if (values_are_same(parsers, text_from(cases[i].left), text_from(cases[i].right)) != cases[i].is_same)
            fail_msg("%s and %s", cases[i].left, cases[i].right);
    }
    json_parser_free(parsers[0]);
    json_parser_free(parsers[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_is_compared_by_content),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
