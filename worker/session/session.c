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
        .redis = configuration->redis ? redis_client_new(configuration->redis) : NULL,
        .mysql = configuration->mysql ? mysql_connection_new(configuration->mysql) : NULL,
    };
    if (session->mysql)
        mysql_connection_set_role(session->mysql, MYSQL_ROLE_PRIMARY_FOR_CACHE);
    g_mutex_init(&session->lock);
    g_cond_init(&session->changed);
    return session;
}

void session_free(struct session *session)
{
    if (!session)
        return;
    if (session->thread.is_started) {
        session_stop(session);
        thread_join(&session->thread);
    }
    redis_client_free(session->redis);
    mysql_connection_free(session->mysql);
    configuration_release(session->offered);
    g_mutex_clear(&session->lock);
    g_cond_clear(&session->changed);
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
    thread_start(&session->thread, "upkeep", run, context);
}

static void raise_flag(struct session *session, bool *flag)
{
    g_mutex_lock(&session->lock);
    *flag = true;
    g_cond_signal(&session->changed);
    g_mutex_unlock(&session->lock);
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

static const struct configuration *exchange_offer(struct session *session, const struct configuration *fresh)
{
    g_mutex_lock(&session->lock);
    const struct configuration *old = session->offered;
    session->offered = fresh;
    g_mutex_unlock(&session->lock);
    return old;
}

void session_offer(struct session *session, const struct configuration *configuration)
{
    configuration_release(exchange_offer(session, configuration_hold(configuration)));
    session_wake(session);
}

bool session_take_offer(struct session *session, const struct configuration **held)
{
    const struct configuration *offered = exchange_offer(session, NULL);
    if (offered) {
        configuration_release(*held);
        *held = offered;
    }
    return offered;
}

static bool pause_for(struct session *session, int64_t wait_ms, bool ends_at_wake)
{
    int64_t until = g_get_monotonic_time() + wait_ms * 1000;
    g_mutex_lock(&session->lock);
    while (wait_ms > 0 && !session->is_stopping && !(ends_at_wake && session->is_woken) &&
           g_cond_wait_until(&session->changed, &session->lock, until))
        continue;
    session->is_woken &= !ends_at_wake;
    bool goes_on = !session->is_stopping;
    g_mutex_unlock(&session->lock);
    return goes_on;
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
    g_mutex_lock(&session->lock);
    bool is_news = !session->trouble || (is_refused && strcmp(trouble, session->trouble) != 0);
    if (failure && is_news && !session->is_stopping)
        log_warning("%s is failing, and will keep trying: %s", session->name, failure->message);
    else if (!failure && session->trouble)
        log_info("%s works again", session->name);
    g_free(session->trouble);
    session->trouble = trouble;
    g_mutex_unlock(&session->lock);
}

void session_describe(struct session *session, cJSON *status)
{
    g_mutex_lock(&session->lock);
    if (session->trouble && !cJSON_HasObjectItem(status, "error"))
        cJSON_AddStringToObject(status, "error", session->trouble);
    g_mutex_unlock(&session->lock);
}

bool upkeep_is_ready(void *running)
{
    (void)running;
    return true;
}
