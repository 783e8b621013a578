#include "worker/write_behind/intake.h"

#include "common/clock.h"
#include "common/metrics.h"
#include "worker/write_behind/apply/applier.h"

METRIC(read_metric, METRIC_COUNTER, "writes_read_total",
       "Write messages read from Kafka and streams into the WAL.");

enum { RECORD_SIZE_WANTED = 32 << 10, CHECKPOINT_PATIENCE_MS = 2000 };
G_STATIC_ASSERT((size_t)WRITE_MESSAGE_MOST_BYTES < (size_t)WAL_MESSAGE_MAX);

static void enter(const struct intake *intake)
{
    monitor_enter(&intake->ledger->monitor);
}

static void leave(const struct intake *intake)
{
    monitor_leave(&intake->ledger->monitor);
}

void intake_open(struct intake *intake, struct ledger *ledger, const char *source_name)
{
    *intake = (struct intake){.ledger = ledger};
    metric_series(&read_metric);
    enter(intake);
    struct source *source = intake->source = ledger_source(ledger, source_name);
    source->reader = READER_STARTING;
    source->claimed_ms = clock_monotonic_ms();
    source->is_checkpoint_fresh = false;
    ledger->lanes[source->flusher].wants_checkpoints = true;
    ledger_notify(ledger);
    leave(intake);
}

void intake_close(struct intake *intake)
{
    intake_submit(intake);
    enter(intake);
    intake->source->reader = READER_ABSENT;
    intake->source->unread = 0;
    intake->source->is_unread_known = false;
    g_clear_pointer(&intake->source->read_trouble, g_free);
    source_list_again(intake->source);
    g_clear_pointer(&intake->source->stop_reason, g_free);
    leave(intake);
}

static void set_head(struct intake *intake, const struct position *position)
{
    intake->head = intake->source->head = *position;
}

bool intake_take_order(struct intake *intake, struct start_order *order)
{
    struct ledger *ledger = intake->ledger;
    struct source *source = intake->source;
    intake_submit(intake);
    enter(intake);
    bool has_order = false;
    if (source->reader != READER_STARTED) {
        bool may_guess = ledger->lanes[source->flusher].is_failing ||
                         clock_monotonic_ms() - source->claimed_ms >= CHECKPOINT_PATIENCE_MS;
        has_order = source_take_order(source, may_guess, wal_status(ledger->wal).appended, order);
    }
    if (has_order)
        set_head(intake, &order->position);
    leave(intake);
    return has_order;
}

void intake_correct_guess(struct intake *intake, const struct position *position)
{
    enter(intake);
    set_head(intake, position);
    leave(intake);
}

bool intake_is_wanted(struct intake *intake)
{
    enter(intake);
    bool is_wanted = source_is_wanted(intake->source, (uint64_t)intake->ledger->settings->wal_max_size);
    leave(intake);
    return is_wanted;
}

static void append(struct intake *intake, struct wal_record *record)
{
    struct source *source = intake->source;
    record->source = source->name;
    record->before = intake->head;
    enter(intake);
    source_note_record(source, record, wal_append(intake->ledger->wal, record),
                       (uint64_t)intake->ledger->settings->wal_max_size);
    /* The flusher, which knows better, may be stuck in a call to MySQL. */
    struct lane *lane = &intake->ledger->lanes[source->flusher];
    if (lane->oldest_pending_ms == 0 && record->message_count > 0)
        lane->oldest_pending_ms = record->received_ms;
    set_head(intake, &record->after);
    leave(intake);
}

bool intake_add(struct intake *intake, const struct source_message *message)
{
    if (!intake->body) {
        intake->body = g_byte_array_new();
        intake->received_ms = clock_wall_ms();
    }
    intake->last_message = intake->body->len;
    intake->message_count++;
    struct source_message kept = intake_clip(message);
    wal_format_add_message(intake->body, &kept);
    if (intake->body->len < RECORD_SIZE_WANTED)
        return false;
    intake_submit(intake);
    return true;
}

struct source_message intake_clip(const struct source_message *message)
{
    struct source_message clipped = *message;
    clipped.length = MIN(message->length, (size_t)WRITE_MESSAGE_MOST_BYTES + 1);
    return clipped;
}

bool intake_is_last_message(const struct intake *intake, const struct source_message *message)
{
    struct source_message kept = intake_clip(message);
    struct position after = position_after(&kept, intake->head.epoch);
    return position_shares_message(&after, &intake->head);
}

void intake_submit(struct intake *intake)
{
    if (!intake->body)
        return;
    g_autoptr(GByteArray) body = g_steal_pointer(&intake->body);
    struct wal_record record = {.received_ms = intake->received_ms,
                                .message_count = intake->message_count,
                                .body_size = body->len,
                                .body = body->data};
    struct source_message last;
    wal_format_next_message(&record, &intake->last_message, &last);
    record.after = position_after(&last, intake->head.epoch);
    append(intake, &record);
    series_add(metric_series(&read_metric), record.message_count);
    intake->message_count = 0;
}

bool intake_is_written(struct intake *intake)
{
    return wal_written(intake->ledger->wal) >= intake->source->head_address;
}

void intake_move(struct intake *intake, const struct position *position)
{
    struct wal_record record = {.after = *position, .received_ms = clock_wall_ms()};
    intake_submit(intake);
    append(intake, &record);
}

void intake_begin_epoch(struct intake *intake, uint64_t major, uint64_t minor)
{
    intake_submit(intake);
    const struct position start = position_begin_epoch(&intake->head, major, minor);
    intake_move(intake, &start);
}

void intake_suspect_other_reader(struct intake *intake)
{
    enter(intake);
    source_list_again(intake->source);
    leave(intake);
}

bool intake_checkpoint(struct intake *intake, struct position *checkpoint)
{
    enter(intake);
    *checkpoint = intake->source->checkpoint;
    bool is_fresh = intake->source->is_checkpoint_fresh;
    leave(intake);
    return is_fresh;
}

void intake_report_unread(struct intake *intake, int64_t count)
{
    enter(intake);
    source_note_unread(intake->source, count, clock_monotonic_ms());
    g_clear_pointer(&intake->source->read_trouble, g_free);
    leave(intake);
}

void intake_estimate_unread(struct intake *intake, int64_t count)
{
    enter(intake);
    if (!intake->source->is_unread_known)
        intake->source->unread = MAX(count, 0);
    intake->source->is_unread_known = true;
    leave(intake);
}

void intake_report_trouble(struct intake *intake, const char *trouble, bool is_count_known)
{
    enter(intake);
    intake->source->is_unread_known &= is_count_known;
    g_free(intake->source->read_trouble);
    intake->source->read_trouble = g_strdup(trouble);
    leave(intake);
}

void intake_report_stop(struct intake *intake, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *reason = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    enter(intake);
    if (g_strcmp0(reason, intake->source->stop_reason) != 0)
        log_error("%s has stopped: %s", intake->source->name, reason);
    g_free(intake->source->stop_reason);
    intake->source->stop_reason = reason;
    leave(intake);
}

void intake_report_reading(struct intake *intake)
{
    enter(intake);
    if (intake->source->stop_reason)
        log_info("%s is being read again", intake->source->name);
    g_clear_pointer(&intake->source->stop_reason, g_free);
    leave(intake);
}
