#include "worker/write_behind/flush/holds.h"

#include "common/clock.h"

/* Longer than a try of a source that waits for a lock, with the pause before the next. */
enum { LOCKS_EXPECTED_MS = 15000 };

static void park(struct flush *flush, const struct flush_plan *plan, enum hold_kind kind, const char *reason)
{
    bool has_write = !plan->undecided && plan->writes->len > 0;
    const struct plan_entry *entry = plan->undecided ? plan->undecided
                                     : has_write     ? flush_plan_entry_of_first_write(plan)
                                                     : flush_plan_entry_at(plan, 0);
    struct source *source = entry->source;
    struct position_text checkpoint = position_format(source->kind, &source->checkpoint);
    struct text place = has_write ? flush_plan_writes(plan)->position : text_from(checkpoint.text);
    if (!source->hold_reason && kind == HOLD_LOCK)
        log_warning("%s waits at %.*s for a lock in MySQL, and the other sources go on: %s", source->name,
                    TEXT_FORMAT(place), reason);
    else if (kind != HOLD_LOCK && (!source->hold_reason || source->hold_kind == HOLD_LOCK))
        log_error("%s waits at %.*s: %s", source->name, TEXT_FORMAT(place), reason);
    g_free(source->hold_reason);
    source->hold_reason = g_strdup(reason);
    source->hold_kind = kind;
    source->hold_timestamp_ms = wal_format_first_timestamp_ms(&entry->record);
    source->is_parked = flush->has_parked = true;
}

void holds_park(struct flush *flush, const struct flush_plan *plan, enum hold_kind kind, const char *reason)
{
    MONITOR_HOLD(&flush->shared->monitor);
    park(flush, plan, kind, reason);
}

void holds_note_lock_wait(struct flush *flush, const struct flush_plan *plan, const char *reason)
{
    struct write_state *shared = flush->shared;
    MONITOR_HOLD(&shared->monitor);
    shared->expects_locks_until_ms = clock_monotonic_ms() + LOCKS_EXPECTED_MS;
    for (size_t i = 0; i < plan->sources->len; i++)
        ((struct source *)plan->sources->pdata[i])->goes_alone = true;
    if (plan->sources->len == 1)
        park(flush, plan, HOLD_LOCK, reason);
    if (plan->sources->len == 1 && flush->lane != write_state_waiting_lane(shared))
        write_state_move_source(shared, plan->sources->pdata[0], write_state_waiting_lane(shared));
}

void holds_note_commit(struct flush *flush, const struct flush_plan *plan)
{
    struct write_state *shared = flush->shared;
    for (size_t i = 0; i < plan->entries->len && flush_plan_entry_at(plan, i)->first_write != SIZE_MAX; i++) {
        const struct plan_entry *entry = flush_plan_entry_at(plan, i);
        struct source *source = entry->source;
        if (source->hold_reason && (entry->verdict == FOLLOW_NEXT || entry->verdict == FOLLOW_ASIDE)) {
            log_info("%s is being written again", source->name);
            g_clear_pointer(&source->hold_reason, g_free);
        }
    }
    for (size_t i = 0; i < plan->sources->len; i++) {
        struct source *source = plan->sources->pdata[i];
        /* In a drain, its own flusher may have ended. */
        if (source->flusher != source->home_lane && !shared->is_draining)
            write_state_move_source(shared, source, source->home_lane);
        source->goes_alone = source->flusher != source->home_lane;
    }
}

void holds_retry(struct flush *flush)
{
    struct flusher_share *lane = &flush->shared->lanes[flush->lane];
    MONITOR_HOLD(&flush->shared->monitor);
    for (size_t i = 0; i < lane->sources->len; i++) {
        struct source *source = lane->sources->pdata[i];
        if (source->is_parked)
            flush->cursor.address = MIN(flush->cursor.address, source->passed_address);
        source->is_parked = false;
    }
    flush->has_parked = lane->has_arrivals = false;
}

bool holds_will_pass(const struct flush *flush)
{
    struct write_state *shared = flush->shared;
    const GPtrArray *sources = shared->lanes[flush->lane].sources;
    bool will_pass = false;
    MONITOR_HOLD(&shared->monitor);
    for (size_t i = 0; i < sources->len; i++) {
        const struct source *source = sources->pdata[i];
        will_pass |=
            source->hold_reason && (source->hold_kind == HOLD_LOCK ||
                                    (source->hold_kind == HOLD_SCHEMA && shared->mode == WRITE_MODE_REPLAY));
    }
    return will_pass;
}
