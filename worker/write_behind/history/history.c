#include "worker/write_behind/history/history.h"

void history_init(struct history *history)
{
    *history = (struct history){
        .moves = g_array_new(false, false, sizeof(struct span)),
        .asides = g_array_new(false, false, sizeof(struct span)),
        .epoch_ends = g_array_new(false, false, sizeof(struct position)),
        .lists = g_array_new(false, false, sizeof(struct message_list)),
        .new_lists = g_array_new(false, false, sizeof(struct message_list)),
    };
}

void history_clear(struct history *history)
{
    g_array_unref(history->moves);
    g_array_unref(history->asides);
    g_array_unref(history->epoch_ends);
    g_array_unref(history->lists);
    g_array_unref(history->new_lists);
}

static struct span *last_span(const GArray *spans)
{
    return spans->len > 0 ? span_at(spans, spans->len - 1) : NULL;
}

static void start_again(struct history *history)
{
    g_array_set_size(history->moves, 0);
    g_array_set_size(history->asides, 0);
    g_array_set_size(history->epoch_ends, 0);
    history->witness = (struct position){0};
}

/* A release that keeps no history may have gone on to another log, and a truncation may reach the witness. */
static struct position witness_after(struct position witness, const struct span *move)
{
    if (witness.fingerprint == 0)
        witness = move->from;
    bool is_lost = move->from.fingerprint == 0 || move->to.fingerprint == 0 ||
                   move->kind == SPAN_UNRECORDED || move->to.major < witness.major;
    return is_lost ? move->to : witness;
}

void history_restore_span(struct history *history, const struct span *span)
{
    if (span->kind != SPAN_ASIDE && !span->from.known)
        start_again(history);
    if (span->kind == SPAN_REWOUND)
        history->rewound = *span;
    if (span->kind == SPAN_REWOUND || span->kind == SPAN_NEW_EPOCH)
        g_array_append_val(history->epoch_ends, span->from);
    if (span->kind != SPAN_ASIDE)
        history->witness = witness_after(history->witness, span);
    g_array_append_vals(span->kind == SPAN_ASIDE ? history->asides : history->moves, span, 1);
    history->span_count = span->number + 1;
    history->newest_ms = MAX(history->newest_ms, span->newest_ms);
}

static void add_span(struct history *history, enum span_kind kind, const struct position *from,
                     const struct position *to)
{
    history_restore_span(history, &(struct span){kind, history->span_count, *from, *to, .has_changed = true});
}

void history_add_move(struct history *history, enum span_kind kind, const struct position *from,
                      const struct position *to)
{
    add_span(history, kind, from, to);
    /* The first message of a log keeps a span to itself, to be the witness. */
    history->may_extend = kind == SPAN_APPLIED && from->fingerprint != 0;
}

/* Going back starts an epoch: what the WALs hold may be of another numbering, so it is not applied again. A
 * first checkpoint takes over from another flusher, which had the writes before it. */
void history_add_operator_move(struct history *history, const struct position *from, struct position *to,
                               int64_t now_ms)
{
    bool goes_back = from->known && position_compare_numbers(to, from) < 0;
    to->epoch = from->epoch + goes_back;
    enum span_kind kind = !from->known ? SPAN_UNRECORDED : goes_back ? SPAN_REWOUND : SPAN_SKIPPED;
    /* The start of an epoch doesn't say when that was. */
    int64_t newest_ms = position_is_epoch_start(from) ? now_ms : CLAMP(from->timestamp_ms, 0, now_ms);
    history_restore_span(history, &(struct span){kind, history->span_count, *from, *to, .has_changed = true,
                                                 .newest_ms = newest_ms});
    history->may_extend = false;
}

void history_note_descent(struct history *history, uint64_t fingerprint)
{
    size_t first = history->moves->len;
    while (first > 0 && span_at(history->moves, first - 1)->kind == SPAN_SKIPPED)
        first--;
    if (first == history->moves->len || fingerprint == 0 ||
        span_at(history->moves, first)->from.fingerprint != fingerprint)
        return;
    history->newest_ms = 0;
    for (size_t i = 0; i < history->moves->len; i++) {
        struct span *move = span_at(history->moves, i);
        move->has_changed |= i >= first;
        move->newest_ms = i < first ? move->newest_ms : 0;
        history->newest_ms = MAX(history->newest_ms, move->newest_ms);
    }
}

bool history_is_ahead_of(const struct history *history, const struct wal_record *record)
{
    return record->received_ms < history->newest_ms;
}

/* `recorded` is the last checkpoint that was stored together with the history. */
static void reach(struct history *history, const struct position *recorded, const struct position *checkpoint)
{
    static const struct position nowhere = {0};
    /* Once the oldest spans have made way, the time before them is like a span whose lists have expired. */
    if (history->span_count > HISTORY_MOST_SPANS &&
        (history->moves->len == 0 || span_at(history->moves, 0)->from.known)) {
        const struct span forgotten = {.kind = SPAN_APPLIED,
                                       .to =
                                           history->moves->len ? span_at(history->moves, 0)->from : *recorded,
                                       .is_stored = true};
        g_array_prepend_val(history->moves, forgotten);
    }
    int lead = position_compare(checkpoint, recorded);
    if (!checkpoint->known)
        start_again(history);
    else if (lead != 0) /* below it only if the row was edited by hand */
        history_add_move(history, SPAN_UNRECORDED, lead > 0 ? recorded : &nowhere, checkpoint);
    history->checkpoint = *checkpoint;
}

static const struct span *find_same(const GArray *spans, const struct span *wanted)
{
    for (size_t i = spans->len; i-- > 0;) {
        const struct span *span = span_at(spans, i);
        if (span->number == wanted->number && span->kind == wanted->kind &&
            position_agrees(&span->from, &wanted->from))
            return span;
    }
    return NULL;
}

/* Whether MySQL has forgotten something of `earlier`, as in a failover. */
static bool was_undone(const struct history *earlier, const struct history *later)
{
    for (size_t i = 0; i < earlier->asides->len; i++) {
        const struct span *aside = span_at(earlier->asides, i);
        const struct span *same = find_same(later->asides, aside);
        /* A change that was never committed is nothing forgotten. */
        if (aside->is_stored &&
            (!same || (!aside->has_changed && position_compare(&same->to, &aside->to) < 0)))
            return true;
    }
    /* The checkpoint may have fallen and risen again unseen. The rise began with a span. */
    for (size_t i = later->moves->len; i-- > 0;) {
        const struct span *move = span_at(later->moves, i);
        if (position_compare(&move->from, &earlier->checkpoint) < 0)
            return !find_same(earlier->moves, move);
    }
    return false;
}

/* A stamp of 0 is that of a history that must be loaded, so one without a head row gets 1. */
bool history_follow(struct history *history, const struct history_head *head,
                    const struct position *checkpoint)
{
    bool has_moved = position_compare(checkpoint, &history->checkpoint) != 0;
    bool is_recorded = position_compare(checkpoint, &head->recorded) == 0 && !history_has_changed(history);
    if (history->stamp != MAX(head->stamp, 1) || (has_moved && !is_recorded))
        return false;
    history->may_extend &= !has_moved;
    history->checkpoint = *checkpoint;
    return true;
}

void history_replace(struct history *history, struct history *loaded, const struct history_head *head,
                     const struct position *checkpoint)
{
    reach(loaded, &head->recorded, checkpoint);
    loaded->stamp = MAX(head->stamp, 1);
    loaded->was_undone = history->was_undone || was_undone(history, loaded);
    history_clear(history);
    *history = *loaded;
}

static void cover_message(struct history *history, enum fate fate, const struct position *before,
                          const struct position *after)
{
    struct span *last = last_span(fate == FATE_APPLIED ? history->moves : history->asides);
    bool extends = fate == FATE_APPLIED ? history->may_extend : last && position_agrees(&last->to, before);
    if (last && extends && last->number + HISTORY_MOST_SPANS > history->span_count) {
        last->to = *after;
        last->has_changed = true;
    } else if (fate == FATE_APPLIED) {
        history_add_move(history, SPAN_APPLIED, before, after);
    } else {
        add_span(history, SPAN_ASIDE, before, after);
    }
}

void history_add_message(struct history *history, enum fate fate, const struct position *before,
                         const struct position *after)
{
    GArray *lists = history->new_lists;
    struct message_list *list = lists->len > 0 ? list_at(lists, lists->len - 1) : NULL;
    if (!list || list->fate != fate || list->count == LIST_MOST_MESSAGES ||
        position_compare(&list->to, before) != 0 || list->to.fingerprint != before->fingerprint) {
        g_array_append_vals(lists, &(struct message_list){.fate = fate, .from = *before}, 1);
        list = list_at(lists, lists->len - 1);
    }
    list->digests[list->count++] = (uint32_t)after->fingerprint;
    list->to = *after;
    cover_message(history, fate, before, after);
}

/* Whatever the epochs, since a reader that started while MySQL was away can't know them. */
static bool touches(const struct wal_record *record, const struct position *from, const struct position *to)
{
    return position_last_major(&record->before) <= to->major &&
           position_last_major(from) <= record->after.major;
}

static bool touches_aside(const struct history *history, const struct wal_record *record)
{
    for (size_t i = 0; i < history->asides->len; i++) {
        if (touches(record, &span_at(history->asides, i)->from, &span_at(history->asides, i)->to))
            return true;
    }
    return false;
}

bool history_concerns(const struct history *history, const struct wal_record *record)
{
    for (size_t i = history->moves->len; i-- > 0;) {
        const struct span *move = span_at(history->moves, i);
        if (move->to.epoch < record->before.epoch ||
            (move->to.epoch == record->before.epoch && move->to.major < position_last_major(&record->before)))
            break;
        if (touches(record, &move->from, &move->to) || position_compare(&move->from, &record->after) <= 0)
            return true;
    }
    return touches_aside(history, record);
}

bool history_must_list(const struct history *history, const struct wal_record *record)
{
    for (size_t i = 0; i < history->epoch_ends->len; i++) {
        const struct position *end = &g_array_index(history->epoch_ends, struct position, i);
        if (touches(record, end, end))
            return true;
    }
    return touches_aside(history, record);
}

bool history_may_repeat(const struct history *history, const struct wal_record *record)
{
    for (size_t i = 0; i < history->epoch_ends->len; i++) {
        if (record->before.major <= g_array_index(history->epoch_ends, struct position, i).major)
            return true;
    }
    return touches_aside(history, record);
}

bool history_has_aside_at(const struct history *history, const struct position *place)
{
    for (size_t i = 0; i < history->asides->len; i++) {
        const struct span *aside = span_at(history->asides, i);
        if (aside->number >= history->rewound.number && position_is_within(place, &aside->from, &aside->to))
            return true;
    }
    return false;
}

/* Only the newest spans are ever changed. */
bool history_has_changed(const struct history *history)
{
    return (history->moves->len > 0 && last_span(history->moves)->has_changed) ||
           (history->asides->len > 0 && last_span(history->asides)->has_changed);
}

static void mark_stored(GArray *spans)
{
    for (size_t i = spans->len; i-- > 0 && span_at(spans, i)->has_changed;) {
        span_at(spans, i)->is_stored = true;
        span_at(spans, i)->has_changed = false;
    }
}

static void release_lists(GArray **lists)
{
    if ((*lists)->len == 0)
        return;
    g_array_unref(*lists);
    *lists = g_array_new(false, false, sizeof(struct message_list));
}

void history_end_transaction(struct history *history, bool was_committed)
{
    if (was_committed) {
        mark_stored(history->moves);
        mark_stored(history->asides);
    }
    /* Loading again also keeps the spans in memory to those that MySQL has. */
    if (!was_committed || history->moves->len + history->asides->len > 2 * HISTORY_MOST_SPANS)
        history->stamp = 0;
    release_lists(&history->lists);
    release_lists(&history->new_lists);
}
