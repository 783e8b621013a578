#include "common/descriptors.h"

#include <errno.h>
#include <glib.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/metrics.h"

METRIC(shortages_metric, METRIC_COUNTER, "descriptor_shortages_total",
       "Times that no file descriptor was to be had.");

void descriptors_raise_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

void descriptors_explain(int failure, struct error *error)
{
    series_add(metric_series(&shortages_metric), 1);
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    error_write(error,
                "out of file descriptors (%s); raise the limit of %llu (ulimit -n, systemd's LimitNOFILE or "
                "the container's nofile limit)",
                g_strerror(failure), (unsigned long long)limit.rlim_cur);
}

bool descriptors_check_spare(int count, struct error *error)
{
    int *held = g_new(int, count);
    int opened = 0;
    while (opened < count && (held[opened] = eventfd(0, EFD_CLOEXEC)) >= 0)
        opened++;
    int failure = errno;
    for (int i = 0; i < opened; i++)
        close(held[i]);
    g_free(held);
    if (opened < count)
        descriptors_explain(failure, error);
    return opened == count;
}
