#include "worker/engine/visibility/watch.h"

#include <stdatomic.h>

#include "common/clock.h"
#include "common/health.h"
#include "common/log.h"
#include "worker/config/invalidate_settings.h"
#include "worker/database/primary_observer.h"
#include "worker/engine/visibility/replica_position.h"
#include "worker/session/session.h"

enum { ROUND_MS = 50, IDLE_SAMPLE_MS = 5000, FAILED_PAUSE_MS = 500, MOST_SAMPLES = 1024 };
enum {
    LEAST_PATIENCE_MS = 1000,
    REFUSED_PAUSE_MS = 5000,
    READ_ONLY_RECONNECT_MS = 2000,
    LONG_XA_MS = LEAST_PATIENCE_MS, /* waiting for a shorter one costs less than a redo */
    LONG_XA_LOOK_MS = 1000,
    OTHER_ORIGIN_SHOWN_MS = 60 * 60 * 1000
};

struct position_sample {
    int64_t time_ms, settled_ms;
    char *position;
};

struct visibility_watch {
    _Atomic int64_t wanted_ms, on_primary_ms, on_replicas_ms, settled_ms, settled_on_replicas_ms;
    atomic_bool is_idle;
    struct session *primary_session, *replicas_session;

    /* The primary's thread's own. */
    struct primary_observer observer;
    int64_t opened_ms;
    int64_t warned_server_id;

    /* The replicas' thread's own. */
    struct mysql_settings *settings;
    struct mysql_connection **replicas;
    size_t count;
    GQueue samples;                /* oldest first */
    struct position_sample newest; /* without its position */
    int64_t sampled_ms;
};

static _Atomic int64_t last_origin; /* 0 once it has been compared */
static _Atomic int64_t other_origin, other_origin_until_ms;
static const char *_Atomic primary_limit;

static void free_sample(void *sample)
{
    g_free(((struct position_sample *)sample)->position);
    g_free(sample);
}

static bool report(struct visibility_watch *watch, struct mysql_connection *connection, bool is_up,
                   const struct error *error)
{
    const char *part =
        connection == watch->observer.connection ? "invalidate.visibility" : "invalidate.replicas";
    const char *address = mysql_connection_settings(connection)->url.address.name;
    if (is_up)
        health_report_up(part, "mysql", address);
    else if (session_sleep(watch->primary_session, 0))
        health_report_down(part, "mysql", address, error->message);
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

/* The position is taken once the primary shows the changes, since until then it may lack them. */
static bool take_sample(struct visibility_watch *watch)
{
    struct error error;
    struct position_sample sample = {.time_ms = watch->on_primary_ms};
    sample.settled_ms = watch->settled_ms;
    sample.position = position_sample(watch->replicas_session->mysql, &error);
    if (!report(watch, watch->replicas_session->mysql, sample.position, &error))
        return false;
    if (watch->samples.length >= MOST_SAMPLES)
        thin_out(&watch->samples);
    g_queue_push_tail(&watch->samples, g_memdup2(&sample, sizeof sample));
    watch->sampled_ms = clock_monotonic_ms();
    watch->newest = (struct position_sample){sample.time_ms, sample.settled_ms, NULL};
    return true;
}

/* If every replica has reached this sample, drops it with all before it. False if one can't be asked. */
static bool pass_sample(struct visibility_watch *watch, unsigned index, bool *is_reached)
{
    const struct position_sample *sample = g_queue_peek_nth(&watch->samples, index);
    for (size_t i = 0; i < watch->count; i++) {
        struct error error;
        bool is_up = position_test(watch->replicas[i], sample->position, is_reached, &error);
        if (!report(watch, watch->replicas[i], is_up, &error) || !*is_reached)
            return is_up;
    }
    watch->settled_on_replicas_ms = sample->settled_ms;
    watch->on_replicas_ms = sample->time_ms;
    for (unsigned i = 0; i <= index; i++)
        free_sample(g_queue_pop_head(&watch->samples));
    return true;
}

/* After a failover, the oldest may hold transactions that no server has any more, so a later one is tried
 * too. It is any one, since a replica that is always a little late never has the newest. */
static bool pass_reached_samples(struct visibility_watch *watch)
{
    bool is_reached = true;
    while (is_reached && watch->samples.length > 0) {
        if (!pass_sample(watch, 0, &is_reached))
            return false;
    }
    return watch->samples.length < 2 ||
           pass_sample(watch, (unsigned)g_random_int_range(1, (int)watch->samples.length), &is_reached);
}

static void *follow_replicas(void *context)
{
    struct visibility_watch *watch = context;
    for (int64_t pause_ms = 0; session_sleep(watch->replicas_session, pause_ms);) {
        int64_t now_ms = clock_monotonic_ms();
        bool needs_sample = watch->on_primary_ms > watch->newest.time_ms ||
                            watch->settled_ms > watch->newest.settled_ms ||
                            now_ms - watch->sampled_ms > IDLE_SAMPLE_MS;
        bool is_well = !needs_sample || take_sample(watch);
        pause_ms = pass_reached_samples(watch) && is_well ? ROUND_MS : FAILED_PAUSE_MS;
    }
    return NULL;
}

void visibility_note_origin(int64_t server_id)
{
    atomic_store_explicit(&last_origin, server_id, memory_order_relaxed);
}

/* It pages nobody, because the backlog after a failover comes from another server too. */
static void compare_origin(struct visibility_watch *watch)
{
    const struct mysql_server *server = mysql_connection_server(watch->observer.connection);
    int64_t origin = atomic_exchange(&last_origin, 0);
    if (origin == 0 || origin == server->id || server->is_read_only)
        return;
    other_origin = origin;
    other_origin_until_ms = clock_monotonic_ms() + OTHER_ORIGIN_SHOWN_MS;
    if (server->id == watch->warned_server_id)
        return;
    watch->warned_server_id = server->id;
    log_warning("invalidate: a change came from server_id %" G_GINT64_FORMAT
                ", but mysql.url leads to server_id %" G_GINT64_FORMAT
                ", so the worker can't tell when its commit finishes. Unless that was a failover, run a "
                "worker for each primary, or make second_delete_after longer than the slowest commit",
                origin, server->id);
}

void visibility_describe(cJSON *status)
{
    const char *limit = primary_limit;
    if (limit)
        cJSON_AddStringToObject(status, "visibility_limit", limit);
    if (clock_monotonic_ms() >= other_origin_until_ms)
        return;
    g_autofree char *text = g_strdup_printf(
        "changes have come from server_id %" G_GINT64_FORMAT
        ", which is not the server in mysql.url, so the worker can't tell when their commits finish",
        (int64_t)other_origin);
    cJSON_AddStringToObject(status, "other_origin", text);
}

static bool open_and_look(struct visibility_watch *watch, struct error *error)
{
    struct mysql_connection *connection = watch->observer.connection;
    if (!mysql_connection_is_open(connection))
        watch->opened_ms = clock_monotonic_ms();
    if (mysql_connection_open(connection, error) && primary_look(&watch->observer, error))
        return true;
    mysql_connection_close(connection);
    return false;
}

/* Returns how long to pause. */
static int64_t look_at_primary(struct visibility_watch *watch)
{
    struct mysql_connection *connection = watch->observer.connection;
    /* Only a new session learns that the server has been promoted. */
    if (mysql_connection_server(connection)->is_read_only &&
        clock_monotonic_ms() - watch->opened_ms > READ_ONLY_RECONNECT_MS)
        mysql_connection_close(connection);
    struct error error;
    /* The server may have closed a connection that lay idle, which is no outage. */
    bool was_open = mysql_connection_is_open(connection);
    bool is_up = open_and_look(watch, &error) || (was_open && open_and_look(watch, &error));
    if (is_up)
        compare_origin(watch);
    primary_limit = watch->observer.limit;
    watch->settled_ms = visibility_tracker_settled_ms(watch->observer.tracker);
    watch->on_primary_ms = visibility_tracker_visible_ms(watch->observer.tracker);
    if (report(watch, connection, is_up, &error))
        return PRIMARY_LOOK_EVERY_MS;
    return mysql_connection_failure(connection) == MYSQL_FAILURE_ACCESS ? REFUSED_PAUSE_MS : FAILED_PAUSE_MS;
}

/* Pauses, and waits until something is wanted or a long XA transaction is due a look. False on a stop. */
static bool wait_for_work(struct visibility_watch *watch, int64_t pause_ms)
{
    bool is_running = session_sleep(watch->primary_session, pause_ms);
    bool has_long_xa = watch->settled_ms != watch->on_primary_ms || watch->observer.has_obstacle;
    int64_t look_ms = has_long_xa ? clock_monotonic_ms() + LONG_XA_LOOK_MS : INT64_MAX / 2;
    watch->is_idle = true;
    while (is_running && watch->wanted_ms < watch->on_primary_ms && clock_monotonic_ms() < look_ms)
        is_running = session_wait(watch->primary_session, look_ms - clock_monotonic_ms());
    watch->is_idle = false;
    return is_running;
}

static void *follow_primary(void *context)
{
    struct visibility_watch *watch = context;
    for (int64_t pause_ms = 0, marked_ms = 0; wait_for_work(watch, pause_ms);) {
        if (watch->wanted_ms >= marked_ms) {
            g_usleep(1000); /* so that the mark is later than the millisecond that is wanted */
            marked_ms = clock_monotonic_ms();
            visibility_tracker_add(watch->observer.tracker, marked_ms);
        }
        pause_ms = look_at_primary(watch);
    }
    return NULL;
}

struct visibility_watch *visibility_watch_new(const struct configuration *configuration)
{
    const struct invalidate_settings *settings = invalidate_settings_of(configuration);
    size_t count = settings->replicas.count;
    int64_t patience_ms = CLAMP(settings->max_replica_wait_ms, LEAST_PATIENCE_MS, PRIMARY_PATIENCE_MS);
    struct session *primary = session_new("visibility", configuration);
    struct visibility_watch *watch = g_new(struct visibility_watch, 1);
    *watch =
        (struct visibility_watch){.wanted_ms = -1,
                                  .observer = {.connection = primary->mysql,
                                               .tracker = visibility_tracker_new(patience_ms, LONG_XA_MS),
                                               .ignores_xa = !invalidate_reads_kafka(configuration),
                                               .subject = configuration->mysql->url.address.name},
                                  .primary_session = primary,
                                  .replicas_session = session_new("replicas", configuration),
                                  .settings = g_new(struct mysql_settings, count),
                                  .replicas = g_new(struct mysql_connection *, count),
                                  .count = count};
    mysql_connection_set_role(watch->observer.connection, MYSQL_ROLE_PRIMARY_PREFERRED);
    for (size_t i = 0; i < count; i++) {
        watch->settings[i] = invalidate_replica_settings(configuration, i);
        watch->replicas[i] = mysql_connection_new(&watch->settings[i]);
    }
    session_start(primary, follow_primary, watch);
    if (count > 0)
        session_start(watch->replicas_session, follow_replicas, watch);
    return watch;
}

void visibility_watch_free(struct visibility_watch *watch)
{
    session_finish(watch->primary_session);
    for (size_t i = 0; i < watch->count; i++)
        mysql_connection_interrupt(watch->replicas[i]);
    session_free(watch->replicas_session);
    primary_observer_clear(&watch->observer);
    session_free(watch->primary_session);
    for (size_t i = 0; i < watch->count; i++)
        mysql_connection_free(watch->replicas[i]);
    g_queue_clear_full(&watch->samples, free_sample);
    g_free(watch->replicas);
    g_free(watch->settings);
    g_free(watch);
}

void visibility_watch_want(struct visibility_watch *watch, int64_t time_ms)
{
    watch->wanted_ms = time_ms;
    if (watch->is_idle)
        session_wake(watch->primary_session);
}

/* Against the order of writing, so that no time is newer than the one that it follows from. */
struct visibility visibility_watch_read(const struct visibility_watch *watch)
{
    int64_t on_replicas_ms = watch->on_replicas_ms;
    int64_t on_primary_ms = watch->on_primary_ms;
    if (watch->count == 0)
        return (struct visibility){on_primary_ms, on_primary_ms, watch->settled_ms};
    return (struct visibility){on_primary_ms, on_replicas_ms, watch->settled_on_replicas_ms};
}
