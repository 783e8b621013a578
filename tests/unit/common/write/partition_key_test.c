#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/write/message.h"

static void assert_key(const char *members, const char *default_database, const char *expected)
{
    struct json_parser *parser = json_parser_new();
    g_autofree char *message = g_strdup_printf("{\"op\":\"insert\",\"set\":{\"n\":1},%s}", members);
    g_autoptr(GString) key = g_string_new("earlier");
    struct error error;
    AUTO_ARENA(arena);
    struct write_message parsed;
    bool is_valid = write_message_parse(parser, text_from(message), &parsed, &arena, &error) &&
                    write_message_key(&parsed, default_database, key, &error);
    assert_string_equal(is_valid ? key->str : "refused", expected);
    json_parser_free(parser);
}

static void spellings_of_one_row_share_a_kafka_key(void **state)
{
    (void)state;
    assert_key("\"table\":\"shop.t\",\"key\":{\"sku\":42}", NULL, "shop.t:42");
    assert_key("\"table\":\"t\",\"key\":{\"SKU\":\"42\"}", "shop", "shop.t:42");
    assert_key("\"table\":\"t\",\"key\":{\"page\":\"/T\\u00c9a  \",\"Day\":true}", "shop",
               "shop.t:1:/t\xc3\x89"
               "a");
    assert_key("\"table\":\"t\",\"key\":{\"id\":18446744073709551615}", "shop",
               "shop.t:18446744073709551615");
    assert_key("\"table\":\"t\",\"key\":{\"id\":{\"hex\":\"00FF\"}}", "shop", "shop.t:00ff");
    assert_key("\"table\":\"shop.clicks\"", "other", "shop.clicks");
    assert_key("\"table\":\"t\"", NULL, "refused");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_of_one_row_share_a_kafka_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
