#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glib.h>

#include "common/kafka/token.h"

static const int64_t now_ms = 1000000;

/* Its claims are {"exp":1300}. */
#define JWT "e30.eyJleHAiOjEzMDB9.c2ln"

static void a_token_lives_as_long_as_the_shortest_statement_of_its_life(void **state)
{
    (void)state;
    static const struct {
        const char *output, *value;
        int64_t life_ms;
    } cases[] = {
        {"opaque\n", "opaque", 60000},
        {"a.!.c", "a.!.c", 60000},
        {"..", "..", 60000},
        {" " JWT "\r\n", JWT, 300000},
        {"{\"access_token\": \"opaque\"}", "opaque", 60000},
        {"{\"access_token\": \"opaque\", \"expires_in\": \"900\"}", "opaque", 900000},
        {"{\"access_token\": \"opaque\", \"expires_in\": 1e300}", "opaque", 3600000},
        {"{\"access_token\": \"" JWT "\", \"expires_in\": 900}", JWT, 300000},
        {"{\"access_token\": \"" JWT "\", \"expires_in\": 20}", JWT, 20000},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        struct kafka_token token;
        struct error error;
        assert_true(kafka_token_parse(cases[i].output, now_ms, &token, &error));
        assert_string_equal(token.value, cases[i].value);
        assert_int_equal(token.expires_ms - now_ms, cases[i].life_ms);
        g_free(token.value);
    }
}

static void anything_else_is_refused_without_being_quoted(void **state)
{
    (void)state;
    static const char *const outputs[] = {"",
                                          "secret\nsecret",
                                          "secret\x01",
                                          "{\"secret",
                                          "{\"token\": \"secret\"}",
                                          "{\"access_token\": 7}",
                                          "{\"access_token\": \"secret\", \"expires_in\": 0}"};
    struct kafka_token token;
    struct error error;
    for (size_t i = 0; i < G_N_ELEMENTS(outputs); i++) {
        assert_false(kafka_token_parse(outputs[i], now_ms, &token, &error));
        assert_null(strstr(error.message, "secret"));
    }
    assert_false(kafka_token_parse(JWT, 1300000, &token, &error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_token_lives_as_long_as_the_shortest_statement_of_its_life),
        cmocka_unit_test(anything_else_is_refused_without_being_quoted)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
