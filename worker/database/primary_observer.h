#pragma once

#include "common/mysql/connection.h"
#include "worker/database/visibility_tracker.h"

/* Looks at the primary, and moves marks on by what it finds. Blocking, for one thread. */
struct primary_observer {
    struct mysql_connection *connection;
    struct visibility_tracker *tracker;
    const char *subject; /* of the problem that a lasting obstacle raises */
    bool ignores_xa;     /* the rows of an XA transaction come only with its commit */

    /* As of the last look. */
    bool has_obstacle;
    const char *limit; /* a constant that says what it can't see; or NULL */

    /* Private. */
    bool is_xa_refused;
    const char *warned_of;
};

enum { PRIMARY_LOOK_EVERY_MS = 200, PRIMARY_PATIENCE_MS = 30000 };

/* The grant that MySQL 8 and later demand for XA RECOVER. */
#define PRIMARY_XA_GRANT "XA_RECOVER_ADMIN"

#define PRIMARY_UNLISTED_XA \
    "the account may not list XA transactions, so one that was prepared before MySQL last started would go " \
    "unnoticed; if you use XA, grant " PRIMARY_XA_GRANT

/* Why the wait is only an estimate on this server. Both are NULL if it is exact. */
struct blind_spot {
    const char *cause, *remedy;
};
struct blind_spot primary_blind_spot(const struct primary_state *state);

/* The connection must be open. */
MUST_CHECK bool primary_read_state(struct primary_observer *observer, struct primary_state *state,
                                   struct arena *arena, struct error *error);
/* The same, and advances the marks. */
MUST_CHECK bool primary_look(struct primary_observer *observer, struct error *error);
/* Frees the marks, and withdraws its problem. */
void primary_observer_clear(struct primary_observer *observer);
