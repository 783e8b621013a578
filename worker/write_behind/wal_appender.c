#include "worker/write_behind/wal_appender.h"

#include "common/clock.h"
#include "common/metrics.h"
#include "worker/write_behind/apply/applier.h"

METRIC(read_metric, METRIC_COUNTER, "writes_read_total",
       "Write messages read from Kafka and streams into the WAL.");

enum { RECORD_SIZE_WANTED = 32 << 10, CHECKPOINT_PATIENCE_MS = 2000 };
G_STATIC_ASSERT((size_t)WRITE_MESSAGE_MOST_BYTES < (size_t)WAL_MESSAGE_MAX);

void wal_appender_open(struct wal_appender *appender, struct write_state *shared, const char *source_name)
{
    *appender = (struct wal_appender){.shared = shared};
    metric_series(&read_metric);
    MONITOR_HOLD(&appender->shared->monitor);
    struct source *source = appender->source = write_state_source(shared, source_name);
    source->reader = READER_STARTING;
    source->claimed_ms = clock_monotonic_ms();
    source->is_checkpoint_fresh = false;
    shared->lanes[source->flusher].wants_checkpoints = true;
    write_state_notify(shared);
}

void wal_appender_close(struct wal_appender *appender)
{
    wal_appender_submit(appender);
    MONITOR_HOLD(&appender->shared->monitor);
    appender->source->reader = READER_ABSENT;
    appender->source->unread = 0;
    appender->source->is_unread_known = false;
    g_clear_pointer(&appender->source->read_trouble, g_free);
    source_list_again(appender->source);
    g_clear_pointer(&appender->source->stop_reason, g_free);
}

static void set_head(struct wal_appender *appender, const struct position *position)
{
    appender->head = appender->source->head = *position;
}

bool wal_appender_take_seek(struct wal_appender *appender, struct seek_request *seek)
{
    struct write_state *shared = appender->shared;
    struct source *source = appender->source;
    wal_appender_submit(appender);
    MONITOR_HOLD(&appender->shared->monitor);
    bool has_seek = false;
    if (source->reader != READER_STARTED) {
        bool may_guess = shared->lanes[source->flusher].is_failing ||
                         clock_monotonic_ms() - source->claimed_ms >= CHECKPOINT_PATIENCE_MS;
        has_seek = source_take_seek(source, may_guess, wal_status(shared->wal).appended, seek);
    }
    if (has_seek)
        set_head(appender, &seek->position);
    return has_seek;
}

void wal_appender_correct_guess(struct wal_appender *appender, const struct position *position)
{
    MONITOR_HOLD(&appender->shared->monitor);
    set_head(appender, position);
}

bool wal_appender_is_wanted(struct wal_appender *appender)
{
    struct write_state *shared = appender->shared;
    const struct source *source = appender->source;
    MONITOR_HOLD(&shared->monitor);
    if (!source->hold_reason && clock_monotonic_ms() >= shared->expects_locks_until_ms)
        return true;
    return source_is_wanted_beside_lock(source, (uint64_t)shared->settings->wal_max_size,
                                        wal_status(shared->wal).unflushed_size);
}

static void append(struct wal_appender *appender, struct wal_record *record)
{
    struct source *source = appender->source;
    record->source = source->name;
    record->before = appender->head;
    MONITOR_HOLD(&appender->shared->monitor);
    record->is_contested =
        record->message_count > 0 ? source->listing.until_address == UINT64_MAX : appender->has_lost_head;
    source_note_record(source, record, wal_append(appender->shared->wal, record),
                       (uint64_t)appender->shared->settings->wal_max_size);
    /* The flusher, which knows better, may be stuck in a call to MySQL. */
    struct flusher_share *lane = &appender->shared->lanes[source->flusher];
    if (lane->oldest_pending_ms == 0 && record->message_count > 0)
        lane->oldest_pending_ms = record->received_ms;
    set_head(appender, &record->after);
}

bool wal_appender_add(struct wal_appender *appender, const struct source_message *message)
{
    if (!appender->body) {
        appender->body = g_byte_array_new();
        appender->received_ms = clock_wall_ms();
    }
    appender->last_message = appender->body->len;
    appender->message_count++;
    /* All of it is kept, or enough for it to be refused as too long. */
    struct source_message kept = *message;
    kept.length = MIN(message->length, (size_t)WRITE_MESSAGE_MOST_BYTES + 1);
    wal_format_add_message(appender->body, &kept);
    if (appender->body->len < RECORD_SIZE_WANTED)
        return false;
    wal_appender_submit(appender);
    return true;
}

bool wal_appender_is_last_message(const struct wal_appender *appender, const struct source_message *message)
{
    struct position after = position_after(message, appender->head.epoch);
    return position_shares_message(&after, &appender->head) ||
           position_is_anchored_at(&appender->head, after.fingerprint);
}

void wal_appender_submit(struct wal_appender *appender)
{
    if (!appender->body)
        return;
    g_autoptr(GByteArray) body = g_steal_pointer(&appender->body);
    struct wal_record record = {.received_ms = appender->received_ms,
                                .message_count = appender->message_count,
                                .body_size = body->len,
                                .body = body->data};
    struct source_message last;
    wal_format_next_message(&record, &appender->last_message, &last);
    record.after = position_after(&last, appender->head.epoch);
    append(appender, &record);
    series_add(metric_series(&read_metric), record.message_count);
    appender->message_count = 0;
}

bool wal_appender_is_written(struct wal_appender *appender)
{
    return wal_written(appender->shared->wal) >= appender->source->head_address;
}

void wal_appender_move(struct wal_appender *appender, const struct position *position)
{
    struct wal_record record = {.after = *position, .received_ms = clock_wall_ms()};
    wal_appender_submit(appender);
    append(appender, &record);
}

void wal_appender_begin_epoch(struct wal_appender *appender, const struct position *from)
{
    wal_appender_submit(appender);
    struct position start = position_begin_epoch(&appender->head, from->major, from->minor);
    position_set_anchor(&start, from->fingerprint);
    wal_appender_move(appender, &start);
}

void wal_appender_suspect_other_reader(struct wal_appender *appender)
{
    MONITOR_HOLD(&appender->shared->monitor);
    source_list_again(appender->source);
}

static bool is_checkpoint_behind_head(const struct wal_appender *appender)
{
    const struct position *checkpoint = &appender->source->checkpoint;
    return appender->source->is_checkpoint_fresh && checkpoint->known &&
           checkpoint->epoch == appender->head.epoch && position_compare(checkpoint, &appender->head) <= 0;
}

bool wal_appender_checkpoint(struct wal_appender *appender, struct position *checkpoint)
{
    MONITOR_HOLD(&appender->shared->monitor);
    *checkpoint = appender->source->checkpoint;
    return is_checkpoint_behind_head(appender);
}

bool wal_appender_witness(struct wal_appender *appender, struct position *witness)
{
    MONITOR_HOLD(&appender->shared->monitor);
    *witness = appender->source->witness;
    return witness->fingerprint != 0 && is_checkpoint_behind_head(appender);
}

void wal_appender_report_unread(struct wal_appender *appender, int64_t count)
{
    MONITOR_HOLD(&appender->shared->monitor);
    source_note_unread(appender->source, count, clock_monotonic_ms());
    g_clear_pointer(&appender->source->read_trouble, g_free);
}

void wal_appender_estimate_unread(struct wal_appender *appender, int64_t count)
{
    MONITOR_HOLD(&appender->shared->monitor);
    if (!appender->source->is_unread_known)
        appender->source->unread = MAX(count, 0);
    appender->source->is_unread_known = true;
}

void wal_appender_report_trouble(struct wal_appender *appender, const char *trouble, bool is_count_known)
{
    MONITOR_HOLD(&appender->shared->monitor);
    appender->source->is_unread_known &= is_count_known;
    g_free(appender->source->read_trouble);
    appender->source->read_trouble = g_strdup(trouble);
}

void wal_appender_report_stop(struct wal_appender *appender, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *reason = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    MONITOR_HOLD(&appender->shared->monitor);
    if (g_strcmp0(reason, appender->source->stop_reason) != 0)
        log_error("%s has stopped: %s", appender->source->name, reason);
    g_free(appender->source->stop_reason);
    appender->source->stop_reason = reason;
}

void wal_appender_report_reading(struct wal_appender *appender)
{
    MONITOR_HOLD(&appender->shared->monitor);
    if (appender->source->stop_reason)
        log_info("%s is being read again", appender->source->name);
    g_clear_pointer(&appender->source->stop_reason, g_free);
}
