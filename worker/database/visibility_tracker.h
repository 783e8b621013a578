#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* MySQL sends a change to the binlog's readers before its own clients can read it. This works out, from a
 * series of looks at the primary, when all that had been sent by some moment can be read. A mark is such a
 * moment. It waits for the commits that were under way, and then for the XA transactions that were prepared.
 * Times are monotonic. */

/* What one look found. The counts are the server's status variables. */
struct primary_state {
    unsigned server; /* differs from one server to another */
    bool is_mariadb;
    bool hides_commits;        /* it is a replica, or refuses the questions */
    const char *owned_gtids;   /* @@gtid_owned; NULL unless MySQL gives each transaction a GTID */
    int64_t anonymous_commits; /* under way, and without a GTID */
    int64_t logged_transactions;
    bool is_semi_sync;
    int64_t semi_sync_waiters;
    int64_t finished_groups; /* of commits that waited for semi-sync together */
    GPtrArray *prepared;     /* of strings: the XA ids; NULL if the account may not list them */
    int64_t xa_started, xa_prepared, xa_ended;
};

enum {
    /* Semi-sync gives up after 10 s by default. */
    MARKS_HIDDEN_COMMIT_WAIT_MS = 11000,
    /* The count of open XA transactions never falls back after a client has left in the middle of one. So the
     * wait ends after this, unless the counts prove that one is prepared. */
    MARKS_UNLISTED_XA_WAIT_MS = 600000,
};

/* An XA transaction is long once it has been prepared for `long_xa_ms`, which is at most `patience_ms`. */
struct visibility_tracker *visibility_tracker_new(int64_t patience_ms, int64_t long_xa_ms);
void visibility_tracker_free(struct visibility_tracker *tracker);

/* `time_ms` is from before the next look. */
void visibility_tracker_add(struct visibility_tracker *tracker, int64_t time_ms);
void visibility_tracker_advance(struct visibility_tracker *tracker, const struct primary_state *state,
                                int64_t now_ms);

/* Everything that was sent before this time can be read, apart from the rows of long XA transactions. */
int64_t visibility_tracker_visible_ms(const struct visibility_tracker *tracker);
/* The same, with no exception. */
int64_t visibility_tracker_settled_ms(const struct visibility_tracker *tracker);

enum obstacle_kind { OBSTACLE_NONE, OBSTACLE_COMMIT, OBSTACLE_XA, OBSTACLE_UNLISTED_XA };

struct obstacle {
    enum obstacle_kind kind;
    const char *xid; /* for OBSTACLE_XA; it lasts until the next look */
};

/* What holds the oldest mark, once that has lasted for `patience_ms`. An unlisted XA transaction that is no
 * longer waited for is an obstacle too, since its keys may yet go stale. */
struct obstacle visibility_tracker_obstacle(const struct visibility_tracker *tracker, int64_t now_ms);
