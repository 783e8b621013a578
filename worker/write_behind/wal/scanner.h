/* Reads one segment file from record to record, and finds its way past damage. */
#pragma once

#include "worker/write_behind/wal/format.h"

enum wal_scan {
    WAL_SCAN_RECORD,  /* `record` has a sound header; wal_scanner_load_body reads the rest */
    WAL_SCAN_DAMAGED, /* the bytes are no record, or can't be read */
    WAL_SCAN_TORN,    /* the file ends inside a record, or in zeros, as after a crash */
    WAL_SCAN_END,
};

/* It starts zeroed, but for the first two. */
struct wal_scanner {
    int file;        /* borrowed */
    uint64_t size;   /* read no further; the owner may raise it as the file grows */
    uint64_t start;  /* where the last result begins */
    uint64_t offset; /* where it ends, and the next begins; the owner may set it to a record's start or 0 */
    struct wal_record record;

    char name[SOURCE_NAME_MAX + 1];
    uint8_t *window;
    size_t window_capacity;
    size_t window_size;
    uint64_t window_offset;
};

void wal_scanner_clear(struct wal_scanner *scanner);

/* The version in the segment's header, or 0 if that is damaged or incomplete. */
uint32_t wal_scanner_version(struct wal_scanner *scanner);

enum wal_scan wal_scanner_next(struct wal_scanner *scanner);

/* Sets record.body, which lasts until the next call. False if the body is damaged. */
bool wal_scanner_load_body(struct wal_scanner *scanner);
