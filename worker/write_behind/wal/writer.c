/* The thread that writes, syncs, rotates and removes segments. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "common/backoff.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/metrics.h"
#include "worker/write_behind/wal/directory.h"
#include "worker/write_behind/wal/state.h"

METRIC(size_metric, METRIC_GAUGE, "wal_size_bytes",
       "The size of the WAL on disk, flushed segments included.");
METRIC(limit_metric, METRIC_GAUGE, "wal_max_size_bytes", "The setting `wal_max_size`.");
METRIC(failures_metric, METRIC_COUNTER, "wal_failures_total",
       "Failed attempts to write or sync the WAL. Write-behind reads no more until one succeeds.");
METRIC(sync_metric, METRIC_HISTOGRAM, "wal_sync_seconds", "Time to write and sync one group of WAL records.");

enum {
    SEGMENT_SIZE_MAX = 64 << 20,
    SEGMENTS_IN_A_FULL_WAL = 16,
    SEGMENT_AGE_LEAST_MS = 10000,
    UPKEEP_MS = 1000,
    RECOVERED_AFTER_MS = 2000
};

struct writer {
    struct wal *wal;
    GByteArray *records;
    size_t records_done; /* bytes of them that are on disk */
    size_t group_limit;  /* shrinks after a failure, so that a nearly full disk still takes something */
    int file;            /* the open segment, or -1 */
    uint64_t number;
    uint64_t size; /* synced; 0 until the segment is in the catalog */
    int64_t created_ms;
    struct backoff backoff;
    int64_t retry_ms;
    int64_t failed_ms;
};

static void close_segment(struct writer *writer)
{
    if (writer->file >= 0)
        close(writer->file);
    writer->file = -1;
    writer->size = 0;
}

static bool relock_if_deleted(struct wal *wal, struct error *error)
{
    if (wal->directory >= 0 && !wal_directory_was_deleted(wal->directory))
        return true;
    if (wal->directory >= 0)
        close(wal->directory);
    wal->directory = wal_directory_lock(wal->path, true, error);
    return wal->directory >= 0;
}

static bool write_all(int file, const uint8_t *bytes, size_t size, uint64_t offset, struct error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(file, bytes + done, size - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR)
            return error_set(error, "write failed: %s", strerror(errno));
        done += (size_t)MAX(written, 0);
    }
    return true;
}

static bool create_segment(struct writer *writer, struct error *error)
{
    struct wal *wal = writer->wal;
    if (!relock_if_deleted(wal, error))
        return false;
    do {
        writer->file = wal_directory_open_segment(wal->path, ++writer->number, O_WRONLY | O_CREAT | O_EXCL);
    } while (writer->file < 0 && errno == EEXIST);
    if (writer->file < 0)
        return error_set(error, "cannot create a segment: %s", strerror(errno));
    writer->created_ms = clock_monotonic_ms();
    uint8_t header[WAL_SEGMENT_HEADER_SIZE];
    wal_format_segment_header(header);
    return write_all(writer->file, header, sizeof header, 0, error) &&
           (fsync(wal->directory) == 0 || error_set(error, "sync failed: %s", strerror(errno)));
}

/* After a failed sync the kernel may have dropped the pages and may still call the next sync a success, so
 * the file is never written again. The records are still in memory, and go to a new one. */
static void abandon_segment(struct writer *writer)
{
    if (writer->file >= 0 && writer->size == 0)
        wal_directory_remove_segment(writer->wal->path, writer->number);
    else if (writer->file >= 0 && ftruncate(writer->file, (off_t)writer->size) != 0)
        log_debug("cannot cut a WAL segment back to its last sync: %s", strerror(errno));
    close_segment(writer);
}

static void publish(struct writer *writer, const uint8_t *bytes, size_t size, uint64_t offset)
{
    struct wal *wal = writer->wal;
    monitor_enter(&wal->monitor);
    if (writer->size == 0)
        wal_catalog_add_segment(&wal->catalog, writer->number, offset);
    for (size_t done = 0; done < size;) {
        struct wal_record record;
        char name[SOURCE_NAME_MAX + 1];
        enum wal_header_state state =
            wal_format_read_header(bytes + done, size - done, offset + done, &record, name);
        g_assert(state == WAL_HEADER_VALID);
        done += wal_format_record_size(&record);
        wal_catalog_add_record(&wal->catalog, &record, offset + done);
    }
    writer->size = offset + size;
    wal_catalog_resize(&wal->catalog, writer->size);
    monitor_leave(&wal->monitor);
    wal->options.on_written(wal->options.context);
}

/* Writes and syncs as many records as belong in the open segment. */
static bool write_group(struct writer *writer, struct error *error)
{
    uint64_t segment_size = MIN(SEGMENT_SIZE_MAX, writer->wal->options.max_size / SEGMENTS_IN_A_FULL_WAL);
    /* Under a trickle, an open segment would otherwise keep its writes and their sources for weeks. */
    bool is_old =
        clock_monotonic_ms() - writer->created_ms >= MAX(writer->wal->options.keep_ms, SEGMENT_AGE_LEAST_MS);
    if (writer->size >= segment_size || is_old ||
        (writer->file >= 0 && wal_directory_was_deleted(writer->file)))
        close_segment(writer);
    if (writer->file < 0 && !create_segment(writer, error))
        return false;

    uint64_t offset = MAX(writer->size, WAL_SEGMENT_HEADER_SIZE);
    uint8_t *bytes = writer->records->data + writer->records_done;
    size_t limit =
        MIN(MIN(writer->records->len - writer->records_done, writer->group_limit), segment_size - offset);
    size_t size = 0;
    while (size < limit)
        size += wal_format_place_record(bytes + size, offset + size);

    int64_t started_us = g_get_monotonic_time();
    if (!write_all(writer->file, bytes, size, offset, error))
        return false;
    if (fdatasync(writer->file) != 0)
        return error_set(error, "sync failed: %s", strerror(errno));
    series_observe(metric_series(&sync_metric), (double)(g_get_monotonic_time() - started_us) / 1e6, 1);
    publish(writer, bytes, size, offset);
    writer->records_done += size;
    writer->group_limit = MAX(writer->group_limit, 2 * size);
    return true;
}

static void note_failure(struct writer *writer, const struct error *error)
{
    struct wal *wal = writer->wal;
    series_add(metric_series(&failures_metric), 1);
    writer->group_limit = 1;
    writer->failed_ms = clock_monotonic_ms();
    writer->retry_ms = writer->failed_ms + backoff_next_ms(&writer->backoff);
    MONITOR_HOLD(&wal->monitor);
    if (!wal->is_failing)
        log_error("cannot write the WAL in %s: %s; write-behind waits, and the writes stay in their sources",
                  wal->path, error->message);
    wal->is_failing = true;
    wal->failure = *error;
}

static void write_records(struct writer *writer)
{
    while (writer->records_done < writer->records->len) {
        struct error error;
        if (!write_group(writer, &error)) {
            abandon_segment(writer);
            note_failure(writer, &error);
            return;
        }
        backoff_reset(&writer->backoff);
    }
    g_byte_array_set_size(writer->records, 0);
    writer->records_done = 0;
}

static void keep_up(struct writer *writer)
{
    struct wal *wal = writer->wal;
    int64_t now_ms = clock_monotonic_ms();
    g_autoptr(GArray) expired = g_array_new(false, false, sizeof(uint64_t));
    monitor_enter(&wal->monitor);
    if (wal->is_failing && writer->records->len == 0 && now_ms - writer->failed_ms >= RECOVERED_AFTER_MS) {
        wal->is_failing = false;
        log_info("the WAL in %s can be written again", wal->path);
    }
    const struct wal_retention retention = {wal->options.keep_ms, wal->is_failing ? 0 : wal_size_wanted(wal)};
    wal_catalog_expire(&wal->catalog, &retention, now_ms, expired);
    series_set(metric_series(&size_metric), (double)wal->catalog.size);
    monitor_leave(&wal->monitor);

    for (size_t i = 0; i < expired->len; i++) {
        uint64_t number = g_array_index(expired, uint64_t, i);
        if (number == writer->number)
            close_segment(writer);
        wal_directory_remove_segment(wal->path, number);
    }
}

static void give_back_memory(GByteArray **buffer)
{
    g_byte_array_unref(*buffer);
    *buffer = g_byte_array_new();
}

/* Inside the monitor: when the next write is due. */
static int64_t due_ms(const struct writer *writer, int64_t now_ms)
{
    const struct wal *wal = writer->wal;
    if (wal->is_closing)
        return now_ms;
    if (writer->records->len > 0)
        return writer->retry_ms;
    if (wal->waiting->len == 0)
        return now_ms + UPKEEP_MS;
    return wal_wants_prompt_write(wal) ? now_ms : wal->waiting_since_ms + wal->options.gather_ms;
}

/* Waits at most once. Returns whether to write, having taken the waiting records if there is room for them.
 */
static bool await_records(struct writer *writer, bool *is_last)
{
    struct wal *wal = writer->wal;
    MONITOR_HOLD(&wal->monitor);
    int64_t began_ms = clock_monotonic_ms();
    if (due_ms(writer, began_ms) > began_ms)
        monitor_wait(&wal->monitor, due_ms(writer, began_ms));
    int64_t now_ms = clock_monotonic_ms();
    bool is_due = due_ms(writer, now_ms) <= now_ms;
    if (is_due && writer->records->len == 0) {
        GByteArray *empty = writer->records;
        writer->records = wal->waiting;
        wal->waiting = empty;
    } else if (now_ms - began_ms >= UPKEEP_MS && writer->records->len == 0 && wal->waiting->len == 0) {
        give_back_memory(&writer->records);
        give_back_memory(&wal->waiting);
    }
    *is_last = wal->is_closing;
    return is_due;
}

void *wal_writer_run(void *object)
{
    struct wal *wal = object;
    struct writer writer = {.wal = wal,
                            .records = g_byte_array_new(),
                            .group_limit = SEGMENT_SIZE_MAX,
                            .file = -1,
                            .number = wal->catalog.last_number};
    series_set(metric_series(&limit_metric), (double)wal->options.max_size);
    metric_series(&failures_metric);
    for (bool is_last = false; !is_last;) {
        keep_up(&writer);
        if (await_records(&writer, &is_last))
            write_records(&writer);
    }
    close_segment(&writer);
    g_byte_array_unref(writer.records);
    return NULL;
}
