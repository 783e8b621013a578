#include "worker/write_behind/evidence.h"

#include "worker/write_behind/history/rows.h"
#include "worker/write_behind/wal/cursor.h"

struct search {
    const struct ledger *ledger;
    struct mysql_connection *connection;
    struct error *error;
};

/* A dry run keeps no history. */
static bool fetch_lists(void *context, struct source *source, uint64_t low, uint64_t high)
{
    const struct search *search = context;
    return search->ledger->mode == LEDGER_DRY_RUN ||
           history_rows_fetch_lists(search->connection, source->name, low, high, &source->history,
                                    search->error);
}

static void follow_wal(struct wal *wal, const struct plan_entry *entry, const struct span *span,
                       struct lookahead *found)
{
    struct position tail = entry->record.after;
    struct wal_cursor cursor;
    wal_cursor_init(&cursor, wal);
    cursor.address = entry->end;
    for (const struct wal_record *record; found->lead == LEAD_ENDS && (record = wal_cursor_next(&cursor));) {
        if (strcmp(record->source, entry->source->name) != 0)
            continue;
        if (!fate_carries_on(record, &tail, span))
            break;
        if (record->before.major <= span->to.major && position_last_major(&span->to) <= record->after.major &&
            wal_cursor_load_body(&cursor))
            found->lead = fate_find_message(record, &span->to);
        found->until_address = cursor.address;
        tail = record->after;
    }
    wal_cursor_rest(&cursor);
}

static enum wal_lead look_ahead(void *context, const struct plan_entry *entry, const struct span *span,
                                bool past_record)
{
    const struct search *search = context;
    struct lookahead *last = &entry->source->lookahead;
    if (span->to.fingerprint == 0) /* an operator's checkpoint names no message */
        return LEAD_ENDS;
    if (last->target == span->to.fingerprint && last->is_past_record == past_record &&
        last->from_address <= entry->start && entry->end <= last->until_address)
        return last->lead;
    *last = (struct lookahead){span->to.fingerprint, entry->start, entry->end, past_record,
                               fate_find_message(&entry->record, &span->to)};
    if (past_record)
        follow_wal(search->ledger->wal, entry, span, last);
    return last->lead;
}

bool evidence_make_plan(struct plan *plan, size_t limit, const struct ledger *ledger,
                        struct mysql_connection *connection, struct error *error)
{
    struct search search = {ledger, connection, error};
    return plan_make(plan, limit,
                     &(struct plan_evidence){fetch_lists, look_ahead, &search, ledger->mode == LEDGER_REPLAY,
                                             ledger->mode == LEDGER_DRY_RUN});
}
