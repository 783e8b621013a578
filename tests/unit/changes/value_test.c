#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "common/sql/time_zone.h"
#include "worker/changes/table_types.h"
#include "worker/changes/value.h"

struct example {
    const char *type; /* NULL if unknown */
    const char *json;
    const char *expected; /* the readings, with | between; or, after a !, part of the error */
    enum value_certainty certainty;
};

static void check_example(const struct value_source *source, const struct example *example,
                          struct json_parser *json)
{
    struct error error;
    struct column_type declared;
    if (example->type && !column_type_parse(text_from(example->type), &declared, source->arena, &error))
        fail_msg("%s", error.message);
    struct column_type type = column_type_combine(example->type ? &declared : NULL, NULL, NULL);
    const struct datum *node = json_parse(json, text_from(example->json), &error);
    assert_non_null(node);
    struct value value;
    if (!value_decode(source, &type, VALUE_USE_TEXT, node, &value, &error)) {
        if (example->expected[0] != '!' || !strstr(error.message, example->expected + 1))
            fail_msg("%s: %s", example->json, error.message);
        return;
    }
    g_autoptr(GString) joined = g_string_new("");
    for (size_t i = 0; i < value.count; i++)
        g_string_append_printf(joined, "%s%.*s", i > 0 ? "|" : "", TEXT_FORMAT(value.readings[i]));
    if (strcmp(joined->str, example->expected) != 0 || value.certainty != example->certainty)
        fail_msg("%s gives %s with certainty %d", example->json, joined->str, value.certainty);
}

/* The examples end with an empty one. */
static void check(enum producer_dialect dialect, struct producer_settings feed, const char *application_zone,
                  const struct example *examples)
{
    struct arena arena = {0};
    struct json_parser *json = json_parser_new();
    struct value_source source = {
        .dialect = dialect,
        .is_dialect_sure = dialect != DIALECT_CANAL || feed.producer == DIALECT_CANAL,
        .feed = &feed,
        .producer_zone = feed.time_zone_name ? time_zone_load(feed.time_zone_name, &arena) : NULL,
        .application_zone = time_zone_load(application_zone, &arena),
        .arena = &arena,
        .json = json_parser_new()};
    for (; examples->json; examples++)
        check_example(&source, examples, json);
    json_parser_free(source.json);
    json_parser_free(json);
    arena_free(&arena);
}

#define EXAMPLES(...) ((const struct example[]){__VA_ARGS__, {0}})
#define GIVES(type, json, expected) \
    { \
        type, json, expected, VALUE_CERTAIN \
    }
#define ANY_OF(type, json, expected) \
    { \
        type, json, expected, VALUE_AMBIGUOUS \
    }
#define FAILS(type, json, cause) \
    { \
        type, json, "!" cause, VALUE_CERTAIN \
    }

static void debezium_numbers(void **state)
{
    (void)state;
    check(DIALECT_DEBEZIUM, producer_defaults, "UTC",
          EXAMPLES(GIVES("bigint unsigned", "-1", "18446744073709551615"),
                   GIVES("SERIAL", "\"AP//////////\"", "18446744073709551615"),
                   GIVES("bigint", "-9223372036854775808", "-9223372036854775808"),
                   GIVES("int unsigned zerofill", "7", "0000000007"), GIVES("boolean", "true", "1"),
                   GIVES("decimal(6,2)", "\"BOI=\"", "12.50"), GIVES("decimal(6,2)", "\"/w==\"", "-0.01"),
                   GIVES("decimal(6,2)", "\"gAA=\"", "-327.68"), GIVES("decimal(6,2)", "\"AA==\"", "0.00"),
                   GIVES("decimal(6,2)", "12.5", "12.50"), GIVES("decimal(6,2)", "\"12.50\"", "12.50"),
                   GIVES("decimal(12,9)", "1E-7", "0.000000100"), GIVES("decimal(9)", "1.2E+3", "1200"),
                   GIVES("bit(64)", "\"xwcAAAAAAAA=\"", "1991"), GIVES("year", "0", "0000"),
                   GIVES("float", "9.899999618530273", "9.9"), GIVES("double", "39.0", "39"),
                   FAILS("decimal(6,2)", "1.234", "digits after the point"),
                   ANY_OF("decimal(9,0)", "\"1234\"", "1234|-2658824"),
                   FAILS("int", "\"AQ==\"", "an integer"), FAILS("tinyint unsigned", "-129", "unsigned"),
                   FAILS("decimal(6,2)", "1e999", "a number")));
}

static void debezium_times(void **state)
{
    (void)state;
    check(DIALECT_DEBEZIUM, producer_defaults, "America/New_York",
          EXAMPLES(GIVES("date", "-719162", "0001-01-01"), GIVES("date", "\"2023-03-23Z\"", "2023-03-23"),
                   GIVES("datetime", "1679581805000", "2023-03-23 14:30:05"),
                   GIVES("datetime(1)", "-500", "1969-12-31 23:59:59.5"),
                   GIVES("datetime(4)", "1679581805123400", "2023-03-23 14:30:05.1234"),
                   GIVES("datetime(3)", "\"2023-03-23T14:30:05Z\"", "2023-03-23 14:30:05.000"),
                   GIVES("timestamp", "\"2023-03-12T06:59:59Z\"", "2023-03-12 01:59:59"),
                   GIVES("timestamp", "\"2023-03-12T07:00:00Z\"", "2023-03-12 03:00:00"),
                   GIVES("timestamp(2)", "\"2023-01-01T08:00:00.5+08:00\"", "2022-12-31 19:00:00.50"),
                   GIVES("timestamp", "\"2023-01-01T08:00:00+0800\"", "2022-12-31 19:00:00"),
                   GIVES("time", "\"10:13:23Z\"", "10:13:23"), GIVES("time(1)", "-500000", "-00:00:00.5"),
                   FAILS("datetime", "1679581805123456", "DATETIME"), FAILS("date", "1679581805000", "DATE"),
                   FAILS("datetime(1)", "1679581805123", "digits"), FAILS("date", "{\"year\":2023}", "DATE"),
                   FAILS("time", "-9223372036854775808", "TIME")));
    check(DIALECT_DEBEZIUM, (struct producer_settings){.time_precision = FEED_TIME_CONNECT}, "UTC",
          EXAMPLES(GIVES("time", "36803000", "10:13:23"),
                   FAILS("datetime(6)", "1679581805123", "microseconds")));
}

static void debezium_bytes(void **state)
{
    (void)state;
    check(DIALECT_DEBEZIUM, producer_defaults, "UTC",
          EXAMPLES(GIVES("blob", "\"+/8=\"", "\xFB\xFF"), GIVES("blob", "\"-_8=\"", "\xFB\xFF"),
                   ANY_OF("blob", "\"6162\"", "\xEB^\xB6|ab"), GIVES("binary(4)", "\"61626364\"", "abcd"),
                   FAILS("blob", "\"a b\"", "binary_handling"),
                   FAILS("binary(2)", "\"61626364\"", "too many"), FAILS("point", "{}", "spatial"),
                   FAILS("text", "\"__debezium_unavailable_value\"", "FULL"),
                   GIVES("json", "\"{\\\"a\\\":[1,{ }],\\\"b\\\":\\\"\\\\n\\\"}\"",
                         "{\"a\": [1, {}], \"b\": \"\\n\"}")));
    check(DIALECT_DEBEZIUM, (struct producer_settings){.binary_handling = FEED_BINARY_BASE64_URL}, "UTC",
          EXAMPLES(GIVES("blob", "\"-_8=\"", "\xFB\xFF")));
}

static void canal_values(void **state)
{
    (void)state;
    check(DIALECT_CANAL, (struct producer_settings){.time_zone_name = "Europe/Berlin"}, "UTC",
          EXAMPLES(GIVES("enum('a,b','it''s', 'c\\\\')", "\"2\"", "it's"),
                   GIVES("enum('a','c\\\\')", "\"2\"", "c\\"), GIVES("enum('a')", "\"0\"", ""),
                   FAILS("enum('a')", "\"2\"", "position"), FAILS("enum", "\"1\"", "labels"),
                   GIVES("SET('a','b','c')", "\"5\"", "a,c"), FAILS("set('a')", "\"2\"", "SET"),
                   GIVES("varbinary(4)", "\"\\u00ff\\u0080\"", "\xFF\x80"),
                   FAILS("blob", "\"\\u0100\"", "binary"),
                   GIVES("timestamp", "\"2023-07-01 01:00:00\"", "2023-06-30 23:00:00"),
                   GIVES("datetime", "\"2023-07-01 01:00:00\"", "2023-07-01 01:00:00"),
                   GIVES("timestamp", "\"0000-00-00 00:00:00\"", "0000-00-00 00:00:00"),
                   ANY_OF("timestamp", "\"2023-10-29 02:30:00\"", "2023-10-29 01:30:00|2023-10-29 00:30:00"),
                   FAILS("timestamp", "\"2023-03-26 02:30:00\"", "never"),
                   GIVES("timestamp", "\"2021-05-17 07:22:42 +08:00\"", "2021-05-16 23:22:42"),
                   GIVES("timestamp", "\"1624614713.201\"", "2021-06-25 09:51:53.201"),
                   FAILS("datetime", "\"1624614713000\"", "time_precision"),
                   ANY_OF("enum('0','1')", "\"1\"", "0|1"), GIVES("enum('7')", "\"7\"", "7"),
                   ANY_OF("blob", "\"YWI=\"", "YWI=|ab"), ANY_OF("blob", "\"[97, -1]\"", "[97, -1]|a\xFF"),
                   {"text", "\"caf\\ufffd\"", "caf\xEF\xBF\xBD", VALUE_DOUBTFUL}));
    check(DIALECT_CANAL, producer_defaults, "Asia/Shanghai",
          EXAMPLES({"timestamp", "\"2023-07-01 01:00:00\"", "2023-07-01 01:00:00|2023-07-01 09:00:00",
                    VALUE_DOUBTFUL}));
    check(DIALECT_CANAL, (struct producer_settings){.producer = DIALECT_CANAL}, "UTC",
          EXAMPLES(GIVES("enum('0','1')", "\"1\"", "0"), GIVES("blob", "\"YWI=\"", "YWI=")));
}

static void values_of_unknown_type(void **state)
{
    (void)state;
    check(DIALECT_DEBEZIUM, producer_defaults, "+08:00",
          EXAMPLES(
              ANY_OF(NULL, "19439", "19439|2023-03-23"), {NULL, "3123456", "3123456", VALUE_LIKELY},
              ANY_OF(NULL, "2932896", "2932896|9999-12-31"),
              {NULL, "1234567890123456789", "1234567890123456789", VALUE_LIKELY},
              ANY_OF(NULL, "0",
                     "0|0000|1970-01-01|0000-00-00|1970-01-01 00:00:00|0000-00-00 00:00:00|00:00:00"),
              ANY_OF(NULL, "-1", "-1|18446744073709551615|1969-12-31"),
              ANY_OF(NULL, "-9223372036854775807", "-9223372036854775807|9223372036854775809"),
              ANY_OF(NULL, "1679581805120", "1679581805120|2023-03-23 14:30:05.12|2023-03-23 14:30:05.120"),
              ANY_OF(NULL, "1679581805123456", "1679581805123456|2023-03-23 14:30:05.123456"),
              GIVES(NULL, "\"green tea\"", "green tea"),
              ANY_OF(NULL, "9.899999618530273", "9.899999618530273|9.9"),
              ANY_OF(NULL, "\"2023-03-23T20:00:00Z\"",
                     "2023-03-24 04:00:00|2023-03-23 20:00:00|2023-03-23T20:00:00Z"),
              FAILS(NULL, "{\"wkb\":\"\"}", "an object")));
    check(DIALECT_MAXWELL, (struct producer_settings){.time_zone_name = "UTC"}, "+08:00",
          EXAMPLES({NULL, "18446744073709551615", "18446744073709551615", VALUE_LIKELY},
                   {NULL, "-5", "-5", VALUE_LIKELY}, {NULL, "19439", "19439", VALUE_LIKELY},
                   {NULL, "12.50", "12.50", VALUE_LIKELY},
                   ANY_OF(NULL, "[\"a\",\"b\"]", "a,b|[\"a\", \"b\"]"), ANY_OF(NULL, "\"YWI=\"", "YWI=|ab"),
                   GIVES(NULL, "\"2023-03-23\"", "2023-03-23"),
                   ANY_OF(NULL, "\"2023-03-23 20:00:00\"", "2023-03-24 04:00:00|2023-03-23 20:00:00"),
                   FAILS("datetime(3)", "\"2023-03-23 20:00:00\"", "left out its fraction")));
}

static void the_schema_outranks_a_catalog_that_has_moved_on(void **state)
{
    (void)state;
    struct column_type sent = {.kind = COLUMN_DECIMAL, .scale = 2};
    struct column_type catalog = {.kind = COLUMN_DECIMAL, .is_declared = true, .scale = 3};
    assert_int_equal(column_type_combine(NULL, &sent, &catalog).scale, 2);
    sent = (struct column_type){.kind = COLUMN_INTEGER, .bits = 64};
    assert_int_equal(column_type_combine(NULL, &sent, &catalog).kind, COLUMN_INTEGER);
    catalog =
        (struct column_type){.kind = COLUMN_INTEGER, .is_declared = true, .is_unsigned = true, .bits = 64};
    assert_true(column_type_combine(NULL, &sent, &catalog).is_unsigned);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(debezium_numbers),
        cmocka_unit_test(debezium_times),
        cmocka_unit_test(debezium_bytes),
        cmocka_unit_test(canal_values),
        cmocka_unit_test(values_of_unknown_type),
        cmocka_unit_test(the_schema_outranks_a_catalog_that_has_moved_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
