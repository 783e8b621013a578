#include "worker/engine/observer.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void (*observer)(void *context, struct text key);
static void *observer_context;

void observer_set(void (*notice)(void *context, struct text key), void *context)
{
    pthread_mutex_lock(&lock);
    observer = notice;
    observer_context = context;
    pthread_mutex_unlock(&lock);
}

void observer_notify(const struct text *keys, size_t count, size_t stride)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; observer && i < count; i++)
        observer(observer_context, *(const struct text *)((const char *)keys + i * stride));
    pthread_mutex_unlock(&lock);
}
