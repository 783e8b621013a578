#include "worker/write_behind/kafka/partition.h"

#include <inttypes.h>

#include "common/kafka/holes.h"

#define METADATA_TAG "cachewarden-1"

/* A gap may be filled by another instance at any moment. The other stops take more to look into again. */
enum { RETRY_GAP_MS = 3000, RETRY_STOPPED_MS = 15000, RETRY_QUERY_MS = 1000 };

static const struct position *head_of(const struct partition *partition)
{
    return &partition->appender.head;
}

static const char *name_of(const struct partition *partition)
{
    return partition->appender.source->name;
}

static void set_phase(struct partition *partition, enum partition_phase phase)
{
    static uint64_t last_ticket; /* of any partition, since one may be lost and gained again */
    wal_appender_submit(&partition->appender);
    partition->phase = phase;
    partition->ticket = ++last_ticket;
}

static void fetch(struct partition *partition, enum partition_phase phase, struct log_position from)
{
    set_phase(partition, phase);
    partition->next_offset = (int64_t)head_of(partition)->major;
    partition->action = (struct fetch_action){FETCH_FROM, from, partition->witness};
}

static void halt(struct partition *partition, enum partition_phase phase, int64_t wait_ms)
{
    set_phase(partition, phase);
    partition->retry_ms = partition->now.monotonic_ms + wait_ms;
    partition->action.kind = FETCH_STOP;
}

static void fetch_from_head(struct partition *partition)
{
    struct log_position from = log_position_of(head_of(partition));
    if (from.fingerprint == 0 && partition->checked.fingerprint != 0) {
        log_position_pass(&partition->checked, from.offset);
        from = partition->checked;
    }
    fetch(partition, PARTITION_READING, from);
}

static void resume(struct partition *partition)
{
    wal_appender_submit(&partition->appender);
    partition->empty_until = partition->current_until_ms = 0;
    if (head_of(partition)->known)
        fetch_from_head(partition);
    else
        halt(partition, PARTITION_NEEDS_START, 0);
}

static void forget_log(struct partition *partition, bool replaces)
{
    partition->checked = partition->witness = (struct log_position){0};
    partition->may_have_skipped = false;
    partition->first_message = (struct log_position){0};
    partition->is_first_noted = false;
    partition->replaces_first = replaces;
}

/* A checkpoint that is set to the head brings no seek request. Only an operator's has no fingerprint there.
 */
static bool is_head_accepted(struct partition *partition)
{
    struct position at;
    return wal_appender_checkpoint(&partition->appender, &at) && at.fingerprint == 0 &&
           position_compare(&at, head_of(partition)) == 0;
}

/* An earlier reader may have left anything unaudited, and the history's witness is older than all of it. */
static void inherit_witness(struct partition *partition)
{
    struct position witness;
    if (!wal_appender_witness(&partition->appender, &witness) ||
        witness.fingerprint == partition->inherited_witness)
        return;
    partition->inherited_witness = witness.fingerprint;
    partition->action.witness = log_position_of(&witness);
}

static bool may_read(struct partition *partition)
{
    return !wal_is_full(partition->appender.shared->wal) && wal_appender_is_wanted(&partition->appender);
}

static void on_tick(struct partition *partition)
{
    struct seek_request seek;
    if (wal_appender_take_seek(&partition->appender, &seek)) {
        partition->wal_resumes_at = seek.wal_resumes_at;
        /* An operator's checkpoint may be in another log, with no new epoch. */
        forget_log(partition, seek.position.fingerprint == 0);
        partition->inherited_witness = 0;
        if (seek.is_guess)
            halt(partition, PARTITION_NEEDS_COMMITTED, 0);
        else
            resume(partition);
    }
    if (partition->phase == PARTITION_SKIPPED && is_head_accepted(partition)) {
        forget_log(partition, true);
        resume(partition);
    }
    if (partition->phase == PARTITION_READING && !wal_appender_is_wanted(&partition->appender))
        halt(partition, PARTITION_PAUSED, 0);
    else if ((partition->phase == PARTITION_PAUSED && may_read(partition)) ||
             (partition->phase == PARTITION_STOPPED && partition->now.monotonic_ms >= partition->retry_ms))
        resume(partition);
    if (partition->phase == PARTITION_READING)
        inherit_witness(partition);
}

/* Returns whether the reading may go on to that offset. */
static bool reach(struct partition *partition, int64_t offset)
{
    if (offset <= partition->next_offset || offset <= partition->empty_until ||
        partition->now.monotonic_ms < partition->current_until_ms)
        return true;
    partition->hole_until = offset;
    halt(partition, PARTITION_NEEDS_HOLE, 0);
    return false;
}

static void report_reading(struct partition *partition)
{
    wal_appender_report_reading(&partition->appender);
    partition->has_warned = false;
}

static void on_records(struct partition *partition, const struct log_record *records, size_t count)
{
    if (partition->phase == PARTITION_SHORT) {
        halt(partition, PARTITION_NEEDS_FORK, 0);
        return;
    }
    if (records->offset == 0)
        partition->first_message = log_position_after(records);
    bool must_ask = true;
    for (size_t i = 0; i < count && reach(partition, records[i].offset); i++) {
        if (i == 0)
            report_reading(partition);
        if (must_ask && !may_read(partition)) {
            halt(partition, PARTITION_PAUSED, 0);
            return;
        }
        const struct source_message message = {.major = (uint64_t)records[i].offset + 1,
                                               .timestamp_ms = records[i].timestamp_ms,
                                               .bytes = records[i].value.data,
                                               .length = records[i].value.size};
        must_ask = wal_appender_add(&partition->appender, &message);
        partition->next_offset = records[i].offset + 1;
    }
}

static bool contradicts_head(const struct partition *partition, struct log_position position)
{
    const struct position *head = head_of(partition);
    return position_has_anchor(head) && position.offset == (int64_t)head->major &&
           position.fingerprint > FINGERPRINT_OF_REMOVED &&
           !position_is_anchored_at(head, position.fingerprint);
}

static void on_checked(struct partition *partition, struct log_position position)
{
    if (partition->phase == PARTITION_READING && contradicts_head(partition, position))
        halt(partition, PARTITION_NEEDS_FORK, partition->has_warned ? RETRY_QUERY_MS : 0);
    else if (partition->phase == PARTITION_READING)
        partition->checked = position;
}

/* Without the move, retention of an idle topic's last transaction marker would look like a gap. */
static void on_end(struct partition *partition, int64_t next_offset)
{
    if (partition->phase != PARTITION_READING || !reach(partition, next_offset))
        return;
    report_reading(partition);
    if (partition->current_until_ms != 0)
        partition->current_until_ms = partition->now.monotonic_ms + HOLES_RECENT_MS;
    if (next_offset <= partition->next_offset)
        return;
    wal_appender_submit(&partition->appender);
    struct position moved = *head_of(partition);
    struct log_position passed = log_position_of(&moved);
    log_position_pass(&passed, next_offset);
    moved.major = (uint64_t)passed.offset;
    moved.fingerprint = passed.fingerprint;
    moved.trailing = passed.trailing;
    wal_appender_move(&partition->appender, &moved);
    partition->next_offset = next_offset;
}

static void stop_before(struct partition *partition, int64_t next, const char *loss, const char *advice,
                        int64_t wait_ms)
{
    halt(partition, PARTITION_STOPPED, wait_ms);
    int64_t first = (int64_t)head_of(partition)->major;
    const struct position *in_wal = &partition->wal_resumes_at;
    if (in_wal->known && (int64_t)in_wal->major > first)
        next = MIN((int64_t)in_wal->major, next);
    wal_appender_report_stop(&partition->appender,
                             "there is a gap: offsets %" PRId64 " to %" PRId64
                             " %s. %s; to go on without them, run: "
                             "cachewarden checkpoint set %s %" PRId64,
                             first, next - 1, loss, advice, name_of(partition), next);
}

static void on_stop(struct partition *partition, const struct log_stop *stop)
{
    if (partition->phase == PARTITION_SHORT) {
        halt(partition, PARTITION_NEEDS_FORK, RETRY_QUERY_MS);
    } else if (stop->cause == LOG_STOP_REWRITTEN) {
        partition->may_have_skipped = stop->is_found_late;
        wal_appender_suspect_other_reader(&partition->appender); /* which would read the other log */
        halt(partition, PARTITION_NEEDS_FORK, partition->has_warned ? RETRY_QUERY_MS : 0);
    } else if (stop->cause == LOG_STOP_REMOVED) {
        stop_before(partition, stop->next_offset, "are missing from MySQL, Kafka and this WAL",
                    "If another instance's WAL has them, flush that with `cachewarden wal replay`",
                    RETRY_GAP_MS);
    } else {
        g_autofree char *loss = g_strdup_printf("are in a damaged or oversized batch (%s)", stop->reason);
        stop_before(partition, stop->next_offset, loss,
                    "If another broker has the batch intact, make it the leader", RETRY_STOPPED_MS);
    }
}

static struct partition_query query_of(const struct partition *partition, enum query_kind kind)
{
    return (struct partition_query){.kind = kind,
                                    .topic = partition->topic,
                                    .partition = partition->number,
                                    .ticket = partition->ticket,
                                    .head = *head_of(partition),
                                    .may_have_skipped = partition->may_have_skipped};
}

bool partition_ask(struct partition *partition, int64_t now_ms, struct partition_query *query)
{
    bool is_fork = partition->phase == PARTITION_NEEDS_FORK;
    if ((!is_fork && partition->phase != PARTITION_NEEDS_HOLE) || now_ms < partition->retry_ms ||
        (is_fork && !wal_appender_is_written(&partition->appender)))
        return false;
    *query = query_of(partition, is_fork ? QUERY_FORK : QUERY_HOLE);
    query->until = partition->hole_until;
    return true;
}

bool partition_note_first_message(struct partition *partition, struct partition_query *query)
{
    if (partition->is_first_noted || partition->phase != PARTITION_READING ||
        head_of(partition)->fingerprint <= FINGERPRINT_OF_REMOVED)
        return false;
    *query = query_of(partition, QUERY_FIRST_MESSAGE);
    query->position = partition->first_message;
    query->replaces = partition->replaces_first;
    return true;
}

static void begin_epoch(struct partition *partition, struct log_position shared)
{
    if (shared.offset == 0)
        log_warning("%s was re-created or emptied after offset %" PRIu64
                    ", and is read from its beginning; whatever it held beyond that offset is gone",
                    name_of(partition), head_of(partition)->major);
    else
        log_warning("%s was cut short at offset %" PRId64
                    ", as after an unclean election, and is read on from there. "
                    "The writes that were read up to offset %" PRIu64 " still land",
                    name_of(partition), shared.offset, head_of(partition)->major);
    wal_appender_begin_epoch(&partition->appender, &(struct position){.major = (uint64_t)shared.offset,
                                                                      .fingerprint = shared.fingerprint});
    const struct log_position witness = partition->witness;
    forget_log(partition, true);
    partition->witness = witness.offset < shared.offset ? witness : shared;
    partition->empty_until = 0;
    fetch(partition, PARTITION_READING, shared);
}

static void stop_after_skip(struct partition *partition, const struct partition_query *query)
{
    halt(partition, PARTITION_SKIPPED, 0);
    bool is_exact = query->answer == ANSWER_SKIPPED;
    wal_appender_report_stop(
        &partition->appender,
        "its topic was re-created between two fetches, and the new one was read on from the old offset. "
        "%s %" PRId64 " to %" PRId64 " %s, and the later ones up to %" PRIu64 " land. Send the unread "
        "writes again if you want them, and run: cachewarden checkpoint set %s %" PRIu64,
        is_exact ? "Offsets" : "This WAL can't tell how many of the offsets", query->position.offset,
        query->until - 1, is_exact ? "were never read" : "went unread", head_of(partition)->major - 1,
        name_of(partition), head_of(partition)->major);
}

static void on_answer(struct partition *partition, const struct partition_query *query)
{
    bool is_news = !partition->has_warned;
    partition->has_warned |= query->kind == QUERY_FORK || query->answer == ANSWER_NONE;
    bool is_other_log = query->answer == ANSWER_UNCHANGED && contradicts_head(partition, query->position);
    switch (is_other_log ? ANSWER_UNPROVEN : query->answer) {
    case ANSWER_NONE:
        halt(partition, partition->phase, RETRY_QUERY_MS);
        if (is_news)
            log_warning("%s waits until its offsets can be checked: %s", name_of(partition),
                        query->reason.message);
        break;
    case ANSWER_UNCHANGED:
        partition->may_have_skipped = false;
        fetch(partition, PARTITION_READING, query->position);
        break;
    case ANSWER_FORKED:
        begin_epoch(partition, query->position);
        break;
    case ANSWER_SHORT:
        if (is_news)
            log_warning("%s now ends before offset %" PRIu64 "; its next message will show where to go on",
                        name_of(partition), head_of(partition)->major);
        fetch(partition, PARTITION_SHORT, query->position);
        break;
    case ANSWER_UNPROVEN:
        halt(partition, PARTITION_STOPPED, RETRY_STOPPED_MS);
        wal_appender_report_stop(
            &partition->appender,
            "the partition no longer has the messages that were read before offset %" PRIu64
            ": it was truncated, compacted, re-created or copied with other offsets, and some of "
            "those that it has may have been applied. Find the offset of the first write that MySQL "
            "lacks, and run: cachewarden checkpoint set %s OFFSET",
            head_of(partition)->major, name_of(partition));
        break;
    case ANSWER_SKIPPED:
    case ANSWER_SKIPPED_SOME:
        stop_after_skip(partition, query);
        break;
    case ANSWER_REMOVED:
        stop_before(partition, query->until, "lost their writes to compaction",
                    "Set the topic's cleanup.policy to delete", RETRY_STOPPED_MS);
        break;
    default:
        partition->empty_until = query->until;
        partition->current_until_ms =
            query->answer == ANSWER_EMPTY_AT_END ? partition->now.monotonic_ms + HOLES_RECENT_MS : 0;
        fetch_from_head(partition);
    }
}

static bool parse_commit(const struct kafka_offsets *offsets, struct position *position)
{
    g_auto(GStrv) words = g_strsplit(offsets->metadata, " ", -1);
    if (offsets->committed == KAFKA_NO_COMMIT || g_strv_length(words) != 5 ||
        strcmp(words[0], METADATA_TAG) != 0)
        return false;
    *position = (struct position){
        .known = true,
        .major = (uint64_t)offsets->committed,
        .epoch = (uint32_t)g_ascii_strtoull(words[1], NULL, 10),
        .fingerprint = g_ascii_strtoull(words[2], NULL, 16),
        .timestamp_ms = g_ascii_strtoll(words[3], NULL, 10),
        .trailing = (uint32_t)g_ascii_strtoull(words[4], NULL, 10),
    };
    return position->fingerprint == 0 || position->trailing < position->major;
}

bool partition_commit_point(struct partition *partition, int64_t *offset,
                            char metadata[PARTITION_METADATA_SIZE])
{
    struct position at;
    if (!wal_appender_checkpoint(&partition->appender, &at) || position_agrees(&at, &partition->committed))
        return false;
    partition->committed = at;
    *offset = (int64_t)at.major;
    g_snprintf(metadata, PARTITION_METADATA_SIZE,
               METADATA_TAG " %" PRIu32 " %" PRIx64 " %" PRId64 " %" PRIu32, at.epoch, at.fingerprint,
               at.timestamp_ms, at.trailing);
    return true;
}

static void on_start(struct partition *partition, struct log_position start)
{
    const struct position *in_wal = &partition->wal_resumes_at;
    /* The WAL may have messages of the partition although neither it nor MySQL says where they began. */
    if (in_wal->known && in_wal->fingerprint == 0 && (int64_t)in_wal->major < start.offset)
        start = log_position_of(in_wal);
    if (in_wal->fingerprint != 0 && in_wal->major - in_wal->trailing <= (uint64_t)start.offset) {
        wal_appender_report_stop(
            &partition->appender,
            "there is a gap: it has no checkpoint, and the WAL has writes from offset %" PRIu64
            " but not those before. To go on from there, run: "
            "cachewarden checkpoint set %s %" PRIu64,
            in_wal->major, partition->appender.source->name, in_wal->major);
        halt(partition, PARTITION_STOPPED, RETRY_GAP_MS);
        return;
    }
    wal_appender_move(&partition->appender, &(struct position){.known = true,
                                                               .major = (uint64_t)start.offset,
                                                               .fingerprint = start.fingerprint,
                                                               .trailing = start.trailing,
                                                               .timestamp_ms = partition->now.wall_ms});
    partition->awaits_note =
        start.fingerprint > FINGERPRINT_OF_REMOVED && partition->appender.shared->mode == WRITE_MODE_LIVE;
    resume(partition);
}

static void on_commit(struct partition *partition, const struct kafka_offsets *offsets)
{
    struct position committed;
    if (parse_commit(offsets, &committed) && position_compare(&committed, head_of(partition)) > 0)
        wal_appender_correct_guess(&partition->appender, &committed);
    resume(partition);
}

struct fetch_action partition_step(struct partition *partition, const struct partition_event *event,
                                   struct clock_time now)
{
    partition->now = now;
    partition->action = (struct fetch_action){.kind = FETCH_AS_BEFORE};
    switch (event->kind) {
    case PARTITION_ON_TICK:
        on_tick(partition);
        break;
    case PARTITION_ON_RECORDS:
        on_records(partition, event->records, event->count);
        break;
    case PARTITION_ON_CHECKED:
        on_checked(partition, event->position);
        break;
    case PARTITION_ON_WITNESS:
        partition->witness = event->position;
        break;
    case PARTITION_ON_END:
        on_end(partition, event->position.offset);
        break;
    case PARTITION_ON_STOP:
        on_stop(partition, event->stop);
        break;
    case PARTITION_ON_COMMIT:
        on_commit(partition, event->offsets);
        break;
    case PARTITION_ON_START:
        on_start(partition, event->position);
        break;
    case PARTITION_ON_ANSWER:
        on_answer(partition, event->query);
        break;
    }
    return partition->action;
}
