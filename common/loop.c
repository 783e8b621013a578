#include "common/loop.h"

#include <errno.h>

#include "common/descriptors.h"
#include "common/thread.h"

/* Well above what a loop takes, because other threads may open files between the check and the use. */
enum { SPARE_DESCRIPTORS = 16 };

static struct event_base *open_loop(struct event_config *config, struct error *error)
{
    static GMutex lock;
    struct event_base *base = NULL;
    MUTEX_HOLD(&lock);
    if (descriptors_check_spare(SPARE_DESCRIPTORS, error)) {
        base = event_base_new_with_config(config);
        if (!base)
            descriptors_explain(errno, error);
    }
    event_config_free(config);
    return base;
}

struct event_base *loop_new(struct error *error)
{
    return open_loop(event_config_new(), error);
}

struct event_base *loop_new_small(struct error *error)
{
    struct event_config *config = event_config_new();
    event_config_avoid_method(config, "epoll");
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK);
    return open_loop(config, error);
}
