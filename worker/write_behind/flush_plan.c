#include "worker/write_behind/flush_plan.h"

void flush_plan_init(struct flush_plan *plan)
{
    *plan = (struct flush_plan){
        .entries = g_array_new(false, false, sizeof(struct plan_entry)),
        .sources = g_ptr_array_new(),
        .checkpoints = g_array_sized_new(false, false, sizeof(struct checkpoint), 1),
        .writes = g_array_sized_new(false, false, sizeof(struct write_record), 1),
        .index_of_source = g_hash_table_new(NULL, NULL),
    };
}

void flush_plan_clear(struct flush_plan *plan)
{
    g_array_unref(plan->entries);
    g_ptr_array_unref(plan->sources);
    g_array_unref(plan->checkpoints);
    g_array_unref(plan->writes);
    g_hash_table_destroy(plan->index_of_source);
    arena_free(&plan->arena);
}

size_t flush_plan_add_source(struct flush_plan *plan, struct source *source)
{
    void *index = NULL;
    if (g_hash_table_lookup_extended(plan->index_of_source, source, NULL, &index))
        return GPOINTER_TO_SIZE(index);
    const struct checkpoint checkpoint = {source->name, source->checkpoint, &source->history};
    g_hash_table_insert(plan->index_of_source, source, GSIZE_TO_POINTER(plan->sources->len));
    g_ptr_array_add(plan->sources, source);
    g_array_append_val(plan->checkpoints, checkpoint);
    return plan->sources->len - 1;
}

void flush_plan_add(struct flush_plan *plan, struct source *source, const struct wal_record *record,
                    uint64_t start, uint64_t end, bool is_listed)
{
    struct plan_entry entry = {.source = source,
                               .checkpoint = flush_plan_add_source(plan, source),
                               .record = *record,
                               .start = start,
                               .end = end,
                               .is_listed = is_listed,
                               .first_write = SIZE_MAX};
    const struct text body = {(const char *)record->body, record->body_size};
    entry.record.source = source->name;
    entry.record.body = (const uint8_t *)arena_copy(&plan->arena, body).data;
    g_array_append_val(plan->entries, entry);
    plan->message_count += follow_is_covered(record, &source->checkpoint) ? 0 : record->message_count;
    plan->size += record->body_size + sizeof entry;
}

/* What flush_plan_make keeps for each source. */
struct source_work {
    struct branch branch;
    size_t lists_end; /* the lists fetched serve its entries before this one */
};

/* One entry on its way through flush_plan_make. */
struct plan_step {
    struct flush_plan *plan;
    size_t limit;
    const struct plan_evidence *evidence;
    struct plan_entry *entry;
    struct source_work *work;
    struct position *checkpoint;
    struct history *history;
    struct inquiry inquiry;
    bool has_failed;
};

static enum wal_lead look_ahead(void *context, const struct span *span, enum look_depth depth)
{
    const struct plan_step *step = context;
    return step->evidence->look_ahead(step->evidence->context, step->entry, span, depth);
}

/* One fetch serves the entries that carry on from this one in its epoch. Others may lie far away. */
static bool fetch_lists(struct plan_step *step)
{
    const struct flush_plan *plan = step->plan;
    const struct wal_record *first = &step->entry->record;
    const struct position *tail = &first->before;
    size_t end = plan->finished_count;
    for (; end < plan->entries->len; end++) {
        const struct plan_entry *entry = flush_plan_entry_at(plan, end);
        if (entry->source != step->entry->source)
            continue;
        if (!position_agrees(&entry->record.before, tail) ||
            (tail->known && entry->record.after.epoch != tail->epoch))
            break;
        tail = &entry->record.after;
    }
    step->work->lists_end = end;
    g_array_set_size(step->history->lists, 0);
    return step->evidence->fetch_lists(step->evidence->context, step->entry->source,
                                       position_last_major(&first->before), tail->major);
}

static bool consult_history(struct plan_step *step)
{
    step->has_failed = step->plan->finished_count >= step->work->lists_end && !fetch_lists(step);
    fate_choose_lists(&step->inquiry, &step->entry->record);
    return !step->has_failed;
}

static const char *refusal_for(enum fate fate)
{
    if (fate == FATE_DOUBTED)
        return "it may or may not have landed: the checkpoint passed its place without recording which "
               "write was applied there. Look at the row before you retry it";
    if (fate == FATE_SKIPPED)
        return "it never landed: `cachewarden checkpoint set` or start_from passed over it";
    return NULL;
}

static void add_write(struct flush_plan *plan, const struct source *source,
                      const struct source_message *message, enum fate fate)
{
    char place[POSITION_TEXT_SIZE];
    const struct write_record write = {
        .source = source->name,
        .position = arena_copy(&plan->arena, source_spell_message(source->kind, message, place)),
        .timestamp_ms = message->timestamp_ms,
        .message = {message->bytes, message->length},
        .refusal = refusal_for(fate),
        .is_late = fate == FATE_LATE,
    };
    g_array_append_val(plan->writes, write);
    plan->aside_count += fate != FATE_APPLIED;
}

static bool is_full(const struct plan_step *step)
{
    return step->plan->writes->len >= step->limit;
}

/* Deals with the messages before `end` in the body, which don't come next. Returns whether they all fitted.
 */
static bool judge_messages(struct plan_step *step, size_t end)
{
    struct plan_entry *entry = step->entry;
    bool is_next = entry->verdict == FOLLOW_NEXT;
    if (!consult_history(step))
        return false;
    entry->verdict = is_next ? FOLLOW_NEXT : FOLLOW_COVERED;
    struct source_message message;
    for (size_t offset = 0; offset < end && wal_format_next_message(&entry->record, &offset, &message);) {
        if (is_full(step))
            return false;
        const struct position before = entry->branch.tail;
        const struct position after = position_after(&message, entry->record.after.epoch);
        bool is_due = fate_judge(&step->inquiry, &entry->branch, &after);
        /* The checkpoint is about to pass this record, so nothing in it can wait for a later verdict. */
        if (is_next && entry->branch.fate == FATE_OPEN) {
            is_due = !position_shares_message(&after, step->checkpoint);
            entry->branch.fate = is_due ? FATE_DOUBTED : FATE_APPLIED;
        }
        enum fate fate = entry->branch.fate;
        if (is_due) {
            add_write(step->plan, entry->source, &message, fate);
            history_add_message(step->history, fate, &before, &after);
        }
        if (!is_next && fate != FATE_APPLIED)
            entry->verdict = fate == FATE_OPEN ? FOLLOW_DETACHED : FOLLOW_ASIDE;
        if (entry->verdict == FOLLOW_DETACHED)
            break;
    }
    return true;
}

static void note_start(struct plan_step *step, uint32_t epoch)
{
    const struct wal_record *record = &step->entry->record;
    struct position start = record->message_count == 0 ? record->after : record->before;
    start.known = true;
    start.epoch = epoch;
    if (step->checkpoint->known && record->message_count > 0) {
        start = *step->checkpoint;
        start.epoch = epoch;
    }
    history_add_move(step->history, step->checkpoint->known ? SPAN_NEW_EPOCH : SPAN_SKIPPED, step->checkpoint,
                     &start);
    *step->checkpoint = start;
}

/* Takes the messages from `offset` on, which come next. Returns whether they all fitted. */
static bool take_messages(struct plan_step *step, size_t offset)
{
    struct plan_entry *entry = step->entry;
    const struct wal_record *record = &entry->record;
    struct position *checkpoint = step->checkpoint;
    uint32_t epoch = MAX(checkpoint->epoch, record->after.epoch);
    if (is_full(step))
        return false;
    if (!checkpoint->known || epoch > checkpoint->epoch)
        note_start(step, epoch);
    bool is_listed =
        entry->is_listed || checkpoint->fingerprint == 0 || history_must_list(step->history, record);
    bool may_repeat = is_listed && record->message_count > 0 && history_may_repeat(step->history, record);
    if (may_repeat && !consult_history(step))
        return false;
    step->history->may_extend &= is_listed;
    if (checkpoint->fingerprint == 0)
        history_note_descent(step->history, fate_skipped_from(&entry->branch));
    enum fate fate = history_is_ahead_of(step->history, record) ? FATE_LATE : FATE_APPLIED;
    for (struct source_message message; wal_format_next_message(record, &offset, &message);) {
        if (is_listed) {
            const struct position after = position_after(&message, epoch);
            if (!may_repeat || !fate_is_repeat(&step->inquiry, &after))
                add_write(step->plan, entry->source, &message, fate);
            history_add_message(step->history, FATE_APPLIED, checkpoint, &after);
            *checkpoint = after;
        } else {
            add_write(step->plan, entry->source, &message, fate);
        }
        if (is_full(step) && offset < record->body_size) {
            *checkpoint = position_after(&message, epoch);
            return false;
        }
    }
    *checkpoint = record->after;
    checkpoint->epoch = epoch;
    entry->branch =
        (struct branch){.fate = FATE_APPLIED, .epoch = epoch, .is_renewed = checkpoint->fingerprint == 0};
    return true;
}

/* A checkpoint that an operator set names no message, so any record that passes its place seems to join it.
 * One that lacks the last message applied doesn't, nor does an epoch that began earlier and would take it
 * back. */
static bool misses_set_checkpoint(const struct wal_record *record, const struct span *move)
{
    if (record->after.epoch > move->to.epoch)
        return record->before.fingerprint != 0 || !position_agrees(&record->before, &move->to);
    return move->kind == SPAN_SKIPPED && fate_find_message(record, &move->from) == LEAD_CONTRADICTS;
}

/* The start of an epoch names no message, and this WAL may have another epoch of the same number, whose
 * messages have landed in an earlier one or are gone from the source. So such a start joins only its like. */
static bool is_of_other_epoch(const struct plan_step *step, size_t first)
{
    const struct wal_record *record = &step->entry->record;
    const struct branch *branch = &step->entry->branch;
    const GArray *moves = step->history->moves;
    if (step->checkpoint->fingerprint != 0)
        return record->message_count > 0 && first == 0 && branch->is_renewed;
    const struct span *last = moves->len > 0 ? span_at(moves, moves->len - 1) : NULL;
    if (!last || last->kind != SPAN_NEW_EPOCH)
        return last && misses_set_checkpoint(record, last);
    return first > 0 || record->before.fingerprint != 0 ||
           !position_agrees(&record->before, step->checkpoint);
}

/* What follows a write that was set aside, or applied in an earlier epoch, may be older than those applied.
 */
static bool has_left_path(const struct branch *branch, const struct position *checkpoint)
{
    return branch->is_apart || branch->fate == FATE_LATE || branch->fate == FATE_DOUBTED ||
           (branch->fate == FATE_APPLIED && branch->epoch < checkpoint->epoch);
}

/* Returns whether the entry is finished. */
static bool take_step(struct plan_step *step)
{
    struct plan_entry *entry = step->entry;
    const struct wal_record *record = &entry->record;
    size_t first = 0;
    entry->first_write = step->plan->writes->len;
    entry->branch = fate_enter(&step->work->branch, record);
    entry->verdict = follow_record(record, step->checkpoint, &first);
    if (entry->verdict == FOLLOW_NEXT && is_of_other_epoch(step, first))
        entry->verdict = FOLLOW_DETACHED;
    if (entry->verdict == FOLLOW_NEXT && first > 0 && !step->evidence->is_dry_run &&
        !judge_messages(step, first))
        return false;
    if (entry->verdict == FOLLOW_NEXT && step->checkpoint->fingerprint == 0 &&
        has_left_path(&entry->branch, step->checkpoint)) {
        entry->verdict = FOLLOW_DETACHED;
        entry->branch = fate_enter(&step->work->branch, record);
    }
    if (entry->verdict == FOLLOW_NEXT) {
        if (!take_messages(step, first))
            return false;
    } else if (record->message_count == 0) {
        if (entry->branch.fate == FATE_OPEN && record->after.epoch > record->before.epoch) {
            if (!consult_history(step))
                return false;
            fate_recall(&step->inquiry, &entry->branch);
        }
        bool is_passed = fate_pass_move(&entry->branch, record, step->history, step->checkpoint);
        entry->verdict = is_passed ? FOLLOW_COVERED : FOLLOW_DETACHED;
    } else if (!judge_messages(step, record->body_size)) {
        return false;
    }
    entry->branch.tail = record->after;
    step->work->branch = entry->branch;
    return true;
}

bool flush_plan_make(struct flush_plan *plan, size_t limit, const struct plan_evidence *evidence)
{
    struct source_work *works = ARENA_NEW(&plan->arena, struct source_work, plan->sources->len);
    for (size_t i = 0; i < plan->sources->len; i++)
        works[i].branch = ((const struct source *)plan->sources->pdata[i])->branch;
    while (plan->finished_count < plan->entries->len && plan->writes->len < limit) {
        struct plan_entry *entry = flush_plan_entry_at(plan, plan->finished_count);
        struct plan_step step = {.plan = plan,
                                 .limit = limit,
                                 .evidence = evidence,
                                 .entry = entry,
                                 .work = &works[entry->checkpoint],
                                 .checkpoint = &flush_plan_checkpoints(plan)[entry->checkpoint].position,
                                 .history = &entry->source->history};
        step.inquiry = (struct inquiry){.kind = entry->source->kind,
                                        .history = step.history,
                                        .checkpoint = step.checkpoint,
                                        .predates_history = entry->record.predates_history,
                                        .is_contested = entry->record.is_contested,
                                        .is_final = evidence->is_final,
                                        .is_second_look = source_takes_second_look(entry->source, entry->end),
                                        .look_ahead = look_ahead,
                                        .context = &step};
        const struct position before = *step.checkpoint;
        bool is_finished = take_step(&step);
        g_assert(position_compare(step.checkpoint, &before) >= 0);
        fate_clear(&step.inquiry);
        if (!is_finished)
            return !step.has_failed;
        plan->finished_count++;
    }
    return true;
}

void flush_plan_end(struct flush_plan *plan, bool was_committed)
{
    for (size_t i = 0; i < plan->sources->len; i++) {
        const struct checkpoint *checkpoint = &flush_plan_checkpoints(plan)[i];
        history_end_transaction(checkpoint->history, was_committed);
        if (was_committed)
            checkpoint->history->checkpoint = checkpoint->position;
    }
}

const struct plan_entry *flush_plan_entry_of_first_write(const struct flush_plan *plan)
{
    size_t index = 0;
    while (index + 1 < plan->entries->len && flush_plan_entry_at(plan, index + 1)->first_write == 0)
        index++;
    return flush_plan_entry_at(plan, index);
}
