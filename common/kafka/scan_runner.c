#include "common/kafka/scan_runner.h"

#include <glib.h>

#include "common/background.h"
#include "common/clock.h"
#include "common/timer.h"

/* librdkafka never forgets a topic, and asks every second for one that was deleted. */
enum { LONGEST_LIFE_MS = 300000, LONGEST_IDLE_MS = 30000 };

struct scan_runner {
    const struct kafka_settings *settings;
    char *group_id;
    struct event_base *base;
    bool (*work)(void *context, struct kafka_scan *scan);
    void (*done)(void *context);
    void *context;
    struct timer *idle;
    struct background_job *round, *closing;
    atomic_bool is_cancelled;
    struct kafka_scan *scan; /* the round's own while it runs */
    int64_t opened_ms;
    struct kafka_scan *closed;
};

static void run_round(void *context)
{
    struct scan_runner *runner = context;
    struct error error;
    if (!runner->scan) {
        runner->scan = kafka_scan_new(runner->settings, runner->group_id, KAFKA_SCAN_EVERYTHING,
                                      &runner->is_cancelled, &error);
        runner->opened_ms = clock_monotonic_ms();
    }
    /* What a client remembers of a topic may be the cause of a failure. */
    if (runner->scan && runner->work(runner->context, runner->scan) &&
        clock_monotonic_ms() - runner->opened_ms < LONGEST_LIFE_MS)
        kafka_scan_stop(runner->scan);
    else
        g_clear_pointer(&runner->scan, kafka_scan_free);
}

static void end_round(void *context)
{
    struct scan_runner *runner = context;
    runner->round = NULL;
    timer_fire_within(runner->idle, LONGEST_IDLE_MS);
    runner->done(runner->context);
}

static void free_closed(void *context)
{
    kafka_scan_free(((struct scan_runner *)context)->closed);
}

static void note_closed(void *context)
{
    ((struct scan_runner *)context)->closing = NULL;
}

static void close_scan(void *context)
{
    struct scan_runner *runner = context;
    if (!runner->scan || runner->closing)
        return;
    runner->closed = g_steal_pointer(&runner->scan);
    runner->closing = background_start(runner->base, free_closed, note_closed, runner);
}

struct scan_runner *scan_runner_new(const struct kafka_settings *settings, const char *group_id,
                                    struct event_base *base,
                                    bool (*work)(void *context, struct kafka_scan *scan),
                                    void (*done)(void *context), void *context)
{
    struct scan_runner *runner = g_new(struct scan_runner, 1);
    *runner = (struct scan_runner){.settings = settings,
                                   .group_id = g_strdup(group_id),
                                   .base = base,
                                   .work = work,
                                   .done = done,
                                   .context = context,
                                   .idle = timer_new(base, close_scan, runner)};
    return runner;
}

void scan_runner_free(struct scan_runner *runner)
{
    runner->is_cancelled = true;
    background_join(runner->round);
    background_join(runner->closing);
    kafka_scan_free(runner->scan);
    timer_free(runner->idle);
    g_free(runner->group_id);
    g_free(runner);
}

void scan_runner_start(struct scan_runner *runner)
{
    timer_cancel(runner->idle);
    runner->round = background_start(runner->base, run_round, end_round, runner);
}
