/* The write-ahead log: the second copy of every write, and the queue between the readers and the flushers.
 * Every function is safe from any thread. catalog.h says what an address is. */
#pragma once

#include "common/error.h"
#include "worker/write_behind/wal/format.h"

struct wal_options {
    const char *path;
    bool replay_only; /* the directory must exist, and nothing is added to it or removed from it */
    uint64_t max_size;
    int64_t keep_ms;
    int64_t gather_ms; /* how long a record waits for others to share its sync */
    size_t reader_count;
    /* Called when there are new records to read, with no lock held. */
    void (*on_written)(void *context);
    void *context;
};

struct wal_status {
    uint64_t size;
    uint64_t unflushed_size; /* of the segments that have to stay */
    uint64_t segment_count;
    uint64_t written;  /* the address up to which records are on disk */
    uint64_t appended; /* the same, once the waiting records are */
    uint64_t damage_count;
    bool is_full;
    bool is_failing;
    struct error failure;
};

/* Locks the directory, verifies what is there, cuts a torn tail and reports damage. NULL on failure. */
struct wal *wal_open(const struct wal_options *options, struct error *error);

/* Makes one attempt to write what is waiting. */
void wal_close(struct wal *wal);

/* Calls `visit` for each source that has records. Only before the first append. */
void wal_each_source(struct wal *wal,
                     void (*visit)(void *context, const char *source, const struct position *tail,
                                   uint64_t message_count),
                     void *context);

/* Whether more may be appended. It is advice that keeps the WAL near its limits; an append never fails. */
bool wal_has_room(struct wal *wal);
/* Whether the lack of room is that of the size limit, as opposed to a wait for the disk. */
bool wal_is_full(struct wal *wal);

/* Queues a copy of the record, and returns the address after it. Readers see it once it is synced. */
uint64_t wal_append(struct wal *wal, const struct wal_record *record);

/* Whether the source's latest record is on disk and ends at this position. */
bool wal_ends_at(struct wal *wal, const char *source, const struct position *position);

/* Whether any segment has a record of the source. */
bool wal_has_source(struct wal *wal, const char *source);

/* Tells that MySQL has a source's records below an address. A segment may go once it has all of them. */
void wal_settle(struct wal *wal, const char *source, uint64_t address);

/* Tells that a reader (below reader_count) has nothing to do below an address. Once none has anything to do,
 * what fills the WAL is the backlog of sources that wait, and the others get some more room. */
void wal_release(struct wal *wal, size_t reader, uint64_t address);

uint64_t wal_written(struct wal *wal);
struct wal_status wal_status(struct wal *wal);
