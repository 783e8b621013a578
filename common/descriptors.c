#include "common/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/metrics.h"

METRIC(shortages_metric, METRIC_COUNTER, "descriptor_shortages_total",
       "Times that the worker ran out of file descriptors.");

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
    error->code = ERROR_SHORTAGE;
}

/* It counts unused numbers, since opening that many files would take them from other threads. The kernel
 * gives out the lowest, so the search starts from the highest. */
bool descriptors_check_spare(int count, struct error *error)
{
    int lowest = eventfd(0, EFD_CLOEXEC);
    if (lowest < 0) {
        descriptors_explain(errno, error);
        return false;
    }
    close(lowest);
    for (int number = getdtablesize() - 1; number >= lowest && count > 0; number--)
        count -= fcntl(number, F_GETFD) < 0;
    if (count > 0)
        descriptors_explain(EMFILE, error);
    return count == 0;
}
