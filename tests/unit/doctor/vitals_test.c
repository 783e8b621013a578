#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glib.h>
#include <math.h>

#include "worker/doctor/diagnosis.h"
#include "worker/doctor/vitals.h"

static void assert_warnings(struct vitals vitals, const char *expected)
{
    g_autoptr(GString) warnings = g_string_new(NULL);
    cJSON *diagnosis = diagnosis_new("node"), *finding;
    vitals.most_memory = 100;
    vitals_judge(&vitals, diagnosis);
    cJSON_ArrayForEach (finding, cJSON_GetObjectItem(diagnosis, "findings")) {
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
    cJSON_ArrayForEach (finding, cJSON_GetObjectItem(diagnosis, "findings")) {
        assert_string_equal(cJSON_GetStringValue(cJSON_GetObjectItem(finding, "level")), "unknown");
    }
    cJSON_Delete(diagnosis);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_doctor_warns_past_its_thresholds),
        cmocka_unit_test(what_info_lacks_is_unknown_to_the_doctor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
