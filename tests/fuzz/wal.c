/* The WAL's reader, from a segment's bytes to the writes that would be flushed.
 *
 * A fuzzer can't guess checksums, so the input is cut into pieces, each either copied as it is or made the
 * body of a record with correct ones. */
#include <sys/mman.h>
#include <unistd.h>

#include "worker/write_behind/flush_plan.h"
#include "worker/write_behind/wal/scanner.h"

enum { PIECE_SIZE, PIECE_KIND, PIECE_BEFORE, PIECE_AFTER, PIECE_HEADER_SIZE };
enum { KIND_RECORD = 1, KIND_ONE_MESSAGE = 2, KIND_CUT_SHORT = 4, KIND_SEGMENT_HEADER = 8 };

static struct position position_from(uint8_t byte)
{
    return (struct position){
        .known = byte != 0, .epoch = byte >> 6, .major = byte & 15, .fingerprint = byte >> 4 & 3};
}

static void add_record(GByteArray *segment, const uint8_t *piece, size_t size)
{
    const uint8_t *content = piece + PIECE_HEADER_SIZE;
    g_autoptr(GByteArray) body = g_byte_array_sized_new(1);
    if (piece[PIECE_KIND] & KIND_ONE_MESSAGE)
        wal_format_add_message(
            body, &(struct source_message){piece[PIECE_AFTER] & 15, 0, 1, (const char *)content, size});
    else
        g_byte_array_append(body, content, (guint)size);
    const struct wal_record record = {.source = "stream:s",
                                      .before = position_from(piece[PIECE_BEFORE]),
                                      .after = position_from(piece[PIECE_AFTER]),
                                      .message_count = piece[PIECE_KIND] >> 4 & 3,
                                      .body_size = body->len,
                                      .body = body->data};
    guint offset = segment->len;
    wal_format_add_record(segment, &record);
    wal_format_place_record(segment->data + offset, offset);
    if (piece[PIECE_KIND] & KIND_CUT_SHORT)
        g_byte_array_set_size(segment, segment->len - piece[PIECE_BEFORE] % WAL_RECORD_HEADER_SIZE);
}

static GByteArray *build_segment(const uint8_t *data, size_t size)
{
    GByteArray *segment = g_byte_array_sized_new(1);
    uint8_t header[WAL_SEGMENT_HEADER_SIZE];
    wal_format_segment_header(header);
    for (const uint8_t *piece = data; data + size - piece >= PIECE_HEADER_SIZE;) {
        size_t length = MIN(piece[PIECE_SIZE], (size_t)(data + size - piece) - PIECE_HEADER_SIZE);
        if (piece[PIECE_KIND] & KIND_SEGMENT_HEADER)
            g_byte_array_append(segment, header, sizeof header);
        if (piece[PIECE_KIND] & KIND_RECORD)
            add_record(segment, piece, length);
        else
            g_byte_array_append(segment, piece + PIECE_HEADER_SIZE, (guint)length);
        piece += PIECE_HEADER_SIZE + length;
    }
    return segment;
}

static void read_segment(int file, size_t size, struct source *source, struct flush_plan *plan)
{
    struct wal_scanner scanner = {.file = file, .size = size};
    for (enum wal_scan scan; (scan = wal_scanner_next(&scanner)) != WAL_SCAN_END;) {
        g_assert(scanner.start < scanner.offset && scanner.offset <= size);
        g_assert(scan != WAL_SCAN_TORN || scanner.offset == size);
        if (scan == WAL_SCAN_RECORD && wal_scanner_load_body(&scanner))
            flush_plan_add(plan, source, &scanner.record, scanner.start, scanner.offset, true);
    }
    wal_scanner_clear(&scanner);
}

static bool fetch_no_lists(void *context, struct source *source, uint64_t low, uint64_t high)
{
    (void)context, (void)source, (void)low, (void)high;
    return true;
}

static enum wal_lead look_in_record(void *context, const struct plan_entry *entry, const struct span *span,
                                    enum look_depth depth)
{
    (void)context, (void)depth;
    return fate_find_message(&entry->record, &span->to);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GByteArray) segment = build_segment(data, size);
    int file = memfd_create("segment", 0);
    ssize_t written = write(file, segment->data, segment->len);
    g_assert(written == (ssize_t)segment->len);
    struct source *source = source_new("stream:s", 0);
    struct flush_plan plan;
    flush_plan_init(&plan);
    read_segment(file, segment->len, source, &plan);
    bool is_made =
        flush_plan_make(&plan, size % 7 + 1,
                        &(struct plan_evidence){.fetch_lists = fetch_no_lists, .look_ahead = look_in_record});
    g_assert(is_made);
    g_assert(plan.writes->len <= plan.message_count);
    flush_plan_clear(&plan);
    source_free(source);
    close(file);
    return 0;
}
