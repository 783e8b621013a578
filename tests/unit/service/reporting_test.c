#include <glib.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#include <cmocka.h>

#include "common/findings.h"
#include "common/health.h"
#include "common/log.h"
#include "common/metrics.h"
#include "common/problems.h"
#include "common/secret.h"
#include "worker/cli/diagnosis/status_page.h"

METRIC(gauge_metric, METRIC_GAUGE, "test_gauge", "A gauge.", "name");
METRIC(many_metric, METRIC_COUNTER, "test_many_total", "A counter.", "name");
METRIC(histogram_metric, METRIC_HISTOGRAM, "test_seconds", "A histogram.", NULL);

static char logged[4096];
static FILE *real_stderr;

static void start_capture(enum log_format format)
{
    log_configure(LOG_LEVEL_INFO, format);
    real_stderr = stderr;
    stderr = fmemopen(logged, sizeof logged, "w");
}

static const char *end_capture(void)
{
    fclose(stderr);
    stderr = real_stderr;
    return logged;
}

static void assert_matches(const char *text, const char *pattern)
{
    if (!g_regex_match_simple(pattern, text, 0, 0))
        fail_msg("no /%s/ in:\n%.3000s", pattern, text);
}

static void assert_redacted(const char *text, const char *expected)
{
    g_autofree char *redacted = secret_redact(text);
    assert_string_equal(redacted, expected);
}

static void secrets_are_hidden(void **state)
{
    (void)state;
    secret_register("old-secret");
    secret_register("old-secret-rotated");
    secret_register("");
    assert_redacted("old-secret, old-secret-rotated", "***, ***");
    assert_redacted("at redis://me:p@/w@host:1 or redis://host:2",
                    "at redis://me:***@host:1 or redis://host:2");
    assert_redacted("caf\xe9", "caf\xEF\xBF\xBD");
}

static void keep_finding(void *context, enum finding_level level, const char *message, const char *advice)
{
    g_string_printf(context, "%d %s %s", level, message, advice);
}

static void findings_are_counted_and_redacted(void **state)
{
    (void)state;
    g_autoptr(GString) shown = g_string_new(NULL);
    struct findings findings = {.show = keep_finding, .context = shown};
    secret_register("finding-secret");
    findings_fault(&findings, "drop finding-secret", "saw %s", "finding-secret");
    assert_string_equal(shown->str, "3 saw *** drop ***");
    assert_int_equal(findings.counts[FINDING_FAULT], 1);
}

static void a_message_stays_on_its_line(void **state)
{
    (void)state;
    start_capture(LOG_FORMAT_TEXT);
    log_debug("unseen");
    log_warning("key %s", "a\nb\x1b");
    assert_matches(end_capture(), "^\\S+Z warning key a\\\\x0ab\\\\x1b\n$");
    start_capture(LOG_FORMAT_JSON);
    log_error("key %s", "\"a\"\n");
    assert_matches(end_capture(),
                   "^{\"time\":\"\\S+Z\",\"level\":\"error\",\"message\":\"key \\\\\"a\\\\\"\\\\n\"}\n$");
}

static void only_a_change_of_health_is_logged(void **state)
{
    (void)state;
    start_capture(LOG_FORMAT_PLAIN);
    health_report_down("part", "redis", "a:1", "first");
    health_report_down("part", "redis", "a:1", "second");
    health_report_up("part", "redis", "a:1");
    health_report_up("part", "redis", "a:1");
    assert_string_equal(end_capture(), "cachewarden: part: redis at a:1 is down: first\n"
                                       "cachewarden: part: redis at a:1 is up\n");
    cJSON *servers = health_describe();
    assert_string_equal(cJSON_GetObjectItem(servers->child, "last_error")->valuestring, "second");
    cJSON_Delete(servers);
    health_forget("part", "redis", "a:1");
    g_autoptr(GString) page = g_string_new(NULL);
    metrics_render(page);
    assert_null(strstr(page->str, "a:1"));
}

static void a_problem_is_logged_once_and_shown_while_it_lasts(void **state)
{
    (void)state;
    start_capture(LOG_FORMAT_PLAIN);
    problem_raise("late", "a", "a is %d s late", 1);
    problem_raise("late", "a", "a is %d s late", 2);
    problem_raise("lost", "a", "a is lost");
    problem_raise("lost", "b", "b is lost");
    problem_clear("late", "");
    problem_clear("lost", NULL);
    assert_string_equal(end_capture(), "cachewarden: a is 1 s late\n"
                                       "cachewarden: a is lost\n"
                                       "cachewarden: b is lost\n"
                                       "cachewarden: the problem lost of a is over\n"
                                       "cachewarden: the problem lost of b is over\n");
    cJSON *status = cJSON_CreateObject();
    cJSON_AddItemToObject(status, "problems", problems_describe());
    g_autoptr(GString) page = g_string_new(NULL);
    status_page_render(status, page);
    cJSON_Delete(status);
    assert_matches(page->str, "Needs attention\n  ! a is 2 s late \\(for \\S+s\\)\n$");
    metrics_render(page);
    assert_non_null(strstr(page->str, "cachewarden_problem{kind=\"late\",subject=\"a\"} 1\n"));
    assert_null(strstr(page->str, "kind=\"lost\""));
}

static void metrics_escape_labels_and_accumulate_buckets(void **state)
{
    (void)state;
    series_set(metric_series(&gauge_metric, "a\"\\\n"), 123456789012);
    series_observe(metric_series(&histogram_metric), 0.5, 2);
    series_observe(metric_series(&histogram_metric), 1000, 1);
    series_observe(metric_series(&histogram_metric), -1, 1);
    g_autoptr(GString) page = g_string_new(NULL);
    metrics_render(page);
    assert_non_null(strstr(page->str, "cachewarden_test_gauge{name=\"a\\\"\\\\\\n\"} 123456789012\n"));
    assert_matches(page->str, "test_seconds_bucket{le=\"0.25\"} 1\n.*{le=\"0.5\"} 3\n");
    assert_matches(page->str, "test_seconds_bucket{le=\"\\+Inf\"} 4\n.*_sum 1001\n.*_count 4\n");
}

static void series_are_bounded_and_lose_no_count(void **state)
{
    (void)state;
    for (int i = 0; i < 10050; i++) {
        g_autofree char *name = g_strdup_printf("%d", i);
        series_add(metric_series(&many_metric, name), 1);
    }
    assert_float_equal(series_value(metric_series(&many_metric, "other")), 50, 0);
    assert_float_equal(metric_total(&many_metric), 10050, 0);
}

static void the_status_page_leads_with_trouble_and_the_worst_lag(void **state)
{
    (void)state;
    cJSON *status = cJSON_Parse("{\"version\": \"1\", \"ready\": true, \"uptime_seconds\": 90000, \"half\": "
                                "{\"oldest_pending_seconds\": 125,"
                                "\"wal\": {\"state\": \"full\"}, \"sources\": [{\"source\": \"s\", \"lag\": "
                                "null, \"error\": \"a\\ngap\"}]}}");
    for (int lag = 2; lag <= 30; lag++) {
        cJSON *row = cJSON_CreateObject();
        cJSON_AddNumberToObject(row, "lag", lag);
        cJSON_AddItemToArray(cJSON_GetObjectItem(cJSON_GetObjectItem(status, "half"), "sources"), row);
    }
    g_autoptr(GString) page = g_string_new(NULL);
    status_page_render(status, page);
    cJSON_Delete(status);
    assert_matches(page->str, "^cachewarden 1 is ready, up for 1d01h\n\nNeeds attention\n"
                              "  ! half wal is full, so nothing more is read\n"
                              "  ! half s: a\\\\x0agap\n\nhalf\n");
    assert_matches(page->str, "oldest pending +2m05s\n");
    assert_matches(page->str, "LAG\n  s +unknown\n  - +30\n(.*\n){18}  and 10 more");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(secrets_are_hidden),
        cmocka_unit_test(findings_are_counted_and_redacted),
        cmocka_unit_test(a_message_stays_on_its_line),
        cmocka_unit_test(only_a_change_of_health_is_logged),
        cmocka_unit_test(a_problem_is_logged_once_and_shown_while_it_lasts),
        cmocka_unit_test(metrics_escape_labels_and_accumulate_buckets),
        cmocka_unit_test(series_are_bounded_and_lose_no_count),
        cmocka_unit_test(the_status_page_leads_with_trouble_and_the_worst_lag),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
