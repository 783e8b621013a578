#include "worker/write_behind/wal/cursor.h"

#include <fcntl.h>
#include <unistd.h>

#include "worker/write_behind/wal/directory.h"
#include "worker/write_behind/wal/state.h"

void wal_cursor_init(struct wal_cursor *cursor, struct wal *wal)
{
    *cursor = (struct wal_cursor){.wal = wal, .scanner.file = -1};
}

void wal_cursor_release(struct wal_cursor *cursor)
{
    if (cursor->scanner.file >= 0)
        close(cursor->scanner.file);
    wal_scanner_clear(&cursor->scanner);
}

static uint64_t address_of(const struct wal_cursor *cursor, uint64_t offset)
{
    return cursor->base + offset - WAL_SEGMENT_HEADER_SIZE;
}

static void report_damage(const struct wal_cursor *cursor, const struct wal_record *record)
{
    struct wal *wal = cursor->wal;
    const struct wal_fault fault = {cursor->number, cursor->scanner.start, cursor->scanner.offset, false,
                                    record};
    MONITOR_HOLD(&wal->monitor);
    struct wal_segment *segment = wal_catalog_find(&wal->catalog, cursor->start);
    if (segment && segment->number == cursor->number)
        wal_report_damage(wal, segment, &fault);
}

/* Points the scanner at the first bytes at or after the address. False if there are none. */
static bool find_segment(struct wal_cursor *cursor)
{
    struct wal *wal = cursor->wal;
    monitor_enter(&wal->monitor);
    const struct wal_segment *found = wal_catalog_find(&wal->catalog, cursor->address);
    const struct wal_segment segment = found ? *found : (struct wal_segment){.base = wal->catalog.end};
    monitor_leave(&wal->monitor);

    cursor->address = MAX(cursor->address, segment.base);
    if (!found)
        return false;
    if (cursor->scanner.file < 0 || segment.number != cursor->number) {
        wal_cursor_release(cursor);
        /* A file that won't open reads as damage. */
        cursor->scanner.file = wal_directory_open_segment(wal->path, segment.number, O_RDONLY);
    }
    cursor->number = segment.number;
    cursor->base = segment.base;
    cursor->scanner.size = segment.size;
    cursor->scanner.offset = cursor->address - segment.base + WAL_SEGMENT_HEADER_SIZE;
    return true;
}

static bool is_in_place(const struct wal_cursor *cursor)
{
    const struct wal_scanner *scanner = &cursor->scanner;
    return scanner->offset < scanner->size && address_of(cursor, scanner->offset) == cursor->address;
}

const struct wal_record *wal_cursor_next(struct wal_cursor *cursor)
{
    while (is_in_place(cursor) || find_segment(cursor)) {
        enum wal_scan scan = wal_scanner_next(&cursor->scanner);
        cursor->start = cursor->address;
        cursor->address = address_of(cursor, cursor->scanner.offset);
        if (scan == WAL_SCAN_RECORD)
            return &cursor->scanner.record;
        if (scan != WAL_SCAN_END)
            report_damage(cursor, NULL);
    }
    return NULL;
}

bool wal_cursor_load_body(struct wal_cursor *cursor)
{
    bool intact = wal_scanner_load_body(&cursor->scanner);
    if (!intact)
        report_damage(cursor, &cursor->scanner.record);
    return intact;
}
