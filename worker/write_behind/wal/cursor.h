/* Reads an open WAL from record to record. A cursor belongs to one thread. */
#pragma once

#include "worker/write_behind/wal/scanner.h"
#include "worker/write_behind/wal/wal.h"

struct wal_cursor {
    /* Where the next record is sought. The owner may set it to 0, or to a value that it or `start` had. */
    uint64_t address;
    uint64_t start; /* of the last record returned */

    struct wal *wal;
    uint64_t number;
    uint64_t base;
    struct wal_scanner scanner;
};

void wal_cursor_init(struct wal_cursor *cursor, struct wal *wal);

/* Closes its file and frees its buffer. The cursor can go on from where it is. */
void wal_cursor_release(struct wal_cursor *cursor);

/* The next record, without its body, or NULL at the end. It lasts until the next call. Damage is reported and
 * passed over. */
const struct wal_record *wal_cursor_next(struct wal_cursor *cursor);

/* Fills in the body of that record. False, with a report, if it is damaged. */
bool wal_cursor_load_body(struct wal_cursor *cursor);
