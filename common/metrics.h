#pragma once

#include <glib.h>
#include <stdint.h>

/* Prometheus metrics. Each is defined once, beside the code that moves it; the endpoint and the reference
 * page both come from that definition. Every function is safe from any thread. */

enum metric_type { METRIC_COUNTER, METRIC_GAUGE, METRIC_HISTOGRAM };
enum { METRIC_MOST_LABELS = 3 };

struct metric {
    enum metric_type type;
    const char *name; /* without the "cachewarden_" prefix */
    const char *help;
    const char *labels[METRIC_MOST_LABELS + 1];
    GTree *series; /* private */
};

/* METRIC(deletes_metric, METRIC_COUNTER, "deletes_total", "Keys deleted.", "rule"); the label names are
 * optional. */
#define METRIC(variable, type, name, help, ...) \
    static struct metric variable; \
    __attribute__((constructor)) static void register_##variable(void) \
    { \
        metrics_register(&(variable)); \
    } \
    static struct metric variable = {(type), (name), (help), {__VA_ARGS__}, NULL}

void metrics_register(struct metric *metric);

/* The series for these label values, one string for each label, created at zero and valid for the life of the
 * process. It takes a lock, so hot paths keep the result. Past 10,000 series, further values share one
 * labelled "other". */
struct series *metric_series(struct metric *metric, ...);
/* Frees the series for these label values, if there is one. Nobody may have kept it. */
void metric_forget(struct metric *metric, ...);

void series_add(struct series *series, double amount);
void series_set(struct series *series, double value);
double series_value(const struct series *series);
/* Records `count` observations of one duration in a histogram. */
void series_observe(struct series *series, double seconds, uint64_t count);
/* Leaves a gauge out of the output until it is next set, as when its partition has moved to another instance.
 */
void series_hide(struct series *series);

/* The sum over all of a counter's or gauge's series. */
double metric_total(struct metric *metric);

/* Every metric, in name order; the elements are struct metric pointers. */
const GPtrArray *metrics_all(void);
const char *metric_type_name(enum metric_type type);
/* Appends the Prometheus text format. */
void metrics_render(GString *out);
