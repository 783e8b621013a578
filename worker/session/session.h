#pragma once

#include "common/monitor.h"
#include "common/mysql/connection.h"
#include "common/pacer.h"
#include "common/redis/client.h"
#include "common/thread.h"
#include "worker/config/configuration.h"
#include "worker/session/progress.h"

/* The blocking connections of one command, or of one thread of the service, with waits that a stop cuts
 * short. */
struct session {
    const char *name; /* for the log */
    const struct configuration *configuration;
    const struct configuration *latest; /* that one, or the last that session_take_offer took */
    struct redis_client *redis;         /* NULL if the configuration has no such section, as is `mysql` */
    struct mysql_connection *mysql;     /* to the primary; see session_open_mysql */
    struct progress *progress;          /* NULL in the service */

    /* Private. */
    int64_t mysql_checked_ms;
    struct thread thread;
    struct monitor monitor; /* guards the rest */
    bool is_stopping, is_woken;
    char *trouble;
    const struct configuration *offered;
};

/* The configuration must outlive it. */
struct session *session_new(const char *name, const struct configuration *configuration);
/* Stops its thread, if it has one, and waits for it. */
void session_finish(struct session *session);
/* Finishes it first. NULL is allowed. */
void session_free(struct session *session);
typedef struct session session_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(session_t, session_free)

/* Fails unless the configuration has both `redis` and `mysql`. */
MUST_CHECK bool session_require_servers(const struct configuration *configuration, const char *user,
                                        struct error *error);

void session_start(struct session *session, GThreadFunc run, void *context);

/* These four are safe from any thread. A stop ends every wait, and any MySQL statement. */
void session_stop(struct session *session);
void session_wake(struct session *session);
/* Hands the thread a reloaded configuration, and wakes it. */
void session_offer(struct session *session, const struct configuration *configuration);
/* Adds `error` to the object while the last attempt has failed. */
void session_describe(struct session *session, cJSON *status);

/* If a configuration was offered, makes it the latest and returns true. */
bool session_take_offer(struct session *session);

/* Each returns false once the session is stopping. session_wait also ends at a wake. */
bool session_sleep(struct session *session, int64_t wait_ms);
bool session_wait(struct session *session, int64_t wait_ms);
/* Waits until `amount` of work may start, and spends it. Fails once the session is stopping. */
MUST_CHECK bool session_pace(struct session *session, struct pacer *pacer, int64_t amount,
                             struct error *error);

/* Connects, or replaces a connection that the server has closed while it lay idle. */
MUST_CHECK bool session_open_mysql(struct session *session, struct error *error);

/* For `check`: reports a MySQL that is read-only. */
void session_check_primary(struct session *session, struct findings *findings);

/* Records how an attempt ended, with NULL for success, and logs only a change. */
void session_report(struct session *session, const struct error *failure);
