#include "common/kafka/holes.h"

#include <glib.h>

/* With transactions every batch ends in a hole, and looking at each would fetch the whole topic twice. */
static bool is_recent_transaction(const struct holes *holes, int64_t offset, int64_t now_ms)
{
    for (size_t i = 0; holes->has_transactions && i < G_N_ELEMENTS(holes->ends); i++) {
        const struct known_end *end = &holes->ends[i];
        if (end->asked_ms > 0 && now_ms - end->asked_ms < HOLES_RECENT_MS && offset >= end->offset)
            return true;
    }
    return false;
}

void holes_note(struct holes *holes, int64_t from, int64_t until, int64_t now_ms)
{
    from = MAX(from, MAX(holes->until, holes->excused_until));
    if (from >= until || is_recent_transaction(holes, from, now_ms))
        return;
    if (!holes_are_in_doubt(holes)) {
        holes->from = from;
        holes->size = 0;
    }
    holes->until = until;
    holes->size += until - from;
}

void holes_note_end(struct holes *holes, int64_t end, int64_t asked_ms)
{
    holes->excused_until = MIN(holes->excused_until, end); /* it may be another log by now */
    if (holes->ends[0].asked_ms > 0 && asked_ms - holes->ends[0].asked_ms < HOLES_RECENT_MS / 3)
        return;
    holes->ends[1] = holes->ends[0];
    holes->ends[0] = (struct known_end){end, asked_ms};
}

void holes_forget_ends(struct holes *holes)
{
    holes->ends[0] = holes->ends[1] = (struct known_end){0};
}

void holes_confirm(struct holes *holes, int64_t next)
{
    holes->has_transactions = true;
    holes->from = MIN(next, holes->until);
}

void holes_excuse(struct holes *holes, int64_t end)
{
    holes->from = holes->until;
    holes->excused_until = MAX(holes->excused_until, end);
}
