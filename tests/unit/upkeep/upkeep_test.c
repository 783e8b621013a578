#include <glib.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "worker/audit/same.h"
#include "worker/bloom/bits.h"
#include "worker/bloom/ids.h"
#include "worker/doctor/diagnosis.h"
#include "worker/doctor/vitals.h"
#include "worker/fill/identity.h"

static void new_ids_wait_for_slower_commits(void **state)
{
    (void)state;
    struct new_ids ids = {.above = 10};
    new_ids_see_event(&ids, 12);
    new_ids_settle(&ids, 1000, 1100, 500);
    new_ids_see_event(&ids, 20);
    new_ids_settle(&ids, 1599, 9000, 500);
    assert_int_equal(ids.above, 10); /* 11 may be committing still */
    new_ids_settle(&ids, 1600, 9000, 500);
    assert_int_equal(ids.above, 12);
    new_ids_settle(&ids, 9500, 9500, 500);
    assert_int_equal(ids.above, 20);

    assert_int_equal(new_ids_through(&ids, 5), 25);
    assert_int_equal(new_ids_through(&ids, -1), 0);
    new_ids_see_event(&ids, UINT64_MAX - 1);
    assert_int_equal(new_ids_through(&ids, 5), 0);
}

/* A value is a false maybe if all its bits are set, so each block's share of set bits gives the rate. */
static double expected_error_rate(const struct bloom_bits *bits)
{
    double sum = 0;
    for (int64_t block = 0; block < bits->shape.blocks; block++) {
        int set = 0;
        for (int i = 0; i < BLOOM_BLOCK_BYTES; i++)
            set += __builtin_popcount(bits->bytes[block * BLOOM_BLOCK_BYTES + i]);
        double chance = 1;
        for (int i = 0; i < bits->shape.hashes; i++)
            chance *= set / (8.0 * BLOOM_BLOCK_BYTES);
        sum += chance;
    }
    return sum / (double)bits->shape.blocks;
}

static void a_full_filter_keeps_to_its_error_rate(void **state)
{
    (void)state;
    enum { CAPACITY = 50000 };
    const double rates[] = {0.5, 0.1, 0.01, 0.001, 0.0001};
    for (size_t i = 0; i < G_N_ELEMENTS(rates); i++) {
        struct bloom_bits *bits = bloom_bits_new(bloom_shape_for(CAPACITY, rates[i]));
        for (int value = 0; value < CAPACITY; value++)
            bloom_bits_add(bits, (struct text){(const char *)&value, sizeof value});
        double rate = expected_error_rate(bits);
        if (rate > rates[i] || rate < rates[i] / 2)
            fail_msg("%g, for a setting of %g", rate, rates[i]);
        bloom_bits_free(bits);
    }
}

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

static void assert_warnings(struct vitals vitals, const char *expected)
{
    g_autoptr(GString) warnings = g_string_new(NULL);
    cJSON *diagnosis = diagnosis_new("node"), *finding;
    vitals.most_memory = 100;
    vitals_judge(&vitals, diagnosis);
    cJSON_ArrayForEach(finding, cJSON_GetObjectItem(diagnosis, "findings"))
    {
        if (cJSON_HasObjectItem(finding, "advice"))
            g_string_append(warnings, cJSON_GetStringValue(cJSON_GetObjectItem(finding, "check")));
    }
    assert_string_equal(warnings->str, expected);
    cJSON_Delete(diagnosis);
}

static void the_doctor_warns_past_its_thresholds(void **state)
{
    (void)state;
    assert_warnings((struct vitals){.hits = 85, .misses = 15, .used_memory = 75}, "");
    assert_warnings((struct vitals){.hits = 84, .misses = 16}, "hit_rate");
    assert_warnings((struct vitals){.used_memory = 76}, "memory");
    assert_warnings((struct vitals){.fragmentation_ratio = 1.5, .fragmentation_bytes = 1e9}, "");
    assert_warnings((struct vitals){.fragmentation_ratio = 1.51, .fragmentation_bytes = 1e9},
                    "fragmentation");
    assert_warnings((struct vitals){.fragmentation_ratio = 9, .fragmentation_bytes = 1e7}, "");
    assert_warnings((struct vitals){.fragmentation_ratio = 0.5, .fragmentation_bytes = -1e9},
                    "fragmentation");
    assert_warnings((struct vitals){.policy = "allkeys-random"}, "eviction_policy");
    assert_warnings((struct vitals){.has_failed_save = true}, "persistence");
    assert_warnings((struct vitals){.has_broken_link = true}, "replication");
    assert_warnings((struct vitals){.clients = 81, .most_clients = 100}, "connections");
}

static void what_info_lacks_is_unknown_to_the_doctor(void **state)
{
    (void)state;
    cJSON *diagnosis = diagnosis_new("node"), *finding;
    vitals_judge(
        &(struct vitals){
            .hits = NAN, .used_memory = NAN, .fragmentation_ratio = NAN, .clients = NAN, .policy = "unknown"},
        diagnosis);
    assert_int_equal(cJSON_GetArraySize(cJSON_GetObjectItem(diagnosis, "findings")), 6);
    cJSON_ArrayForEach(finding, cJSON_GetObjectItem(diagnosis, "findings"))
    {
        assert_string_equal(cJSON_GetStringValue(cJSON_GetObjectItem(finding, "level")), "unknown");
    }
    cJSON_Delete(diagnosis);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(new_ids_wait_for_slower_commits),
        cmocka_unit_test(a_full_filter_keeps_to_its_error_rate),
        cmocka_unit_test(keys_lead_back_to_rows),
        cmocka_unit_test(json_is_compared_by_content),
        cmocka_unit_test(the_doctor_warns_past_its_thresholds),
        cmocka_unit_test(what_info_lacks_is_unknown_to_the_doctor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
