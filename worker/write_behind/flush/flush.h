/* A flusher's steps: finding its records in the WAL, and moving them to MySQL one transaction at a time.
 * flushers.c decides when. */
#pragma once

#include "worker/write_behind/apply/applier.h"
#include "worker/write_behind/flush/pace.h"
#include "worker/write_behind/flush_plan.h"
#include "worker/write_behind/wal/cursor.h"
#include "worker/write_behind/write_state.h"

/* Belongs to the flusher's thread. */
struct flush {
    struct write_state *shared;
    size_t lane;
    struct mysql_connection *connection;
    struct applier *applier;
    const struct configuration *configuration; /* held; the applier's */
    struct wal_cursor cursor;
    struct pace pace;
    size_t limit_once; /* if not 0, the messages that precede a held one */
    bool has_parked;
    bool has_grown; /* a large batch has left large buffers behind */
};

/* The first record that MySQL may lack. */
struct flush_next {
    uint64_t address;
    int64_t received_ms;
};

enum flush_outcome {
    FLUSH_DONE,
    FLUSH_WAITED, /* too long for a lock; the next flush avoids the source that did, or finds which it was */
    FLUSH_CONFLICT,
    FLUSH_FAILED,
};

void flush_init(struct flush *flush, struct write_state *shared, size_t lane);
void flush_clear(struct flush *flush);

/* Does nothing if it is connected. */
MUST_CHECK bool flush_connect(struct flush *flush, struct error *error);

/* Reads the lane's checkpoints, to notice what other instances, operators and failovers did to them. */
MUST_CHECK bool flush_refresh_checkpoints(struct flush *flush, struct error *error);

/* Moves up to the lane's next record, and tells the shared state and the WAL how far that is. False if none.
 */
bool flush_find_next(struct flush *flush, struct flush_next *next);

/* One transaction. Unless it is done, the same records come next again. */
enum flush_outcome flush_batch(struct flush *flush, struct error *error);

/* Gives back the memory that a backlog took. */
void flush_release_buffers(struct flush *flush);

/* flush_plan_make, inside the transaction that holds the plan's checkpoints. */
MUST_CHECK bool evidence_make_plan(struct flush_plan *plan, size_t limit, const struct write_state *shared,
                                   struct mysql_connection *connection, struct error *error);
