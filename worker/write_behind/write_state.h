/* The WAL and the state of every source: all that the readers and the flushers share. */
#pragma once

#include "common/monitor.h"
#include "worker/config/write_behind_settings.h"
#include "worker/write_behind/source.h"
#include "worker/write_behind/wal/wal.h"

enum write_mode {
    WRITE_MODE_LIVE,
    WRITE_MODE_DRY_RUN, /* a WAL in a temporary directory, and checkpoints that move only in memory */
    WRITE_MODE_REPLAY,  /* no readers; the WAL is left as it is */
};

/* One flusher's share of the work. The last lane has only sources that wait for a lock. */
struct flusher_share {
    GPtrArray *sources;
    bool wants_checkpoints; /* a reader waits for one */
    bool has_arrivals;      /* parked sources, from another lane */
    bool is_failing;
    int64_t oldest_pending_ms; /* when its oldest unflushed message was produced, or 0 */
    uint64_t address;          /* how far it has come through the WAL */
    bool has_ended;
};

struct write_state {
    enum write_mode mode;
    const struct write_behind_settings *settings; /* as at the start */
    const struct mysql_settings *mysql;
    const struct kafka_settings *kafka; /* or NULL */
    char *wal_path;
    struct wal *wal;
    size_t lane_count;

    struct monitor
        monitor;        /* guards the rest and the sources, and wakes the flushers; taken before the WAL's */
    GPtrArray *sources; /* each lasts while it has a reader or a record in the WAL */
    GHashTable *sources_by_name;
    struct flusher_share *lanes;
    const struct configuration *latest; /* held; gives the tables */
    uint64_t change_count;              /* rises with each write_state_notify */
    int64_t rows_paid_until_us;         /* for max_rows_per_second */
    int64_t first_start_ms; /* monotonic: when `latest` was first used for streams, by any instance */
    bool knows_first_start;
    int64_t expects_locks_until_ms; /* a flush has lately given up waiting for one */
    bool are_readers_ready;         /* or else there may be sources that it doesn't know yet */
    int64_t dead_letter_count;
    uint64_t flushed_count, aside_count;
    bool is_draining;     /* flush without waiting, and end when done */
    bool is_stopping;     /* end now */
    struct error failure; /* the flushers' last */
};

/* Opens the WAL at `wal_path`, or at wal_dir if that is NULL. The configuration must outlive the shared
 * state. */
struct write_state *write_state_open(const struct configuration *configuration, enum write_mode mode,
                                     const char *wal_path, struct error *error);
void write_state_close(struct write_state *shared);

/* The flushers take the tables from this configuration from their next transaction on. */
void write_state_reload(struct write_state *shared, const struct configuration *configuration);

static inline size_t write_state_waiting_lane(const struct write_state *shared)
{
    return shared->lane_count - 1;
}

/* The rest need the monitor. */
void write_state_notify(struct write_state *shared);

/* Adds the source if it is new. */
struct source *write_state_source(struct write_state *shared, const char *name);

/* These two are for the source's own flusher, between transactions. */
void write_state_move_source(struct write_state *shared, struct source *source, size_t lane);
void write_state_forget_finished_sources(struct write_state *shared, size_t lane);
