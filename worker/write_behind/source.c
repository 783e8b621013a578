#include "worker/write_behind/source.h"

#include "common/clock.h"

/* The last reader may go on for a moment after the next has begun. */
enum { HANDOVER_MS = 2000 };
enum { PARTS_OF_ROOM = 16 };

struct source *source_new(const char *name, size_t flusher)
{
    struct source *source = g_new(struct source, 1);
    *source = (struct source){.name = g_strdup(name),
                              .kind = source_name_kind(name),
                              .home_lane = flusher,
                              .flusher = flusher,
                              .unsettled_address = UINT64_MAX};
    history_init(&source->history);
    source_list_again(source);
    return source;
}

void source_free(struct source *source)
{
    history_clear(&source->history);
    g_free(source->name);
    g_free(source->stop_reason);
    g_free(source->hold_reason);
    g_free(source->read_trouble);
    g_free(source);
}

/* A lock is usually soon released, and the WAL is the safer place to wait. But every segment with a waiting
 * write has to stay, so reading ends while the others still have room. Any source may be the next to meet the
 * lock, and that takes a while to show, so each may run ahead of MySQL by only a part of the room. */
bool source_is_wanted_beside_lock(const struct source *source, uint64_t wal_size, uint64_t unflushed_size)
{
    if (source->hold_reason)
        return source->hold_kind == HOLD_LOCK && unflushed_size < wal_size / 4;
    uint64_t usable = wal_size / 8 * 7, room = usable - MIN(unflushed_size, usable);
    return source->head_address <= source->passed_address + room / PARTS_OF_ROOM;
}

bool source_take_seek(struct source *source, bool may_guess, uint64_t wal_end, struct seek_request *seek)
{
    bool is_first = source->reader == READER_STARTING && (source->is_checkpoint_fresh || may_guess);
    if (!is_first && source->reader != READER_RESTARTING)
        return false;
    /* Should the WAL turn out not to lead from the checkpoint to the head, source_settle sends it back. */
    if (!is_first || position_compare(&source->checkpoint, &source->head) >= 0)
        source->head = source->checkpoint;
    source->reader = READER_STARTED;
    source_list_again(source);
    source->run_address = source->head_address = wal_end;
    *seek = (struct seek_request){.position = source->head, .is_guess = !source->is_checkpoint_fresh};
    if (source->has_detached && position_compare(&source->detached_from, &source->head) > 0)
        seek->wal_resumes_at = source->detached_from;
    return true;
}

void source_list_again(struct source *source)
{
    source->listing =
        (struct listing){.since_ms = clock_monotonic_ms(), .backlog = -1, .until_address = UINT64_MAX};
}

void source_note_unread(struct source *source, int64_t count, int64_t now_ms)
{
    source->unread = MAX(count, 0);
    source->is_unread_known = true;
    if (source->listing.backlog < 0 && source->reader == READER_STARTED &&
        now_ms - source->listing.since_ms >= HANDOVER_MS)
        source->listing.backlog = source->unread;
}

void source_note_record(struct source *source, const struct wal_record *record, uint64_t address,
                        uint64_t wal_size)
{
    struct listing *listing = &source->listing;
    source->head_address = address;
    source->in_wal += record->message_count;
    source->read_count += record->message_count;
    source->unread = MAX(source->unread - record->message_count, 0);
    if (record->after.epoch != record->before.epoch)
        source_list_again(source);
    if (record->message_count == 0 || listing->until_address != UINT64_MAX)
        return;
    if (listing->backlog == 0 || listing->size > wal_size)
        listing->until_address = address;
    else if (listing->backlog > 0)
        listing->backlog = MAX(listing->backlog - record->message_count, 0);
    listing->size += record->body_size;
}

/* While records are detached, all are listed: they are judged by the lists once the checkpoint gets to them.
 */
bool source_lists(const struct source *source, uint64_t address)
{
    return address < source->listing.until_address || source->unsettled_address != UINT64_MAX;
}

static bool reaches_detached_records(const struct source *source)
{
    return source->unsettled_address != UINT64_MAX &&
           position_compare(&source->checkpoint, &source->detached_from) >= 0 &&
           position_compare(&source->checkpoint, &source->checkpoint_when_detached) != 0;
}

static void ask_for_second_look(struct source *source, uint64_t address)
{
    struct second_look *look = &source->second_look;
    if (source->covered_address > MAX(source->unproven_address, look->until))
        *look = (struct second_look){look->is_due ? look->from : source->unproven_address, address, true};
}

/* A loss has been found, which what was only taken to have landed may be part of, whatever an earlier look
 * saw. */
static void note_new_epoch(struct source *source)
{
    if (!source->second_look.is_due)
        source->second_look = (struct second_look){0};
    ask_for_second_look(source, source->covered_address);
}

bool source_set_checkpoint(struct source *source, const struct position *checkpoint)
{
    bool fell = position_compare(checkpoint, &source->checkpoint) < 0 || source->history.was_undone;
    if (source->has_checkpoint && checkpoint->epoch > source->checkpoint.epoch)
        note_new_epoch(source);
    else if (source->stop_reason) /* the source may not be the log that the checkpoint is in */
        ask_for_second_look(source, source->covered_address);
    source->checkpoint = *checkpoint;
    source->witness = source->history.witness;
    source->has_checkpoint = true;
    source->history.was_undone = false;
    if (fell) {
        source_list_again(source);
        source->second_look = (struct second_look){0};
    }
    if (!fell && source->unsettled_address == UINT64_MAX &&
        position_compare(checkpoint, &source->detached_through) >= 0)
        source->has_detached = false;
    if (!fell && !source->second_look.is_due && !reaches_detached_records(source))
        return false;
    source->has_detached = source->second_look.is_due = false;
    source->unsettled_address = UINT64_MAX;
    source->detached_address = source->covered_address = source->passed_address = source->unproven_address =
        0;
    source->branch = (struct branch){0};
    return true;
}

/* A reader that couldn't know the epoch gave too low a one. */
static struct position in_known_epoch(const struct source *source, struct position position)
{
    position.epoch = MAX(position.epoch, position.known ? source->checkpoint.epoch : 0);
    return position;
}

static void note_detached(struct source *source, const struct wal_record *record, uint64_t address)
{
    const struct position before = in_known_epoch(source, record->before);
    const struct position after = in_known_epoch(source, record->after);
    if (!source->has_detached || position_compare(&before, &source->detached_from) < 0)
        source->detached_from = before;
    if (!source->has_detached || position_compare(&after, &source->detached_through) > 0)
        source->detached_through = after;
    if (record->message_count > 0)
        source->unsettled_address = MIN(source->unsettled_address, address - wal_format_record_size(record));
    source->checkpoint_when_detached = source->checkpoint;
    source->has_detached = true;
}

void source_pass_record(struct source *source, const struct wal_record *record, enum follow_verdict verdict,
                        const struct branch *branch, uint64_t address)
{
    if (verdict == FOLLOW_NEXT && record->after.epoch > record->before.epoch)
        note_new_epoch(source);
    else if (record->message_count == 0 && record->is_contested)
        ask_for_second_look(source, source->covered_address);
    if (verdict == FOLLOW_NEXT || !position_agrees(&source->branch.tail, &record->before))
        source->unproven_address =
            verdict == FOLLOW_NEXT ? address : address - wal_format_record_size(record);
    source->branch = *branch;
    source->passed_address = address;
    if (address > source->counted_address) {
        source->counted_address = address;
        source->in_wal = MAX(source->in_wal - record->message_count, 0);
    }
    if (verdict == FOLLOW_COVERED)
        source->covered_address = address;
    if (verdict == FOLLOW_DETACHED || verdict == FOLLOW_ASIDE) {
        source->detached_address = address;
        ask_for_second_look(source, address);
    }
    if (verdict == FOLLOW_DETACHED)
        note_detached(source, record, address);
}

bool source_takes_second_look(const struct source *source, uint64_t address)
{
    return address > source->second_look.from && address <= source->second_look.until;
}

bool source_pass_if_landed(struct source *source, const struct wal_record *record, uint64_t address)
{
    struct branch branch = fate_enter(&source->branch, record);
    bool is_suspect = branch.fate == FATE_LATE || branch.fate == FATE_DOUBTED || branch.is_renewed ||
                      branch.is_apart || record->is_contested || branch.epoch != record->before.epoch;
    const struct position *after = &record->after, *checkpoint = &source->checkpoint;
    bool ends_in_other_message =
        record->message_count > 0 && after->epoch == checkpoint->epoch && checkpoint->fingerprint != 0 &&
        after->major >= position_last_major(checkpoint) && after->minor >= checkpoint->minor &&
        !position_shares_message(after, checkpoint);
    if (is_suspect || ends_in_other_message || source_takes_second_look(source, address) ||
        !follow_is_covered(record, checkpoint) || history_concerns(&source->history, record))
        return false;
    if (record->message_count == 0)
        fate_pass_move(&branch, record, &source->history, &source->checkpoint);
    else
        branch = (struct branch){.tail = record->after, .fate = FATE_APPLIED, .epoch = branch.epoch};
    source_pass_record(source, record, FOLLOW_COVERED, &branch, address);
    return true;
}

bool source_is_flushed(const struct source *source)
{
    return source->unsettled_address == UINT64_MAX && source->passed_address >= source->head_address;
}

uint64_t source_settled_address(const struct source *source)
{
    return MIN(MIN(source->passed_address, source->unsettled_address), source->head_address);
}

static bool reader_is_astray(const struct source *source, bool is_drained)
{
    const struct position *head = &source->head, *checkpoint = &source->checkpoint;
    /* An operator's checkpoint has no fingerprint, which tells the reader to stop looking for the last
     * message. */
    bool names_other_message = head->fingerprint != 0 ||
                               (position_has_anchor(head) && head->timestamp_ms != checkpoint->timestamp_ms);
    if (is_drained)
        return !position_agrees(head, checkpoint) || (checkpoint->fingerprint == 0 && names_other_message);
    return source->detached_address > source->run_address ||
           (source->covered_address > source->run_address &&
            position_compare(&source->checkpoint, &source->head) > 0);
}

bool source_settle(struct source *source, uint64_t address)
{
    if (source->is_parked)
        return false;
    source->passed_address = MAX(source->passed_address, address);
    bool is_drained = source->passed_address >= source->head_address;
    if (is_drained) {
        source->in_wal = 0;
        g_clear_pointer(&source->hold_reason, g_free);
    }
    if (source->reader != READER_STARTED || !source->is_checkpoint_fresh ||
        !reader_is_astray(source, is_drained))
        return false;
    source->reader = READER_RESTARTING;
    return true;
}
