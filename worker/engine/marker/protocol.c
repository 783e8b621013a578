#include "worker/engine/marker/protocol.h"

#include "common/hash_table.h"

enum { REFUSED_PAUSE_MS = 5000 };

/* `redo` is given with ENTRY_REDOING, and only then. */
static void set_state(struct marker_protocol *protocol, struct marker_entry *entry, enum entry_state state,
                      const struct redo_request *redo)
{
    g_assert((state == ENTRY_REDOING) == (redo != NULL));
    if (entry->state == ENTRY_REDOING || redo) {
        const struct marker_action action = {entry, redo != NULL, redo ? *redo : (struct redo_request){0}};
        g_array_append_val(protocol->actions, action);
    }
    protocol->redoing_count += (size_t)(state == ENTRY_REDOING) - (entry->state == ENTRY_REDOING);
    entry->tracker->untrusted_marks += (state != ENTRY_TRUSTED) - (entry->state != ENTRY_TRUSTED);
    entry->state = state;
    if (state != ENTRY_TRUSTED)
        return;
    entry->is_taken_over = false;
    entry->was_trusted = true;
    entry->trusted_data_set = protocol->data_set;
}

static void doubt(struct marker_protocol *protocol, struct marker_entry *entry, struct clock_time now)
{
    if (entry->state == ENTRY_TRUSTED)
        entry->doubted_at_ms = now.wall_ms;
    entry->doubted_until = entry->tracker->position;
    set_state(protocol, entry, ENTRY_DOUBTED, NULL);
}

void marker_protocol_on_doubt(struct marker_protocol *protocol, struct clock_time now)
{
    protocol->last_written = NULL;
    protocol->knows_data_set = false;
    FOR_EACH_VALUE (struct marker_entry, entry, protocol->entries)
        doubt(protocol, entry, now);
}

static void forget_stored(struct marker_protocol *protocol)
{
    FOR_EACH_VALUE (struct marker_entry, entry, protocol->entries)
        entry->is_stored_known = entry->is_offer_stored = false;
}

void marker_protocol_on_reshard(struct marker_protocol *protocol, uint64_t shard)
{
    protocol->shard = shard;
    forget_stored(protocol);
}

static struct marked_data marked_data_of(const struct marker_protocol *protocol)
{
    return (struct marked_data){(uint16_t)(protocol->shard + protocol->number), protocol->data_set};
}

/* Makes the redo start no later than the work of that time. Timestamps say little of when a message was read,
 * so they serve only beyond the tracker's own log. */
static void reach_back(struct redo_request *redo, const struct progress_log *log, int64_t wall_ms)
{
    int64_t offset;
    if (!progress_log_find(log, wall_ms, &offset))
        redo->since_ms = MIN(redo->since_ms, wall_ms);
    redo->from = MIN(redo->from, offset);
}

/* Why a node that has no mark of this shard may have stale keys from before redo_window, or NULL. */
static const char *suspect_old_keys(const struct marker_protocol *protocol, const struct marker_entry *entry,
                                    bool is_unmarked)
{
    const struct progress_log *log = &entry->tracker->log;
    const struct marked_data present = marked_data_of(protocol);
    bool is_new_shard =
        protocol->is_cluster && log->marked_count > 0 && !progress_log_has_marker(log, present.marker);
    if (is_new_shard && entry->is_taken_over)
        return "slots have moved while no worker read it, perhaps from a node that had lost recent deletes";
    bool is_other_data =
        progress_log_was_marked_elsewhere(log, present) ||
        (entry->was_trusted ? !protocol->knows_data_set || entry->trusted_data_set != present.data_set
                            : is_new_shard && protocol->was_promoted);
    return is_unmarked && is_other_data && !protocol->was_empty
               ? "Redis holds an old copy that has no marker of its own"
               : NULL;
}

/* Decides what a node whose mark reads `text` may lack. With NULL, the mark can't be read. */
static void judge(struct marker_protocol *protocol, struct marker_entry *entry, const char *text)
{
    const struct offset_tracker *tracker = entry->tracker;
    const struct progress_log *log = &tracker->log;
    entry->is_stored_known =
        g_strlcpy(entry->stored, text ? text : "", sizeof entry->stored) < sizeof entry->stored;
    entry->is_offer_stored = false;
    struct watermark mark;
    bool is_found = text && watermark_parse(text, &mark);
    /* A mark with another shard's name came with a migrated slot, or dates from before one left. It says
     * nothing of the other slots, so redo_window has to stand in for it. */
    bool is_own = is_found && mark.shard == protocol->shard;
    int64_t window_ms = MAX(entry->doubted_at_ms - protocol->redo_window_ms, 0);
    int64_t repaired_ms = MIN(is_found ? mark.repaired_ms : INT64_MAX, is_own ? INT64_MAX : window_ms);
    bool lacks_sweep = !protocol->was_empty && progress_log_has_later_sweep(log, repaired_ms);
    /* A mark that is the tracker's own token needs no look at the source. */
    bool is_other = is_found && strcmp(mark.token.proof, tracker->token.proof) != 0;
    /* Nothing has been read, and no mark shows that the commit has expired or gone with its topic. */
    if (entry->doubted_until <= tracker->origin && !lacks_sweep &&
        !(is_own && (is_other || mark.token.offset != tracker->origin))) {
        set_state(protocol, entry, ENTRY_TRUSTED, NULL);
        return;
    }
    /* Only the earlier owner knew which slots have left a node that has no mark, with their old keys. */
    bool knows_slots = is_found ? is_own : !entry->is_taken_over;
    protocol->redo_slots = protocol->owed_slots;
    slot_set_add_all(&protocol->redo_slots, protocol->migrating_slots);
    struct redo_request redo = {
        .topic = tracker->topic,
        .partition = tracker->partition,
        .from = is_found ? mark.token.offset : REDO_NO_OFFSET,
        .since_ms = is_found && mark.newest_ms > 0 ? mark.newest_ms + 1 : REDO_NO_TIME,
        .floor = is_own ? 0 : tracker->origin,
        .mark = is_other ? mark.token : (struct resume_token){0},
        .from_if_rewritten = tracker->rewound_to,
        .until = entry->doubted_until,
        .suspicion = lacks_sweep ? "Redis may have gone back to before a sweep"
                     : is_own    ? NULL
                                 : suspect_old_keys(protocol, entry, !is_found || mark.shard == 0),
        .has_known_gap = lacks_sweep,
        .slots = knows_slots ? &protocol->redo_slots : NULL,
    };
    if (!is_own)
        reach_back(&redo, log, window_ms);
    if (progress_log_find_old_rules(log, repaired_ms) != INT64_MAX)
        reach_back(&redo, log, progress_log_find_old_rules(log, repaired_ms));
    set_state(protocol, entry, ENTRY_REDOING, &redo);
}

void marker_protocol_on_drained(struct marker_protocol *protocol)
{
    FOR_EACH_VALUE (struct marker_entry, entry, protocol->entries) {
        if (entry->state == ENTRY_DOUBTED || entry->state == ENTRY_UNMARKED)
            judge(protocol, entry, NULL);
    }
}

int64_t marker_protocol_on_redone(struct marker_protocol *protocol, struct marker_entry *entry,
                                  int64_t offsets)
{
    set_state(protocol, entry, ENTRY_TRUSTED, NULL);
    protocol->redone += offsets;
    int64_t redone = protocol->redoing_count == 0 ? protocol->redone : 0;
    protocol->redone -= redone;
    return redone;
}

static void note_stored(struct marker_protocol *protocol, struct marker_entry *entry)
{
    if (!protocol->last_written || !entry->is_offer_stored)
        protocol->last_written = entry;
    g_strlcpy(entry->stored, entry->offered, sizeof entry->stored);
    entry->is_stored_known = entry->is_offer_stored = entry->tracker->has_marked = true;
    struct marked_data marked = marked_data_of(protocol);
    if (entry->is_noted && marked.marker == entry->noted.marker && marked.data_set == entry->noted.data_set)
        return;
    progress_log_note_marked(&entry->tracker->log, marked,
                             entry->is_noted ? entry->noted.marker : marked.marker);
    entry->noted = marked;
    entry->is_noted = true;
}

/* The script writes all of the offers, or none. */
void marker_protocol_on_marks(struct marker_protocol *protocol, const char *const *found,
                              struct clock_time now)
{
    bool is_any_gone = false, is_any_other = false;
    for (unsigned i = 0; i < protocol->asked->len; i++) {
        struct marker_entry *entry = protocol->asked->pdata[i];
        if (!entry)
            continue;
        if (*entry->offered) {
            bool differs = found && entry->is_stored_known && strcmp(entry->stored, found[i]) != 0;
            is_any_gone |= differs && !*found[i];
            is_any_other |= differs && *found[i];
        } else if (found && !*found[i] && protocol->is_cluster &&
                   entry->doubted_until > entry->tracker->origin) {
            set_state(protocol, entry, ENTRY_UNMARKED, NULL);
        } else {
            judge(protocol, entry, found ? found[i] : NULL);
        }
    }
    if (!found)
        return;
    protocol->pause_until_ms = 0;
    if (is_any_other)
        marker_protocol_on_doubt(protocol, now);
    else if (is_any_gone) /* on an unbroken connection, so it was evicted or flushed */
        forget_stored(protocol);
    for (unsigned i = 0; !is_any_other && !is_any_gone && i < protocol->asked->len; i++) {
        struct marker_entry *entry = protocol->asked->pdata[i];
        if (entry && *entry->offered)
            note_stored(protocol, entry);
    }
}

void marker_protocol_on_refusal(struct marker_protocol *protocol, struct clock_time now)
{
    protocol->pause_until_ms = now.monotonic_ms + REFUSED_PAUSE_MS;
}

static bool has_news(const struct marker_entry *entry)
{
    const struct offset_tracker *tracker = entry->tracker;
    const struct watermark *last = &entry->last_offer;
    return entry->state == ENTRY_TRUSTED &&
           (!entry->is_offer_stored || last->token.offset != offset_tracker_done_token(tracker)->offset ||
            last->repaired_ms != progress_log_repaired_ms(&tracker->log) ||
            last->contents != tracker->log.contents);
}

bool marker_protocol_has_news(const struct marker_protocol *protocol)
{
    FOR_EACH_VALUE (struct marker_entry, entry, protocol->entries) {
        if (protocol->pause_until_ms == 0 &&
            (has_news(entry) || (entry->state == ENTRY_TRUSTED && entry->tracker->log.has_swept)))
            return true;
    }
    return false;
}

static void ask_for(struct marker_protocol *protocol, struct marker_entry *entry)
{
    const struct offset_tracker *tracker = entry->tracker;
    g_ptr_array_add(protocol->asked, entry);
    entry->offered[0] = '\0';
    if (entry->state != ENTRY_TRUSTED)
        return;
    entry->is_offer_stored = !has_news(entry);
    entry->last_offer = (struct watermark){.token = *offset_tracker_done_token(tracker),
                                           .shard = protocol->shard,
                                           .repaired_ms = progress_log_repaired_ms(&tracker->log),
                                           .contents = tracker->log.contents};
    watermark_format(&entry->last_offer, entry->offered);
}

void marker_protocol_on_former_key(struct marker_protocol *protocol, bool is_found)
{
    g_ptr_array_set_size(protocol->asked, 0);
    FOR_EACH_VALUE (struct marker_entry, entry, protocol->entries) {
        if (entry->state == ENTRY_UNMARKED && is_found)
            ask_for(protocol, entry);
        else if (entry->state == ENTRY_UNMARKED)
            judge(protocol, entry, "");
    }
}

void marker_protocol_on_former_marks(struct marker_protocol *protocol, const char *const *found)
{
    static const char from_the_start[] = "1 0 0 0 0"; /* for a copy that is old, but won't say how old */
    for (unsigned i = 0; i < protocol->asked->len; i++) {
        struct marker_entry *entry = protocol->asked->pdata[i];
        if (!entry)
            continue;
        judge(protocol, entry, found ? found[i] : from_the_start);
        entry->stored[0] = '\0';
        entry->is_stored_known = true;
    }
}

void marker_protocol_on_data_set(struct marker_protocol *protocol, uint32_t data_set, bool is_empty)
{
    protocol->knows_data_set = true;
    protocol->data_set = data_set;
    protocol->was_empty = is_empty;
}

/* A slot may have come from a node that has gone back in time. A mark with the new shard's name would vouch
 * for its keys before that node's redo has deleted them. */
static bool awaits_other_nodes(const struct marker_protocol *protocol, const struct marker_entry *entry)
{
    return entry->state == ENTRY_TRUSTED && entry->is_noted && entry->last_offer.shard != protocol->shard &&
           entry->tracker->untrusted_marks > 0;
}

enum marker_request marker_protocol_on_tick(struct marker_protocol *protocol, struct clock_time now)
{
    bool may_write = now.monotonic_ms >= protocol->pause_until_ms, are_all_trusted = true;
    if (!protocol->knows_data_set)
        return MARKER_ASKS_DATA_SET;
    g_ptr_array_set_size(protocol->asked, 0);
    FOR_EACH_VALUE (struct marker_entry, entry, protocol->entries) {
        if (entry->state == ENTRY_UNMARKED)
            return MARKER_ASKS_FORMER_KEY;
        are_all_trusted &= entry->state == ENTRY_TRUSTED;
        if (entry->state == ENTRY_DOUBTED || (may_write && !awaits_other_nodes(protocol, entry) &&
                                              (has_news(entry) || entry == protocol->last_written)))
            ask_for(protocol, entry);
    }
    if (are_all_trusted)
        protocol->owed_slots = *protocol->slots;
    slot_set_add_all(&protocol->owed_slots, protocol->slots);
    return protocol->asked->len > 0 ? MARKER_ASKS_MARKS : MARKER_ASKS_NOTHING;
}

struct marker_entry *marker_protocol_track(struct marker_protocol *protocol, struct offset_tracker *tracker,
                                           struct clock_time now)
{
    struct marker_entry *entry = g_new(struct marker_entry, 1);
    *entry = (struct marker_entry){.tracker = tracker,
                                   .state = ENTRY_TRUSTED,
                                   .is_taken_over = !tracker->has_marked && tracker->log.marked_count > 0};
    partition_name_format(entry->field, tracker->topic, tracker->partition);
    doubt(protocol, entry, now);
    g_hash_table_insert(protocol->entries, tracker, entry);
    return entry;
}

void marker_protocol_forget(struct marker_protocol *protocol, struct marker_entry *entry)
{
    unsigned index;
    if (g_ptr_array_find(protocol->asked, entry, &index))
        protocol->asked->pdata[index] = NULL;
    if (protocol->last_written == entry)
        protocol->last_written = NULL;
    protocol->redoing_count -= entry->state == ENTRY_REDOING;
    entry->tracker->untrusted_marks -= entry->state != ENTRY_TRUSTED;
    g_hash_table_remove(protocol->entries, entry->tracker);
}

void marker_protocol_init(struct marker_protocol *protocol)
{
    protocol->actions = g_array_new(false, false, sizeof(struct marker_action));
    protocol->asked = g_ptr_array_new();
    protocol->entries = g_hash_table_new_full(offset_tracker_hash, NULL, NULL, g_free);
    protocol->owed_slots = *protocol->slots;
}

void marker_protocol_clear(struct marker_protocol *protocol)
{
    FOR_EACH_VALUE (struct marker_entry, entry, protocol->entries)
        entry->tracker->untrusted_marks -= entry->state != ENTRY_TRUSTED;
    g_array_unref(protocol->actions);
    g_ptr_array_unref(protocol->asked);
    g_hash_table_destroy(protocol->entries);
}
