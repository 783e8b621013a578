#include "common/metrics.h"

#include <math.h>
#include <stdatomic.h>

#include "common/thread.h"

static const double bucket_bounds[] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
                                       0.5,   1,      2.5,   5,    10,    30,   60,  300};
enum { BUCKETS = G_N_ELEMENTS(bucket_bounds) + 1, MOST_SERIES = 10000 };

struct series {
    _Atomic double value; /* a histogram's sum */
    atomic_bool hidden;
    _Atomic uint64_t buckets[];
};

static GMutex lock;
static GPtrArray *metrics;

static int compare_names(const void *left, const void *right)
{
    return strcmp((*(struct metric *const *)left)->name, (*(struct metric *const *)right)->name);
}

static int compare_labels(const void *left, const void *right, void *unused)
{
    (void)unused;
    return strcmp(left, right);
}

void metrics_register(struct metric *metric)
{
    if (!metrics)
        metrics = g_ptr_array_new();
    metric->series = g_tree_new_full(compare_labels, NULL, g_free, g_free);
    g_ptr_array_add(metrics, metric);
    g_ptr_array_sort(metrics, compare_names);
    if (!metric->labels[0] && metric->type == METRIC_COUNTER)
        metric_series(metric); /* increase() misses a counter's first step unless it was seen at zero */
}

static void append_label(GString *labels, const char *name, const char *value)
{
    g_autofree char *valid = g_utf8_make_valid(value, -1);
    g_autoptr(GString) escaped = g_string_new(valid);
    g_string_replace(escaped, "\\", "\\\\", 0);
    g_string_replace(escaped, "\"", "\\\"", 0);
    g_string_replace(escaped, "\n", "\\n", 0);
    g_string_append_printf(labels, "%s%s=\"%s\"", labels->len ? "," : "", name, escaped->str);
}

static GString *spell_labels(const struct metric *metric, va_list values)
{
    GString *labels = g_string_new(NULL);
    for (const char *const *name = metric->labels; *name; name++)
        append_label(labels, *name, va_arg(values, const char *));
    return labels;
}

void metric_forget(struct metric *metric, ...)
{
    va_list values;
    va_start(values, metric);
    g_autoptr(GString) labels = spell_labels(metric, values);
    va_end(values);
    MUTEX_HOLD(&lock);
    g_tree_remove(metric->series, labels->str);
}

struct series *metric_series(struct metric *metric, ...)
{
    va_list values;
    va_start(values, metric);
    g_autoptr(GString) labels = spell_labels(metric, values);
    va_end(values);

    MUTEX_HOLD(&lock);
    if (g_tree_nnodes(metric->series) >= MOST_SERIES && !g_tree_lookup(metric->series, labels->str)) {
        g_string_truncate(labels, 0);
        for (const char *const *name = metric->labels; *name; name++)
            append_label(labels, *name, "other");
    }
    struct series *series = g_tree_lookup(metric->series, labels->str);
    if (!series) {
        series =
            g_malloc0(sizeof *series + (metric->type == METRIC_HISTOGRAM ? BUCKETS : 0) * sizeof(uint64_t));
        g_tree_insert(metric->series, g_strdup(labels->str), series);
    }
    return series;
}

void series_add(struct series *series, double amount)
{
    double seen = atomic_load_explicit(&series->value, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&series->value, &seen, seen + amount)) {
    }
}

void series_set(struct series *series, double value)
{
    atomic_store_explicit(&series->value, value, memory_order_relaxed);
    atomic_store_explicit(&series->hidden, false, memory_order_relaxed);
}

double series_value(const struct series *series)
{
    return series->value;
}

void series_observe(struct series *series, double seconds, uint64_t count)
{
    seconds = MAX(seconds, 0); /* the start may come from another machine's clock */
    size_t bucket = 0;
    while (bucket < BUCKETS - 1 && seconds > bucket_bounds[bucket])
        bucket++;
    atomic_fetch_add_explicit(&series->buckets[bucket], count, memory_order_relaxed);
    series_add(series, seconds * (double)count);
}

void series_hide(struct series *series)
{
    series->value = 0;
    series->hidden = true;
}

double metric_total(struct metric *metric)
{
    double total = 0;
    MUTEX_HOLD(&lock);
    for (GTreeNode *node = g_tree_node_first(metric->series); node; node = g_tree_node_next(node))
        total += series_value(g_tree_node_value(node));
    return total;
}

const GPtrArray *metrics_all(void)
{
    return metrics;
}

const char *metric_type_name(enum metric_type type)
{
    return (const char *[]){"counter", "gauge", "histogram"}[type];
}

static void render_sample(GString *out, const char *name, const char *suffix, const char *labels,
                          double value)
{
    g_string_append_printf(out, *labels ? "cachewarden_%s%s{%s} " : "cachewarden_%s%s%s ", name, suffix,
                           labels);
    if (isnan(value))
        g_string_append(out, "NaN\n");
    else
        g_string_append_printf(out, "%.15g\n", value);
}

static void render_histogram(GString *out, const char *name, const char *labels, const struct series *series)
{
    uint64_t count = 0;
    for (size_t bucket = 0; bucket < BUCKETS; bucket++) {
        char bound[16] = "+Inf";
        if (bucket < BUCKETS - 1)
            g_snprintf(bound, sizeof bound, "%g", bucket_bounds[bucket]);
        g_autoptr(GString) with_bound = g_string_new(labels);
        append_label(with_bound, "le", bound);
        count += series->buckets[bucket];
        render_sample(out, name, "_bucket", with_bound->str, (double)count);
    }
    render_sample(out, name, "_sum", labels, series->value);
    render_sample(out, name, "_count", labels, (double)count);
}

static void render_metric(GString *out, const struct metric *metric)
{
    g_string_append_printf(out, "# HELP cachewarden_%s %s\n# TYPE cachewarden_%s %s\n", metric->name,
                           metric->help, metric->name, metric_type_name(metric->type));
    for (GTreeNode *node = g_tree_node_first(metric->series); node; node = g_tree_node_next(node)) {
        const struct series *series = g_tree_node_value(node);
        if (metric->type == METRIC_HISTOGRAM)
            render_histogram(out, metric->name, g_tree_node_key(node), series);
        else if (!series->hidden)
            render_sample(out, metric->name, "", g_tree_node_key(node), series->value);
    }
}

void metrics_render(GString *out)
{
    MUTEX_HOLD(&lock);
    for (unsigned i = 0; i < metrics->len; i++)
        render_metric(out, metrics->pdata[i]);
}
