#include "worker/invalidate/replicas/watch.h"

#include <pthread.h>
#include <stdatomic.h>

#include "common/clock.h"
#include "common/health.h"
#include "common/thread.h"
#include "worker/invalidate/replicas/position.h"
#include "worker/invalidate/settings.h"

enum { ROUND_MS = 50, IDLE_SAMPLE_MS = 5000, FAILED_PAUSE_MS = 500, MOST_SAMPLES = 1024 };

struct sample {
    int64_t time_ms;
    char *position;
};

struct replica_watch {
    _Atomic int64_t wanted_ms;
    _Atomic int64_t reached_ms;
    atomic_bool is_stopping;
    struct thread thread;

    /* The thread's own. */
    struct mysql_connection *primary;
    struct mysql_settings *settings;
    struct mysql_connection **replicas;
    size_t count;
    GQueue samples; /* oldest first */
    int64_t sampled_ms;
};

static void free_sample(void *sample)
{
    g_free(((struct sample *)sample)->position);
    g_free(sample);
}

static bool report(struct replica_watch *watch, struct mysql_connection *connection, bool is_up,
                   const struct error *error)
{
    const char *address = mysql_connection_settings(connection)->url.address.name;
    if (is_up)
        health_report_up("invalidate.replicas", "mysql", address);
    else if (!watch->is_stopping)
        health_report_down("invalidate.replicas", "mysql", address, error->message);
    return is_up;
}

static void thin_out(GQueue *samples)
{
    for (GList *link = samples->head; link && link->next;) {
        GList *kept = link->next;
        free_sample(link->data);
        g_queue_delete_link(samples, link);
        link = kept->next;
    }
}

static bool take_sample(struct replica_watch *watch)
{
    struct error error;
    struct sample sample = {.time_ms = clock_monotonic_ms()};
    sample.position = position_sample(watch->primary, &error);
    if (!report(watch, watch->primary, sample.position, &error))
        return false;
    if (watch->samples.length >= MOST_SAMPLES)
        thin_out(&watch->samples);
    g_queue_push_tail(&watch->samples, g_memdup2(&sample, sizeof sample));
    watch->sampled_ms = sample.time_ms;
    return true;
}

/* If every replica has reached this sample, drops it with all before it. False if one can't be asked. */
static bool pass_sample(struct replica_watch *watch, unsigned index, bool *is_reached)
{
    const struct sample *sample = g_queue_peek_nth(&watch->samples, index);
    for (size_t i = 0; i < watch->count; i++) {
        struct error error;
        bool is_up = position_test(watch->replicas[i], sample->position, is_reached, &error);
        if (!report(watch, watch->replicas[i], is_up, &error) || !*is_reached)
            return is_up;
    }
    watch->reached_ms = sample->time_ms;
    for (unsigned i = 0; i <= index; i++)
        free_sample(g_queue_pop_head(&watch->samples));
    return true;
}

/* After a failover, the oldest may hold transactions that no server has any more, so a later one is tried
 * too. It is any one, since a replica that is always a little late never has the newest. */
static bool pass_reached_samples(struct replica_watch *watch)
{
    bool is_reached = true;
    while (is_reached && watch->samples.length > 0) {
        if (!pass_sample(watch, 0, &is_reached))
            return false;
    }
    return watch->samples.length < 2 ||
           pass_sample(watch, (unsigned)g_random_int_range(1, (int)watch->samples.length), &is_reached);
}

static void *run(void *context)
{
    struct replica_watch *watch = context;
    for (int64_t resume_ms = 0; !watch->is_stopping; g_usleep((gulong)ROUND_MS * 1000)) {
        int64_t now_ms = clock_monotonic_ms();
        if (now_ms < resume_ms)
            continue;
        bool needs_sample =
            watch->wanted_ms >= watch->sampled_ms || now_ms - watch->sampled_ms > IDLE_SAMPLE_MS;
        bool is_well = !needs_sample || take_sample(watch);
        if (!pass_reached_samples(watch) || !is_well)
            resume_ms = clock_monotonic_ms() + FAILED_PAUSE_MS;
    }
    return NULL;
}

struct replica_watch *replica_watch_new(const struct configuration *configuration)
{
    size_t count = invalidate_settings_of(configuration)->replicas.count;
    struct replica_watch *watch = g_new(struct replica_watch, 1);
    *watch = (struct replica_watch){.primary = mysql_connection_new(configuration->mysql),
                                    .settings = g_new(struct mysql_settings, count),
                                    .replicas = g_new(struct mysql_connection *, count),
                                    .count = count};
    for (size_t i = 0; i < count; i++) {
        watch->settings[i] = invalidate_replica_settings(configuration, i);
        watch->replicas[i] = mysql_connection_new(&watch->settings[i]);
    }
    thread_start(&watch->thread, "replicas", run, watch);
    return watch;
}

void replica_watch_free(struct replica_watch *watch)
{
    watch->is_stopping = true;
    mysql_connection_interrupt(watch->primary);
    for (size_t i = 0; i < watch->count; i++)
        mysql_connection_interrupt(watch->replicas[i]);
    thread_join(&watch->thread);
    mysql_connection_free(watch->primary);
    for (size_t i = 0; i < watch->count; i++)
        mysql_connection_free(watch->replicas[i]);
    g_queue_clear_full(&watch->samples, free_sample);
    g_free(watch->replicas);
    g_free(watch->settings);
    g_free(watch);
}

void replica_watch_want(struct replica_watch *watch, int64_t time_ms)
{
    watch->wanted_ms = time_ms;
}

int64_t replica_watch_reached(const struct replica_watch *watch)
{
    return watch->reached_ms;
}
