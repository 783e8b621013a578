#include "worker/write_behind/history/fate.h"

static void choose_from(GPtrArray *chosen, const GArray *lists, const struct wal_record *record)
{
    for (size_t i = 0; i < lists->len; i++) {
        const struct message_list *list = list_at(lists, i);
        if (position_last_major(&list->from) <= MAX(record->before.major, record->after.major) &&
            position_last_major(&record->before) <= list->to.major)
            g_ptr_array_add(chosen, g_memdup2(list, sizeof *list));
    }
}

void fate_choose_lists(struct inquiry *inquiry, const struct wal_record *record)
{
    fate_clear(inquiry);
    inquiry->lists = g_ptr_array_new_with_free_func(g_free);
    choose_from(inquiry->lists, inquiry->history->lists, record);
    choose_from(inquiry->lists, inquiry->history->new_lists, record);
}

void fate_clear(struct inquiry *inquiry)
{
    g_clear_pointer(&inquiry->lists, g_ptr_array_unref);
}

struct branch fate_enter(const struct branch *branch, const struct wal_record *record)
{
    if (position_agrees(&branch->tail, &record->before))
        return *branch;
    return (struct branch){.tail = record->before,
                           .epoch = record->before.epoch,
                           .is_renewed = record->before.known && record->before.fingerprint == 0};
}

/* Whether the checkpoint made this very move to a new epoch, or one that the history doesn't describe. */
static bool may_have_made_move(const struct history *history, const struct wal_record *record)
{
    for (size_t i = 0; i < history->moves->len; i++) {
        const struct span *move = span_at(history->moves, i);
        bool is_described = move->kind != SPAN_UNRECORDED && (move->from.known || move->kind != SPAN_APPLIED);
        if (is_described ? move->kind == SPAN_NEW_EPOCH && position_agrees(&move->from, &record->before) &&
                               position_agrees(&move->to, &record->after)
                         : move->from.epoch < record->after.epoch && record->after.epoch <= move->to.epoch)
            return true;
    }
    return false;
}

bool fate_pass_move(struct branch *branch, const struct wal_record *record, const struct history *history,
                    const struct position *checkpoint)
{
    bool begins_epoch = record->after.epoch > record->before.epoch;
    if (begins_epoch && record->before.known)
        branch->is_apart = !may_have_made_move(history, record);
    bool is_behind = checkpoint->known && position_compare(&record->before, checkpoint) <= 0;
    if (branch->fate == FATE_OPEN && begins_epoch && is_behind)
        branch->fate = FATE_APPLIED;
    branch->is_past_gap |= begins_epoch && branch->fate == FATE_OPEN;
    branch->is_renewed |= begins_epoch;
    branch->epoch = begins_epoch || !record->before.known ? record->after.epoch : branch->epoch;
    branch->tail = record->after;
    if (branch->fate == FATE_OPEN || branch->fate == FATE_APPLIED)
        return checkpoint->known && position_compare(&record->after, checkpoint) <= 0;
    return true;
}

/* The index of the last message before a place, or -1. */
static int find_in_list(const struct message_list *list, const struct position *place)
{
    const struct position message = {.major = position_last_major(place), .minor = place->minor};
    if (place->fingerprint == 0 || !position_is_within(&message, &list->from, &list->to))
        return -1;
    for (uint32_t i = 0; i < list->count; i++) {
        if (list->digests[i] == (uint32_t)place->fingerprint)
            return (int)i;
    }
    return -1;
}

/* A message is listed again whenever the checkpoint comes its way. The first time counts. */
static const struct message_list *find_list(const struct inquiry *inquiry, const struct position *place)
{
    const struct message_list *found = NULL;
    for (size_t i = 0; i < inquiry->lists->len; i++) {
        const struct message_list *list = inquiry->lists->pdata[i];
        bool is_better = !found || (list->fate == FATE_APPLIED &&
                                    (found->fate != FATE_APPLIED || list->to.epoch < found->to.epoch));
        if (is_better && find_in_list(list, place) >= 0)
            found = list;
    }
    return found;
}

static enum fate listed_fate(const struct inquiry *inquiry, const struct position *place)
{
    const struct message_list *list = find_list(inquiry, place);
    return list ? list->fate : FATE_OPEN;
}

void fate_recall(const struct inquiry *inquiry, struct branch *branch)
{
    branch->fate = listed_fate(inquiry, &branch->tail);
}

bool fate_is_repeat(const struct inquiry *inquiry, const struct position *after)
{
    const struct history *history = inquiry->history;
    for (size_t i = 0; i < inquiry->lists->len; i++) {
        const struct message_list *list = inquiry->lists->pdata[i];
        if (find_in_list(list, after) >= 0 &&
            (list->fate == FATE_APPLIED ? list->to.epoch >= history->rewound.to.epoch
                                        : history_has_aside_at(history, after)))
            return true;
    }
    return false;
}

/* An operator's checkpoint has no fingerprint, so there the place must do. */
static bool is_same_place(const struct position *recorded, const struct position *place)
{
    return position_shares_message(recorded, place) ||
           (place->fingerprint != 0 && position_agrees(recorded, place));
}

/* Whether the history shows what the checkpoint did right after the branch's last message. */
static bool has_known_sequel(const struct inquiry *inquiry, const struct branch *branch)
{
    const struct position *place = &branch->tail;
    for (size_t i = 0; i < inquiry->lists->len; i++) {
        const struct message_list *list = inquiry->lists->pdata[i];
        int index = find_in_list(list, place);
        if (list->fate == FATE_APPLIED && list->to.epoch == branch->epoch &&
            (is_same_place(&list->from, place) || (index >= 0 && (uint32_t)index + 1 < list->count)))
            return true;
    }
    const GArray *ends = inquiry->history->epoch_ends;
    for (size_t i = 0; i < ends->len; i++) {
        const struct position *end = &g_array_index(ends, struct position, i);
        if (end->epoch == branch->epoch && position_shares_message(end, place))
            return true;
    }
    return false;
}

/* Stream ids are times, so they place a message whose epoch is too low. Offsets don't. */
static bool lies_in(const struct position *place, const struct position *from, const struct position *to,
                    bool in_any_later_epoch)
{
    return (position_compare(from, place) < 0 && position_compare(place, to) <= 0) ||
           (in_any_later_epoch && place->epoch < to->epoch && position_is_within(place, from, to));
}

static bool is_listed_place(const struct inquiry *inquiry, const struct position *place,
                            bool in_any_later_epoch)
{
    for (size_t i = 0; i < inquiry->lists->len; i++) {
        const struct message_list *list = inquiry->lists->pdata[i];
        if (list->fate == FATE_APPLIED && lies_in(place, &list->from, &list->to, in_any_later_epoch))
            return true;
    }
    return false;
}

/* Whether the checkpoint went on from the very place where the branch starts, in the epoch that it is still
 * in. */
static bool starts_with_list(const struct inquiry *inquiry, const struct position *start)
{
    for (size_t i = 0; i < inquiry->lists->len; i++) {
        const struct message_list *list = inquiry->lists->pdata[i];
        if (list->fate == FATE_APPLIED && position_agrees(&list->from, start))
            return start->epoch == inquiry->checkpoint->epoch;
    }
    return false;
}

static const struct span *find_move(const struct inquiry *inquiry, const struct position *place,
                                    bool in_any_later_epoch)
{
    const GArray *moves = inquiry->history->moves;
    for (size_t i = moves->len; i-- > 0 && span_at(moves, i)->to.epoch >= place->epoch;) {
        const struct span *move = span_at(moves, i);
        if (!in_any_later_epoch && position_compare(&move->to, place) < 0)
            break;
        bool has_messages = move->kind != SPAN_NEW_EPOCH && move->kind != SPAN_REWOUND;
        if (lies_in(place, &move->from, &move->to, in_any_later_epoch && has_messages))
            return move;
    }
    return NULL;
}

/* Whether the branch has come through a skip, after which the checkpoint went on with a list, if at all. */
static bool leaves_skip(const struct inquiry *inquiry, const struct branch *branch,
                        const struct position *place)
{
    const struct span *around = find_move(inquiry, place, false);
    if (around ? around->kind == SPAN_SKIPPED : inquiry->checkpoint->fingerprint == 0 && !inquiry->is_final)
        return false;
    const GArray *moves = inquiry->history->moves;
    for (size_t i = 0; i < moves->len; i++) {
        const struct span *move = span_at(moves, i);
        if (move->kind == SPAN_SKIPPED && move->from.epoch == branch->epoch &&
            position_shares_message(&move->from, &branch->tail))
            return true;
    }
    return branch->fate == FATE_SKIPPED && !branch->is_renewed;
}

/* Whether the branch lacks a message that the checkpoint stopped at, as one with other stream ids can. */
static bool steps_over_message(const struct inquiry *inquiry, const struct branch *branch,
                               const struct position *place)
{
    struct position tail = branch->tail;
    tail.epoch = place->epoch;
    const GArray *moves = inquiry->history->moves;
    for (size_t i = 0; tail.fingerprint != 0 && i < moves->len; i++) {
        struct position message = span_at(moves, i)->to;
        message.major = position_last_major(&message);
        if (message.fingerprint != 0 && position_compare(&tail, &message) < 0 &&
            position_compare(&message, place) < 0)
            return true;
    }
    return false;
}

/* Whether some message was applied at this place, in whatever epoch, with no record of which. */
static bool may_be_unlisted(const struct inquiry *inquiry, const struct position *place)
{
    const GArray *moves = inquiry->history->moves;
    for (size_t i = 0; i < moves->len; i++) {
        const struct span *move = span_at(moves, i);
        struct position within = *place;
        within.epoch = move->to.epoch;
        if (lies_in(place, &move->from, &move->to, true) &&
            (move->kind == SPAN_UNRECORDED ||
             (move->kind == SPAN_APPLIED && !is_listed_place(inquiry, &within, false))))
            return true;
    }
    return false;
}

/* Whether a reader that had caught up passed this place, in whatever epoch. */
static bool lies_between_moves(const struct inquiry *inquiry, const struct position *place)
{
    const GArray *moves = inquiry->history->moves;
    for (size_t i = 0; i < moves->len; i++) {
        const struct position *end = i + 1 < moves->len ? &span_at(moves, i + 1)->from : inquiry->checkpoint;
        if (position_is_within(place, &span_at(moves, i)->to, end))
            return true;
    }
    return false;
}

/* Within an epoch, a release without history is trusted where nothing can ever show more: for the records
 * that it wrote itself, and for the time before the history began. */
static enum fate judge_unlisted(const struct inquiry *inquiry, const struct span *move,
                                const struct position *place)
{
    bool is_trusted = move->kind == SPAN_UNRECORDED && place->epoch == move->to.epoch &&
                      (inquiry->predates_history || !move->from.known);
    enum wal_lead lead =
        inquiry->look_ahead(inquiry->context, move, is_trusted ? LOOK_IN_RECORD : LOOK_IN_WAL);
    return lead == LEAD_REACHES || (lead == LEAD_ENDS && is_trusted) ? FATE_APPLIED : FATE_DOUBTED;
}

/* What leads to the checkpoint's own message has landed. An operator can move the checkpoint from one log to
 * another, so what lies before such a move must lead to the message that it left. */
static enum fate judge_by_descent(const struct inquiry *inquiry, const struct position *place)
{
    const struct position *target = inquiry->checkpoint;
    const GArray *moves = inquiry->history->moves;
    for (size_t i = moves->len; i-- > 0;) {
        const struct span *move = span_at(moves, i);
        if (move->kind == SPAN_SKIPPED && position_compare(place, &move->from) <= 0)
            target = &move->from;
    }
    const struct span here = {.from = *target, .to = *target};
    return inquiry->look_ahead(inquiry->context, &here, LOOK_IN_WAL) == LEAD_REACHES ? FATE_APPLIED
                                                                                     : FATE_DOUBTED;
}

/* Only the next reader lists the place where two logs part, and the last one may have flushed past it first.
 * So a message between two moves has landed only if its WAL doesn't part from the checkpoint before the
 * second. Had the checkpoint gone on from a place that names no message, it would have listed the next, so
 * there the WAL must reach the second move. So it must where that move is a new epoch that takes this place
 * again.
 *
 * A contested message would be listed if its own instance had applied it. It may be of a new log, at a place
 * that another instance passed in the old one. A running worker learns that from the source. */
static enum fate judge_between_moves(const struct inquiry *inquiry, const struct position *place,
                                     bool needs_proof)
{
    const struct position *end = inquiry->checkpoint;
    const GArray *moves = inquiry->history->moves;
    for (size_t i = moves->len; i-- > 0 && position_compare(place, &span_at(moves, i)->from) <= 0;) {
        const struct span *move = span_at(moves, i);
        end = &move->from;
        needs_proof |=
            inquiry->kind == SOURCE_KAFKA && move->kind == SPAN_NEW_EPOCH && place->major > move->to.major;
    }
    const struct span here = {.from = *end, .to = *end};
    if (place->epoch == end->epoch && place->major > position_last_major(end)) /* those offsets held none */
        return FATE_DOUBTED;
    bool needs_source = inquiry->is_contested && (inquiry->is_final || inquiry->is_second_look);
    enum look_depth depth = needs_source && !needs_proof             ? LOOK_AT_SOURCE
                            : needs_proof || inquiry->is_second_look ? LOOK_IN_WAL
                                                                     : LOOK_IN_RECORD;
    enum wal_lead lead = inquiry->look_ahead(inquiry->context, &here, depth);
    bool is_trusted = lead == LEAD_ENDS && !needs_proof && !needs_source;
    return lead == LEAD_REACHES || is_trusted ? FATE_APPLIED : FATE_DOUBTED;
}

/* For a message that is in no list, and that nothing ties to the checkpoint's path. */
static enum fate judge_by_place(const struct inquiry *inquiry, const struct branch *branch,
                                const struct position *place)
{
    const struct position *checkpoint = inquiry->checkpoint;
    bool is_stream = inquiry->kind == SOURCE_STREAM;
    const struct span *move = find_move(inquiry, place, false);
    bool is_between_epochs = move && (move->kind == SPAN_NEW_EPOCH || move->kind == SPAN_REWOUND);
    if (is_listed_place(inquiry, place, is_stream && is_between_epochs))
        return starts_with_list(inquiry, &branch->tail) ? FATE_LATE : FATE_DOUBTED;
    /* The checkpoint never was there, so it is in an epoch that MySQL has forgotten. */
    bool is_forgotten = is_between_epochs && move->from.epoch < place->epoch;
    if (is_forgotten && place->epoch < move->to.epoch)
        return judge_by_descent(inquiry, place);
    if (is_between_epochs && is_stream) {
        if (position_compare_numbers(place, checkpoint) > 0)
            return inquiry->is_final ? FATE_DOUBTED : FATE_OPEN;
        move = find_move(inquiry, place, true);
    }
    /* A branch that steps over the checkpoint's message is of another log, and has no gap to wait for. */
    if (!move && position_compare(place, checkpoint) > 0)
        return inquiry->is_final && position_compare(&branch->tail, checkpoint) < 0 ? FATE_DOUBTED
                                                                                    : FATE_OPEN;
    if (!move)
        return is_forgotten ? judge_by_descent(inquiry, place)
                            : judge_between_moves(inquiry, place, branch->is_renewed);
    if (move->kind == SPAN_SKIPPED)
        return FATE_SKIPPED;
    if (move->kind == SPAN_APPLIED || move->kind == SPAN_UNRECORDED)
        return judge_unlisted(inquiry, move, place);
    if (branch->is_renewed)
        return FATE_DOUBTED;
    return !is_forgotten && (is_stream || branch->fate == FATE_APPLIED) ? FATE_APPLIED
                                                                        : judge_by_descent(inquiry, place);
}

/* For the first message of an epoch that this WAL began and the checkpoint didn't. If the checkpoint is still
 * in the messages that the source lost, a reader will begin the epoch there and read this one in order. */
static enum fate judge_in_own_epoch(const struct inquiry *inquiry, const struct branch *branch,
                                    const struct position *place)
{
    if (branch->fate == FATE_APPLIED && !inquiry->is_final)
        return FATE_OPEN;
    bool is_absent =
        is_listed_place(inquiry, place, false) || position_compare(place, inquiry->checkpoint) > 0;
    return is_absent && branch->fate != FATE_OPEN ? FATE_LATE : FATE_DOUBTED;
}

/* The first message of an epoch may have landed in any. So may the later ones, if the checkpoint's reader
 * missed that epoch: it may have passed into the new log unaware. */
static enum fate confirm_late(const struct inquiry *inquiry, const struct branch *branch,
                              struct position place)
{
    place.epoch = branch->is_renewed ? 0 : place.epoch;
    bool may_have_landed = may_be_unlisted(inquiry, &place) ||
                           ((branch->is_renewed || branch->is_apart) && lies_between_moves(inquiry, &place));
    return may_have_landed ? FATE_DOUBTED : FATE_LATE;
}

/* The doubt may be another WAL's, which had less to show than this one. */
static enum fate judge_after_doubt(const struct inquiry *inquiry, const struct branch *branch,
                                   const struct position *place)
{
    bool is_plain = !branch->is_apart && branch->epoch == inquiry->checkpoint->epoch &&
                    position_compare(place, inquiry->checkpoint) <= 0 && !find_move(inquiry, place, false);
    return is_plain ? judge_between_moves(inquiry, place, true) : FATE_DOUBTED;
}

static enum fate judge_unlisted_message(const struct inquiry *inquiry, const struct branch *branch,
                                        const struct position *after)
{
    struct position place = *after;
    place.epoch = MIN(branch->epoch, inquiry->checkpoint->epoch);
    enum fate previous = listed_fate(inquiry, &branch->tail);
    if (previous == FATE_OPEN && !branch->is_renewed)
        previous = branch->fate;
    if (previous == FATE_DOUBTED)
        return judge_after_doubt(inquiry, branch, &place);
    if (previous == FATE_LATE || has_known_sequel(inquiry, branch) || leaves_skip(inquiry, branch, &place))
        return confirm_late(inquiry, branch, place);
    bool is_in_later_epoch = place.epoch < branch->epoch;
    if (is_in_later_epoch && branch->fate == FATE_OPEN &&
        !(inquiry->is_final && branch->is_renewed && !branch->is_past_gap))
        return FATE_OPEN;
    bool is_beyond = is_in_later_epoch || (inquiry->is_final && branch->fate != FATE_OPEN &&
                                           position_compare(&place, inquiry->checkpoint) > 0);
    enum fate fate = branch->is_renewed && is_beyond ? judge_in_own_epoch(inquiry, branch, &place)
                                                     : judge_by_place(inquiry, branch, &place);
    if (branch->is_apart && (fate == FATE_APPLIED || fate == FATE_SKIPPED))
        return FATE_DOUBTED;
    if (fate == FATE_APPLIED && steps_over_message(inquiry, branch, &place))
        return FATE_DOUBTED;
    /* A reader that is in an epoch of its own has seen a loss that the checkpoint's reader may not have. */
    if (fate == FATE_APPLIED && branch->epoch < after->epoch)
        return judge_by_descent(inquiry, &place);
    return fate == FATE_LATE ? confirm_late(inquiry, branch, place) : fate;
}

bool fate_judge(const struct inquiry *inquiry, struct branch *branch, const struct position *after)
{
    const struct message_list *list = find_list(inquiry, after);
    enum fate listed = list ? list->fate : FATE_OPEN;
    enum fate fate = listed;
    /* The WAL may not have followed the branch up to here, and may number the epochs otherwise. */
    const struct message_list *previous =
        branch->fate == FATE_OPEN ? find_list(inquiry, &branch->tail) : NULL;
    if (previous && previous->fate == FATE_APPLIED)
        branch->epoch = previous->to.epoch;
    if (!inquiry->checkpoint->known)
        fate = FATE_OPEN;
    else if (listed == FATE_OPEN)
        fate = judge_unlisted_message(inquiry, branch, after);
    bool parts_at_start = inquiry->kind == SOURCE_KAFKA && branch->is_renewed && fate == FATE_LATE;
    *branch = (struct branch){.tail = *after,
                              .fate = fate,
                              .epoch = listed == FATE_APPLIED ? list->to.epoch : branch->epoch,
                              .is_apart = (branch->is_apart || parts_at_start) && listed != FATE_APPLIED,
                              .skipped_from = fate_skipped_from(branch)};
    return listed == FATE_OPEN && fate != FATE_OPEN && fate != FATE_APPLIED;
}

/* An epoch that begins here may have begun elsewhere for the flusher that reached the target, which then left
 * out what this WAL has before it. Only for the time before any history is that flusher taken to be this one.
 */
bool fate_carries_on(const struct wal_record *record, const struct position *tail, const struct span *span)
{
    return position_agrees(&record->before, tail) &&
           (record->after.epoch == tail->epoch || !span->from.known);
}

bool fate_skips_to_checkpoint(const struct wal_record *record, const struct position *tail)
{
    bool has_found_it = record->message_count > 0 || !record->is_contested;
    return has_found_it && record->before.fingerprint != 0 && record->after.epoch == record->before.epoch &&
           position_compare_numbers(&record->before, tail) > 0;
}

enum wal_lead fate_find_message(const struct wal_record *record, const struct position *place)
{
    const struct position wanted = {.major = position_last_major(place), .minor = place->minor};
    if (place->fingerprint == 0 || !position_is_within(&wanted, &record->before, &record->after))
        return LEAD_ENDS;
    struct source_message message;
    for (size_t offset = 0; wal_format_next_message(record, &offset, &message);) {
        if (message.major == wanted.major && message.minor == wanted.minor &&
            position_after(&message, 0).fingerprint == place->fingerprint)
            return LEAD_REACHES;
    }
    return record->after.epoch == place->epoch ? LEAD_CONTRADICTS : LEAD_ENDS;
}
