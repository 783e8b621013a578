#include "worker/session/session.h"

#include "common/clock.h"
#include "common/secret.h"

enum { TRUSTED_IDLE_MS = 1000 };

struct session *session_new(const char *name, const struct configuration *configuration)
{
    struct session *session = g_new(struct session, 1);
    *session = (struct session){
        .name = name,
        .configuration = configuration,
        .latest = configuration_hold(configuration),
        .redis = configuration->redis ? redis_client_new(configuration->redis) : NULL,
        .mysql = configuration->mysql ? mysql_connection_new(configuration->mysql) : NULL,
    };
    if (session->mysql)
        mysql_connection_set_role(session->mysql, MYSQL_ROLE_PRIMARY_FOR_CACHE);
    monitor_init(&session->monitor);
    return session;
}

void session_finish(struct session *session)
{
    if (session->thread.is_started)
        session_stop(session);
    thread_join(&session->thread);
}

void session_free(struct session *session)
{
    if (!session)
        return;
    session_finish(session);
    redis_client_free(session->redis);
    mysql_connection_free(session->mysql);
    configuration_release(session->offered);
    configuration_release(session->latest);
    monitor_destroy(&session->monitor);
    g_free(session->trouble);
    g_free(session);
}

bool session_require_servers(const struct configuration *configuration, const char *user, struct error *error)
{
    return configuration_require(configuration->redis, "redis", user, error) &&
           configuration_require(configuration->mysql, "mysql", user, error);
}

void session_start(struct session *session, GThreadFunc run, void *context)
{
    thread_start(&session->thread, "session", run, context);
}

static void raise_flag(struct session *session, bool *flag)
{
    MONITOR_HOLD(&session->monitor);
    *flag = true;
    monitor_notify(&session->monitor);
}

void session_stop(struct session *session)
{
    raise_flag(session, &session->is_stopping);
    if (session->mysql)
        mysql_connection_interrupt(session->mysql);
}

void session_wake(struct session *session)
{
    raise_flag(session, &session->is_woken);
}

void session_offer(struct session *session, const struct configuration *configuration)
{
    MONITOR_HOLD(&session->monitor);
    configuration_release(session->offered);
    session->offered = configuration_hold(configuration);
    session->is_woken = true;
    monitor_notify(&session->monitor);
}

bool session_take_offer(struct session *session)
{
    MONITOR_HOLD(&session->monitor);
    if (!session->offered)
        return false;
    configuration_release(session->latest);
    session->latest = g_steal_pointer(&session->offered);
    return true;
}

static bool pause_for(struct session *session, int64_t wait_ms, bool ends_at_wake)
{
    int64_t until_ms = clock_monotonic_ms() + wait_ms;
    MONITOR_HOLD(&session->monitor);
    while (!session->is_stopping && !(ends_at_wake && session->is_woken) && clock_monotonic_ms() < until_ms)
        monitor_wait(&session->monitor, until_ms);
    session->is_woken &= !ends_at_wake;
    return !session->is_stopping;
}

bool session_sleep(struct session *session, int64_t wait_ms)
{
    return pause_for(session, wait_ms, false);
}

bool session_wait(struct session *session, int64_t wait_ms)
{
    return pause_for(session, wait_ms, true);
}

bool session_pace(struct session *session, struct pacer *pacer, int64_t amount, struct error *error)
{
    if (!session_sleep(session, pacer_wait_ms(pacer, clock_monotonic_ms())))
        return error_set(error, "interrupted");
    pacer_spend(pacer, amount, clock_monotonic_ms());
    return true;
}

bool session_open_mysql(struct session *session, struct error *error)
{
    int64_t now_ms = clock_monotonic_ms();
    bool has_idled = now_ms - session->mysql_checked_ms > TRUSTED_IDLE_MS;
    session->mysql_checked_ms = now_ms;
    if (has_idled && mysql_connection_is_open(session->mysql) &&
        !mysql_connection_run(session->mysql, error, "DO 0"))
        mysql_connection_close(session->mysql);
    return mysql_connection_open(session->mysql, error);
}

void session_check_primary(struct session *session, struct findings *findings)
{
    struct error error;
    if (!session_open_mysql(session, &error) &&
        mysql_connection_failure(session->mysql) == MYSQL_FAILURE_READ_ONLY)
        findings_fault(findings, "Point mysql.url at the primary.",
                       "%s cannot use a read-only MySQL, whose rows may be old", session->name);
}

void session_report(struct session *session, const struct error *failure)
{
    char *trouble = failure ? secret_redact(failure->message) : NULL;
    /* An outage starts with a lost connection, and what keeps it going shows only at the next connect. */
    bool is_refused = failure && session->mysql && !mysql_connection_is_open(session->mysql) &&
                      mysql_connection_failure(session->mysql) == MYSQL_FAILURE_ACCESS;
    MONITOR_HOLD(&session->monitor);
    bool is_news = !session->trouble || (is_refused && strcmp(trouble, session->trouble) != 0);
    if (failure && is_news && !session->is_stopping)
        log_warning("%s is failing, and will keep trying: %s", session->name, failure->message);
    else if (!failure && session->trouble)
        log_info("%s works again", session->name);
    g_free(session->trouble);
    session->trouble = trouble;
}

void session_describe(struct session *session, cJSON *status)
{
    MONITOR_HOLD(&session->monitor);
    if (session->trouble && !cJSON_HasObjectItem(status, "error"))
        cJSON_AddStringToObject(status, "error", session->trouble);
}
