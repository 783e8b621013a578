#include "worker/write_behind/wal/scanner.h"

#include <errno.h>
#include <unistd.h>

enum { WINDOW_SIZE = 128 << 10, UNREADABLE_STEP = 4096 };

void wal_scanner_clear(struct wal_scanner *scanner)
{
    g_free(scanner->window);
    *scanner = (struct wal_scanner){.file = -1};
}

static void fill_window(struct wal_scanner *scanner, uint64_t offset, size_t capacity)
{
    if (capacity != scanner->window_capacity) {
        g_free(scanner->window);
        scanner->window = g_malloc(capacity);
        scanner->window_capacity = capacity;
    }
    scanner->window_offset = offset;
    scanner->window_size = 0;
    size_t wanted = MIN(capacity, scanner->size - offset);
    while (scanner->window_size < wanted) {
        size_t done = scanner->window_size;
        ssize_t got = pread(scanner->file, scanner->window + done, wanted - done, (off_t)(offset + done));
        if (got > 0)
            scanner->window_size += (size_t)got;
        else if (got == 0 || errno != EINTR)
            return;
    }
}

/* The `size` bytes at `offset`, which lie within the file, or NULL if the disk won't give them. */
static const uint8_t *view(struct wal_scanner *scanner, uint64_t offset, size_t size)
{
    if (scanner->window == NULL || offset < scanner->window_offset ||
        offset + size > scanner->window_offset + scanner->window_size)
        fill_window(scanner, offset, MAX(size, WINDOW_SIZE));
    bool whole = offset + size <= scanner->window_offset + scanner->window_size;
    return whole ? scanner->window + (offset - scanner->window_offset) : NULL;
}

uint32_t wal_scanner_version(struct wal_scanner *scanner)
{
    const uint8_t *header =
        scanner->size >= WAL_SEGMENT_HEADER_SIZE ? view(scanner, 0, WAL_SEGMENT_HEADER_SIZE) : NULL;
    return header != NULL ? wal_format_segment_version(header) : 0;
}

static enum wal_header_state read_header(struct wal_scanner *scanner, uint64_t offset)
{
    size_t available = MIN(WAL_RECORD_HEADER_SIZE + SOURCE_NAME_MAX, scanner->size - offset);
    const uint8_t *bytes = view(scanner, offset, available);
    if (bytes == NULL)
        return WAL_HEADER_DAMAGED;
    return wal_format_read_header(bytes, available, offset, &scanner->record, scanner->name);
}

/* Steps to the next sound header, or to the end. `torn` tells whether the start looks like an unfinished
 * write. */
static enum wal_scan skip_bad_bytes(struct wal_scanner *scanner, bool torn)
{
    bool zeros = true;
    while (scanner->offset < scanner->size) {
        const uint8_t *byte = view(scanner, scanner->offset, 1);
        if (byte == NULL) {
            zeros = torn = false;
            scanner->offset = MIN(scanner->offset + UNREADABLE_STEP, scanner->size);
            continue;
        }
        zeros = zeros && *byte == 0;
        if (scanner->offset > scanner->start && read_header(scanner, scanner->offset) == WAL_HEADER_VALID)
            return WAL_SCAN_DAMAGED;
        scanner->offset++;
    }
    return torn || zeros ? WAL_SCAN_TORN : WAL_SCAN_DAMAGED;
}

enum wal_scan wal_scanner_next(struct wal_scanner *scanner)
{
    scanner->start = scanner->offset;
    if (scanner->offset == 0 && scanner->size > 0) {
        if (wal_scanner_version(scanner) != WAL_VERSION)
            return skip_bad_bytes(scanner, scanner->size < WAL_SEGMENT_HEADER_SIZE);
        scanner->start = scanner->offset = WAL_SEGMENT_HEADER_SIZE;
    }
    if (scanner->offset >= scanner->size)
        return WAL_SCAN_END;
    enum wal_header_state state = read_header(scanner, scanner->offset);
    if (state != WAL_HEADER_VALID)
        return skip_bad_bytes(scanner, state == WAL_HEADER_INCOMPLETE);
    uint64_t end = scanner->offset + wal_format_record_size(&scanner->record);
    scanner->offset = MIN(end, scanner->size);
    return end <= scanner->size ? WAL_SCAN_RECORD : WAL_SCAN_TORN;
}

bool wal_scanner_load_body(struct wal_scanner *scanner)
{
    struct wal_record *record = &scanner->record;
    record->body = view(scanner, scanner->start + wal_format_body_offset(record), record->body_size);
    return record->body != NULL && wal_format_body_is_intact(record);
}
