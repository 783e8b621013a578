#include "worker/engine/observer.h"

#include "common/thread.h"

static GMutex lock;
static void (*observer)(void *context, struct text key);
static void *observer_context;

void observer_set(void (*notice)(void *context, struct text key), void *context)
{
    MUTEX_HOLD(&lock);
    observer = notice;
    observer_context = context;
}

void observer_notify(const struct delete_op *op)
{
    if (delete_op_is_sweep(op) || op->kind == OP_LOOKUP || !op->tally || op->may_be_invisible)
        return;
    MUTEX_HOLD(&lock);
    if (!observer)
        return;
    struct text keys[OP_MOST_TARGETS];
    delete_op_list_keys(op, keys);
    for (size_t i = 0; i < op->count; i++)
        observer(observer_context, keys[i]);
}
