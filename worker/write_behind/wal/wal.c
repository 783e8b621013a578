#include "worker/write_behind/wal/wal.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/metrics.h"
#include "worker/write_behind/wal/directory.h"
#include "worker/write_behind/wal/state.h"

METRIC(damage_metric, METRIC_COUNTER, "wal_damage_total",
       "Damaged places found in the WAL. Their writes are read again from the source if MySQL lacks them.");

enum { UNWRITTEN_MAX = 4 << 20 };

void wal_report_damage(struct wal *wal, struct wal_segment *segment, const struct wal_fault *fault)
{
    if (!g_hash_table_add(segment->known_damage, GSIZE_TO_POINTER(fault->start)))
        return;
    wal->damage_count++;
    series_add(metric_series(&damage_metric), 1);
    g_autofree char *description = wal_fault_describe(wal->path, fault);
    log_error("the WAL segment %s; any write there that MySQL lacks has to be read again from its source",
              description);
}

static void recover_segment(void *context, uint64_t number, uint64_t size)
{
    wal_catalog_add_segment(&((struct wal *)context)->catalog, number, size);
}

static void recover_record(void *context, const struct wal_record *record, uint64_t end)
{
    wal_catalog_add_record(&((struct wal *)context)->catalog, record, end);
}

static void recover_fault(void *context, const struct wal_fault *fault)
{
    struct wal *wal = context;
    GPtrArray *segments = wal->catalog.segments;
    if (!fault->is_torn_tail) {
        wal_report_damage(wal, g_ptr_array_index(segments, segments->len - 1), fault);
        return;
    }
    g_autofree char *description = wal_fault_describe(wal->path, fault);
    log_warning("the WAL segment %s, which is left out", description);
    wal_catalog_resize(&wal->catalog, fault->start);
}

/* Cuts a torn tail, and syncs what a killed worker had only written. */
static void settle_newest_segment(const struct wal *wal)
{
    const GPtrArray *segments = wal->catalog.segments;
    if (segments->len == 0)
        return;
    const struct wal_segment *newest = g_ptr_array_index(segments, segments->len - 1);
    int file = wal_directory_open_segment(wal->path, newest->number, O_WRONLY);
    if (file < 0 || ftruncate(file, (off_t)newest->size) != 0 || fdatasync(file) != 0)
        log_warning("cannot sync the newest segment in %s: %s", wal->path, strerror(errno));
    if (file >= 0)
        close(file);
}

static void free_wal(struct wal *wal)
{
    if (wal->directory >= 0)
        close(wal->directory);
    wal_catalog_clear(&wal->catalog);
    monitor_destroy(&wal->monitor);
    g_byte_array_unref(wal->waiting);
    g_free(wal->released);
    g_free(wal->path);
    g_free(wal);
}

struct wal *wal_open(const struct wal_options *options, struct error *error)
{
    struct wal *wal = g_new(struct wal, 1);
    *wal = (struct wal){
        .options = *options,
        .path = g_strdup(options->path),
        .directory = wal_directory_lock(options->path, !options->replay_only, error),
        .waiting = g_byte_array_new(),
        .released = g_new0(uint64_t, options->reader_count),
    };
    monitor_init(&wal->monitor);
    wal_catalog_init(&wal->catalog);
    metric_series(&damage_metric);
    const struct wal_visitor visitor = {recover_segment, recover_record, recover_fault, wal};
    if (wal->directory < 0 || !wal_verify(wal->path, &visitor, error)) {
        free_wal(wal);
        return NULL;
    }
    wal->appended = wal->catalog.end;
    if (!options->replay_only) {
        signal(SIGXFSZ, SIG_IGN); /* a limit on file size is to fail a write, not to end the process */
        settle_newest_segment(wal);
        thread_start(&wal->writer, "wal", wal_writer_run, wal);
    }
    return wal;
}

void wal_close(struct wal *wal)
{
    if (!wal->options.replay_only) {
        monitor_enter(&wal->monitor);
        wal->is_closing = true;
        monitor_notify(&wal->monitor);
        monitor_leave(&wal->monitor);
        thread_join(&wal->writer);
    }
    free_wal(wal);
}

void wal_each_source(struct wal *wal,
                     void (*visit)(void *context, const char *source, const struct position *tail,
                                   uint64_t message_count),
                     void *context)
{
    monitor_enter(&wal->monitor);
    GList *tracks = g_hash_table_get_values(wal->catalog.tracks);
    monitor_leave(&wal->monitor);
    for (const GList *item = tracks; item; item = item->next) {
        const struct wal_track *track = item->data;
        visit(context, track->source, &track->tail, track->message_count);
    }
    g_list_free(tracks);
}

static uint64_t released_by_all(const struct wal *wal)
{
    uint64_t lowest = wal->catalog.end;
    for (size_t i = 0; i < wal->options.reader_count; i++)
        lowest = MIN(lowest, wal->released[i]);
    return lowest;
}

static uint64_t unwritten(const struct wal *wal)
{
    return wal->appended - wal->catalog.end;
}

static uint64_t unwritten_limit(const struct wal *wal)
{
    return MIN(UNWRITTEN_MAX, wal->options.max_size / 8);
}

bool wal_wants_prompt_write(const struct wal *wal)
{
    return wal->is_closing || wal->waiting->len >= unwritten_limit(wal) / 4;
}

/* Leaves room for the records on their way to the disk, so that readers don't wait for a removal. */
uint64_t wal_size_wanted(const struct wal *wal)
{
    return wal->options.max_size / 4 * 3;
}

static bool is_full(const struct wal *wal)
{
    /* The backlog of a stopped source can't be flushed. The others still get a last sixteenth to work in. */
    bool is_drained = released_by_all(wal) == wal->appended;
    return wal->catalog.size + unwritten(wal) >= wal->options.max_size / 16 * (is_drained ? 15 : 14);
}

bool wal_has_room(struct wal *wal)
{
    MONITOR_HOLD(&wal->monitor);
    return !is_full(wal) && unwritten(wal) < unwritten_limit(wal);
}

bool wal_is_full(struct wal *wal)
{
    MONITOR_HOLD(&wal->monitor);
    return is_full(wal);
}

uint64_t wal_append(struct wal *wal, const struct wal_record *record)
{
    MONITOR_HOLD(&wal->monitor);
    bool is_first = wal->waiting->len == 0;
    if (is_first)
        wal->waiting_since_ms = clock_monotonic_ms();
    wal_format_add_record(wal->waiting, record);
    uint64_t address = wal->appended += wal_format_record_size(record);
    if (is_first || wal_wants_prompt_write(wal))
        monitor_notify(&wal->monitor);
    return address;
}

bool wal_ends_at(struct wal *wal, const char *source, const struct position *position)
{
    MONITOR_HOLD(&wal->monitor);
    const struct wal_track *track = wal_catalog_track(&wal->catalog, source);
    const struct wal_segment *segment =
        track ? wal_catalog_find(&wal->catalog, track->tail_address - 1) : NULL;
    return segment && segment->base < track->tail_address && position_agrees(&track->tail, position);
}

bool wal_has_source(struct wal *wal, const char *source)
{
    MONITOR_HOLD(&wal->monitor);
    return wal_catalog_track(&wal->catalog, source);
}

void wal_settle(struct wal *wal, const char *source, uint64_t address)
{
    MONITOR_HOLD(&wal->monitor);
    wal_catalog_settle(&wal->catalog, source, address);
    bool is_crowded = wal->is_failing || wal->catalog.size > wal_size_wanted(wal);
    if (is_crowded)
        monitor_notify(&wal->monitor);
}

void wal_release(struct wal *wal, size_t reader, uint64_t address)
{
    MONITOR_HOLD(&wal->monitor);
    wal->released[reader] = address;
}

uint64_t wal_written(struct wal *wal)
{
    MONITOR_HOLD(&wal->monitor);
    return wal->catalog.end;
}

struct wal_status wal_status(struct wal *wal)
{
    MONITOR_HOLD(&wal->monitor);
    const struct wal_status status = {
        .size = wal->catalog.size,
        .unflushed_size = wal->catalog.unflushed_size,
        .segment_count = wal->catalog.segments->len,
        .written = wal->catalog.end,
        .appended = wal->appended,
        .damage_count = wal->damage_count,
        .is_full = is_full(wal),
        .is_failing = wal->is_failing,
        .failure = wal->failure,
    };
    return status;
}
