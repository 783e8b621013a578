#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/metrics.h"
#include "tests/unit/output.h"

METRIC(gauge_metric, METRIC_GAUGE, "test_gauge", "A gauge.", "name");
METRIC(many_metric, METRIC_COUNTER, "test_many_total", "A counter.", "name");
METRIC(histogram_metric, METRIC_HISTOGRAM, "test_seconds", "A histogram.", NULL);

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(metrics_escape_labels_and_accumulate_buckets),
        cmocka_unit_test(series_are_bounded_and_lose_no_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
