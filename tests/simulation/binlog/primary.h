/* A model of the primary's binlog, in the bytes that MySQL writes. */
#pragma once

#include "tests/simulation/cache/rows.h"

enum { MOST_EVENTS = 4096 };

enum event_type {
    EVENT_QUERY = 2,
    EVENT_STOP = 3,
    EVENT_ROTATE = 4,
    EVENT_FORMAT = 15,
    EVENT_XID = 16,
    EVENT_TABLE_MAP = 19,
    EVENT_HEARTBEAT = 27,
    EVENT_WRITE_ROWS = 30,
    EVENT_ANONYMOUS_GTID = 34,
    EVENT_PREVIOUS_GTIDS = 35,
    EVENT_XA_PREPARE = 38,
};

struct logged_event {
    int64_t start, end; /* as offsets */
    struct text bytes;
};

/* Fibers that wait for it are woken when it changes. */
extern struct primary {
    int server_id;
    int restarts; /* each ends all connections */
    int64_t clock_lead_ms;
    bool stops_cleanly; /* or else it crashes, which may take the last commits from the log, the tables or
                           both */
    struct logged_event events[MOST_EVENTS];
    int oldest, count;
} primary;

void primary_begin(bool stops_cleanly);
void primary_log_change(struct change *change);
/* One transaction. With no rows, it is on another table. */
void primary_change_rows(int most);
void primary_rotate(void);

void primary_restart(void);
void primary_purge(void);
/* A replica takes over, whose log has other files and positions, and may lack the last commits. */
void primary_promote_replica(void);
/* It goes back to a backup, and then writes other things at the same places. `has_passed` says whether
 * readers are sure to know that there was more after an offset, which matters if no new file begins there. */
void primary_restore(bool (*has_passed)(int64_t offset));

int64_t primary_end(void);
int64_t primary_time_ms(void);
/* Visits the changes whose commits end at the offset or before. */
void primary_visit_commits(int64_t offset, void (*visit)(const struct change *change));

/* An event that only a dump has. */
void event_write_artificial(GString *out, enum event_type type, int64_t offset);
/* The first event of a file, as a dump that starts further on has it. */
void event_write_format_again(GString *out, struct text format);
