/* What the WAL holds, by segment and by source, and which segments may go. No I/O and no locking.
 *
 * An address counts the bytes of records from the start of the oldest segment found when the WAL was opened.
 * Addresses are never stored. */
#pragma once

#include "worker/write_behind/wal/format.h"

struct wal_track {
    char *source;         /* its key in `tracks`, which frees it */
    struct position tail; /* after its latest record */
    uint64_t tail_address;
    uint64_t settled_address; /* MySQL has all its records below this */
    size_t segment_count;     /* it is forgotten with the last of them */
    uint64_t message_count;
};

struct wal_segment {
    uint64_t number;
    uint64_t base; /* the address of its first record */
    uint64_t size; /* of the file */
    uint64_t message_count;
    GHashTable *ends;         /* struct wal_track * -> uint64_t *, the address after its last record here */
    GHashTable *known_damage; /* offsets that have been reported */
    int64_t flushed_ms;       /* when MySQL was first seen to have all of it, or 0 */
};

struct wal_catalog {
    GPtrArray *segments;     /* oldest first */
    GHashTable *tracks;      /* by source */
    uint64_t end;            /* the address after the last record */
    uint64_t size;           /* of all the files */
    uint64_t unflushed_size; /* of those with a write that MySQL lacked at the last wal_catalog_expire */
    uint64_t last_number;
};

void wal_catalog_init(struct wal_catalog *catalog);
void wal_catalog_clear(struct wal_catalog *catalog);

/* NULL if no segment has a record of the source. */
struct wal_track *wal_catalog_track(const struct wal_catalog *catalog, const char *source);

/* These three concern the newest segment. `end` is the offset after the record. */
void wal_catalog_add_segment(struct wal_catalog *catalog, uint64_t number, uint64_t size);
void wal_catalog_resize(struct wal_catalog *catalog, uint64_t size);
void wal_catalog_add_record(struct wal_catalog *catalog, const struct wal_record *record, uint64_t end);

void wal_catalog_settle(struct wal_catalog *catalog, const char *source, uint64_t address);

/* The first segment with bytes at or after the address, or NULL. */
struct wal_segment *wal_catalog_find(const struct wal_catalog *catalog, uint64_t address);

struct wal_retention {
    int64_t keep_ms;
    uint64_t size_wanted; /* above it, flushed segments go early */
};

/* Forgets the segments that may go, and appends their numbers (uint64_t) to `numbers`. */
void wal_catalog_expire(struct wal_catalog *catalog, const struct wal_retention *retention, int64_t now_ms,
                        GArray *numbers);
