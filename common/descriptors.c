#include "common/descriptors.h"

#include <errno.h>
#include <glib.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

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
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    error_write(error,
                "out of file descriptors (%s); raise the limit of %llu (ulimit -n, systemd's LimitNOFILE or "
                "the container's nofile limit)",
                g_strerror(failure), (unsigned long long)limit.rlim_cur);
}

bool descriptors_check_spare(int count, struct error *error)
{
    g_autofree int *held = g_new(int, count);
    int opened = 0;
    while (opened < count && (held[opened] = eventfd(0, EFD_CLOEXEC)) >= 0)
        opened++;
    int failure = errno;
    for (int i = 0; i < opened; i++)
        close(held[i]);
    if (opened < count)
        descriptors_explain(failure, error);
    return opened == count;
}
