#include <glib.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "common/json/json.h"

static struct json_parser *parser;
static struct error error;

static const struct datum *parse(const char *input)
{
    const struct datum *root = json_parse(parser, text_from(input), &error);
    if (!root)
        fail_msg("%s: %s", input, error.message);
    return root;
}

static void assert_text(struct text text, const char *expected)
{
    if (!text_is(text, expected))
        fail_msg("got \"%.*s\", not \"%s\"", TEXT_FORMAT(text), expected);
}

static void assert_refused(const char *input, const char *cause)
{
    if (json_parse(parser, text_from(input), &error))
        fail_msg("accepted: %.100s", input);
    if (!strstr(error.message, cause))
        fail_msg("%.100s: %s", input, error.message);
}

static void numbers_keep_every_digit(void **state)
{
    (void)state;
    const char *numbers[] = {"9007199254740993", "18446744073709551616", "10.50", "-0", "1E+400"};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++) {
        assert_int_equal(parse(numbers[i])->kind, DATUM_NUMBER);
        assert_text(parse(numbers[i])->text, numbers[i]);
    }
    int64_t value;
    assert_true(json_integer(parse("-9223372036854775808"), &value) && value == INT64_MIN);
    assert_false(json_integer(parse("9223372036854775808"), &value));
    assert_false(json_integer(parse("1.0"), &value));
    assert_false(json_integer(NULL, &value));
}

static void members_are_found_in_any_layout(void **state)
{
    (void)state;
    const struct datum *root = parse(
        " {\r\n \"a\" :\t[ 1 , {\"b\":null} , [ ] ] , \"\" : { } ,\"k\\u0065y\" : \"x\\\"\\u0000\\\\\" ,"
        "\"plain\":\"\xC3\xA9\", \"pair\":\"\\ud83d\\ude00\", \"t\":true } ");
    assert_int_equal(root->count, 6);
    assert_int_equal(root->span, 11);
    assert_text(datum_member(root, "a")->text, "[ 1 , {\"b\":null} , [ ] ]");
    assert_text(datum_member(root, "")->text, "{ }");
    assert_true(text_equal(datum_string(datum_member(root, "key")), TEXT("x\"\0\\")));
    assert_text(datum_string(datum_member(root, "plain")), "\xC3\xA9");
    assert_text(datum_string(datum_member(root, "pair")), "\xF0\x9F\x98\x80");
    assert_true(datum_is(datum_member(root, "t"), DATUM_TRUE));
    assert_null(datum_member(root, "b"));
    assert_null(datum_member(datum_member(root, "a"), "b"));
}

static void malformed_input_is_refused(void **state)
{
    (void)state;
    const char *inputs[] = {
        "",       " ",       "{",           "[",          "[[1]",        "]",          "1]",
        "1],[2",  "1,2",     "{}{}",        "{} x",       "[1;DROP]",    "[01]",       "[1.]",
        "[.5]",   "[-]",     "[1e]",        "[+1]",       "[1.2.3]",     "[1 2]",      "[1,]",
        "[,]",    "[1}",     "{\"a\":tru}", "{\"a\":}",   "{\"a\"}",     "{\"a\":1,}", "{a:1}",
        "[nul]",  "[nulll]", "\"open",      "[\"\\q\"]",  "{\"\\q\":1}", "\"a\nb\"",   "{\"a\":\"b\":1}",
        "1\"a\"", "\"a\"b",  "\"\\ud800\"", "{\"a\":[1}", "{\"a\":",     "NaN",        "{\"a\":1]",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(inputs); i++)
        assert_refused(inputs[i], "bad JSON");
    assert_refused("\"\xC0\xAF\"", "UTF-8");
}

static void limits_are_stated(void **state)
{
    (void)state;
    GString *input = g_string_new("");
    for (int depth = 0; depth < JSON_MAX_DEPTH; depth++)
        g_string_append_c(g_string_prepend_c(input, '['), ']');
    assert_int_equal(parse(input->str)->span, JSON_MAX_DEPTH);
    g_string_append_c(g_string_prepend_c(input, '['), ']');
    assert_refused(input->str, "128 levels");

    g_string_assign(input, "[0");
    for (int count = 1; count < JSON_MAX_VALUES; count++)
        g_string_append_len(input, ",0", 2);
    assert_refused(g_string_append_c(input, ']')->str, "2,000,000 values");
    assert_null(json_parse(parser, (struct text){input->str, JSON_MAX_BYTES + 1}, &error));
    assert_int_equal(parse("[1]")->count, 1);
    g_string_free(input, TRUE);
}

static void only_top_level_objects_are_skipped(void **state)
{
    (void)state;
    const struct text skipped[] = {TEXT("schema"), TEXT("last"), TEXT("scalar")};
    struct text input =
        TEXT("{\"schema\": {\"a\":[\"}\\n\"]} , \"scalar\":1, \"in\":{\"schema\":{\"b\":\"\\t\"}},"
             "\"last\":{} }");
    const struct datum *root = json_parse_skipping(parser, input, skipped, 3, &error);
    assert_true(datum_is(datum_member(root, "schema"), DATUM_SKIPPED));
    assert_text(datum_member(root, "schema")->text, "{\"a\":[\"}\\n\"]}");
    assert_text(datum_member(root, "last")->text, "{}");
    assert_true(datum_is(datum_member(root, "scalar"), DATUM_NUMBER));
    assert_text(datum_string(datum_member(datum_member(datum_member(root, "in"), "schema"), "b")), "\t");
    assert_null(json_parse_skipping(parser, TEXT("{\"schema\":{\"a\":{}"), skipped, 3, &error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_keep_every_digit),
        cmocka_unit_test(members_are_found_in_any_layout),
        cmocka_unit_test(malformed_input_is_refused),
        cmocka_unit_test(limits_are_stated),
        cmocka_unit_test(only_top_level_objects_are_skipped),
    };
    parser = json_parser_new();
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    json_parser_free(parser);
    return failures;
}
