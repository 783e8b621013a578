#include "worker/service/service.h"

#include <event2/http.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/descriptors.h"
#include "common/health.h"
#include "common/loop.h"
#include "common/metrics.h"
#include "common/problems.h"
#include "common/thread.h"
#include "common/timer.h"
#include "worker/service/http.h"

METRIC(build_metric, METRIC_GAUGE, "build_info", "Always 1; the label gives the version.", "version");
METRIC(ready_metric, METRIC_GAUGE, "ready", "1 while this part of the worker is ready, else 0.", "part");
METRIC(reloads_metric, METRIC_COUNTER, "reloads_total",
       "Reloads of the configuration, by whether the file was applied or refused.", "result");

enum {
    TRIM_INTERVAL_MS = 10000,
    READINESS_INTERVAL_MS = 1000,
    STARTING_INTERVAL_MS = 50,
    LEAST_SPARE_DESCRIPTORS = 2,
    THREADS_FOR_RELOAD = 4, /* new rules start one, and end the process if others have taken the last */
};

struct running_part {
    const struct part *part;
    void *state;
    int64_t deadline_ms;
    struct thread stopper;
};

/* Owned by the main thread. */
struct service {
    const struct configuration *configuration;
    bool dry_run;
    int64_t started_ms;
    bool has_been_ready;
    bool lacks_descriptors;
    struct event_base *base;
    struct timer *readiness_timer;
    int64_t trimmed_ms;
    struct running_part parts[MOST_PARTS];
    size_t part_count;
};

/* Tells the service manager of a change, such as "READY=1". Does nothing when none is listening. The protocol
 * is one datagram, which spares containers a dependency on libsystemd. */
static void systemd_notify(const char *state)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = path ? strlen(path) : 0;
    if (length == 0 || length >= sizeof address.sun_path)
        return;
    memcpy(address.sun_path, path, length + 1);
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    int descriptor = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return;
    sendto(descriptor, state, strlen(state), 0, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length));
    close(descriptor);
}

static bool is_part_ready(const struct running_part *running)
{
    return !running->part->is_ready || running->part->is_ready(running->state);
}

static bool is_ready(void *context)
{
    struct service *service = context;
    bool all_ready = true;
    for (struct running_part *running = service->parts; running < service->parts + service->part_count;
         running++) {
        bool ready = is_part_ready(running);
        series_set(metric_series(&ready_metric, running->part->name), ready);
        all_ready &= ready;
    }
    return all_ready;
}

static cJSON *describe(void *context)
{
    struct service *service = context;
    cJSON *status = cJSON_CreateObject();
    cJSON_AddStringToObject(status, "version", CACHEWARDEN_VERSION);
    cJSON_AddNumberToObject(status, "uptime_seconds",
                            (double)(clock_monotonic_ms() - service->started_ms) / 1000);
    cJSON_AddBoolToObject(status, "ready", is_ready(service));
    cJSON_AddBoolToObject(status, "dry_run", service->dry_run);
    cJSON_AddItemToObject(status, "problems", problems_describe());
    cJSON_AddItemToObject(status, "servers", health_describe());
    for (struct running_part *running = service->parts; running < service->parts + service->part_count;
         running++) {
        cJSON *section = cJSON_AddObjectToObject(status, running->part->name);
        cJSON_AddBoolToObject(section, "ready", is_part_ready(running));
        running->part->describe(running->state, section);
    }
    return status;
}

/* Libraries report a socket that they couldn't open as a server that is down, or not at all. */
static void watch_descriptors(struct service *service)
{
    struct error error;
    bool lacks = !descriptors_check_spare(LEAST_SPARE_DESCRIPTORS, &error);
    if (lacks && !service->lacks_descriptors)
        log_error("%s", error.message);
    else if (!lacks && service->lacks_descriptors)
        log_info("file descriptors are available again");
    service->lacks_descriptors = lacks;
}

/* glibc keeps freed pages that lie below a live block, and over hours those add up. */
static void return_free_memory(struct service *service)
{
    if (clock_monotonic_ms() - service->trimmed_ms < TRIM_INTERVAL_MS)
        return;
    service->trimmed_ms = clock_monotonic_ms();
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

static void watch_readiness(void *context)
{
    struct service *service = context;
    watch_descriptors(service);
    return_free_memory(service);
    if (is_ready(service) && !service->has_been_ready) {
        service->has_been_ready = true;
        log_info("ready");
        systemd_notify("READY=1");
    }
    timer_fire_within(service->readiness_timer,
                      service->has_been_ready ? READINESS_INTERVAL_MS : STARTING_INTERVAL_MS);
}

static bool has_same_parts(const struct configuration *old, const struct configuration *fresh,
                           struct error *error)
{
    for (size_t i = 0; parts_all()[i]; i++) {
        if (!old->part_settings[i] != !fresh->part_settings[i])
            return error_set(error, "adding or removing the section \"%s\" takes a restart",
                             parts_all()[i]->name);
        if (old->part_settings[i] && parts_all()[i]->may_reload &&
            !parts_all()[i]->may_reload(old, fresh, error))
            return false;
    }
    return true;
}

static void reload(evutil_socket_t signal_number, short events, void *context)
{
    (void)signal_number, (void)events;
    struct service *service = context;
    struct error error;
    const struct configuration *fresh = configuration_load(service->configuration->path, &error);
    bool valid = fresh && configuration_validate_service(fresh, &error) &&
                 has_same_parts(service->configuration, fresh, &error) &&
                 thread_check_spare(THREADS_FOR_RELOAD, &error);
    if (valid) {
        log_configure(fresh->log.level, fresh->log.format);
        for (struct running_part *running = service->parts; running < service->parts + service->part_count;
             running++) {
            if (running->part->reload)
                running->part->reload(running->state, fresh);
        }
        log_info("reloaded the rules and tables of %s; other settings take a restart", fresh->path);
    } else {
        log_error("reload refused, keeping the old configuration: %s", error.message);
    }
    series_add(metric_series(&reloads_metric, valid ? "applied" : "refused"), 1);
    configuration_release(fresh);
}

static void leave_loop(evutil_socket_t signal_number, short events, void *context)
{
    (void)events;
    log_info("stopping on %s", signal_number == SIGTERM ? "SIGTERM" : "SIGINT");
    event_base_loopbreak(((struct service *)context)->base);
}

static bool start_parts(struct service *service, struct error *error)
{
    for (size_t i = 0; parts_all()[i]; i++) {
        const struct part *part = parts_all()[i];
        if (!service->configuration->part_settings[i])
            continue;
        void *state = part->start(service->configuration, service->dry_run, error);
        if (!state)
            return error_prefix(error, "%s", part->name);
        service->parts[service->part_count++] = (struct running_part){.part = part, .state = state};
    }
    return true;
}

static void *stop_part(void *context)
{
    struct running_part *running = context;
    running->part->stop(running->state, running->deadline_ms);
    return NULL;
}

/* The parts aim a little early, which leaves them time to say goodbye to Kafka. False if one is stuck,
 * or can't be stopped. */
static bool stop_parts(struct service *service, int64_t timeout_ms)
{
    int64_t limit_ms = clock_wall_ms() + timeout_ms * 19 / 20;
    const struct timespec limit = {limit_ms / 1000, limit_ms % 1000 * 1000000};
    struct running_part *end = service->parts + service->part_count;
    for (struct running_part *running = service->parts; running < end; running++) {
        running->deadline_ms = clock_monotonic_ms() + timeout_ms * 4 / 5;
        struct error error;
        if (!thread_try_start(&running->stopper, "stop", stop_part, running, &error)) {
            log_warning("%s; the work of %s will be done after the next start", error.message,
                        running->part->name);
            return false;
        }
    }
    for (struct running_part *running = service->parts; running < end; running++) {
        if (pthread_timedjoin_np(running->stopper.id, NULL, &limit) != 0) {
            log_warning("%s is still waiting for a server; its work will be done after the next start",
                        running->part->name);
            return false;
        }
    }
    return true;
}

static void serve(struct service *service)
{
    series_set(metric_series(&build_metric, CACHEWARDEN_VERSION), 1);
    metric_series(&reloads_metric, "refused");
    log_info("cachewarden %s started%s; HTTP on %s", CACHEWARDEN_VERSION,
             service->dry_run ? " as a dry run" : "", service->configuration->http.address.name);
    service->readiness_timer = timer_new(service->base, watch_readiness, service);
    watch_readiness(service);
    event_base_dispatch(service->base);
    timer_free(service->readiness_timer);
    systemd_notify("STOPPING=1");
}

bool service_run(const struct configuration *configuration, bool dry_run, struct error *error)
{
    struct service service = {.configuration = configuration,
                              .dry_run = dry_run,
                              .started_ms = clock_monotonic_ms(),
                              .base = loop_new(error)};
    if (!service.base)
        return false;
    problems_set_patience(configuration->alert_after_ms);
    struct event *signals[] = {evsignal_new(service.base, SIGTERM, leave_loop, &service),
                               evsignal_new(service.base, SIGINT, leave_loop, &service),
                               evsignal_new(service.base, SIGHUP, reload, &service)};
    for (size_t i = 0; i < G_N_ELEMENTS(signals); i++)
        evsignal_add(signals[i], NULL);

    const struct http_view view = {is_ready, describe, &service};
    struct evhttp *http = http_start(service.base, configuration->http.address, &view, error);
    bool started = http && start_parts(&service, error);
    if (started)
        serve(&service);
    if (http)
        evhttp_free(http);
    if (!stop_parts(&service, configuration->shutdown_timeout_ms)) {
        if (!started)
            log_error("%s", error->message);
        _exit(!started); /* the stuck thread is still using what a return would free */
    }
    if (started)
        log_info("stopped");

    for (size_t i = 0; i < G_N_ELEMENTS(signals); i++)
        event_free(signals[i]);
    event_base_free(service.base);
    return started;
}
