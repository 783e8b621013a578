#pragma once

#include "worker/changes/change.h"

/* Which tables have had events, and which topics heartbeats, since the last time that someone asked. One
 * thread notes them, and any other may take them. */
struct arrivals;

struct arrival {
    struct text database; /* empty for a heartbeat */
    struct text name;     /* of the table, or of the heartbeat's topic */
    /* The times in the events: the least, the greatest, and that of the last to come. */
    int64_t oldest_ms, newest_ms, last_ms;
    bool has_database_time; /* or else those are Kafka's timestamps */
    int64_t arrived_ms;     /* monotonic; 0 if only DDL came, and then so are the times above */
    int64_t swept_ms;       /* monotonic: when a TRUNCATE or the like came; or 0 */
};

struct arrivals *arrivals_new(void);
void arrivals_free(struct arrivals *arrivals);

/* `timestamp_ms` is Kafka's, or 0. `now_ms` is monotonic, and may be the same for a whole batch. */
void arrivals_note(struct arrivals *arrivals, const struct change_event *event, struct text topic,
                   int64_t timestamp_ms, int64_t now_ms);

/* Calls `visit` for each, and forgets them. */
void arrivals_take(struct arrivals *arrivals, void (*visit)(void *context, const struct arrival *arrival),
                   void *context);
