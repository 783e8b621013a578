/* Finds for a plan what it needs from MySQL, from further on in the WAL, and from Kafka. */
#include "worker/write_behind/flush/flush.h"

#include "common/kafka/scan.h"
#include "worker/write_behind/history/rows.h"
#include "worker/write_behind/kafka/fork.h"
#include "worker/write_behind/wal/cursor.h"

struct evidence_search {
    struct flush_plan *plan;
    const struct write_state *shared;
    struct mysql_connection *connection;
    struct error *error;
};

/* A dry run keeps no history. */
static bool fetch_lists(void *context, struct source *source, uint64_t low, uint64_t high)
{
    const struct evidence_search *search = context;
    return search->shared->mode == WRITE_MODE_DRY_RUN ||
           history_rows_fetch_lists(search->connection, source->name, low, high, &source->history,
                                    search->error);
}

/* Returns the last place that it came to. */
static struct position follow_wal(struct wal *wal, const struct plan_entry *entry, const struct span *span,
                                  struct lookahead *found)
{
    struct position tail = entry->record.after;
    struct wal_cursor cursor;
    wal_cursor_init(&cursor, wal);
    cursor.address = entry->end;
    for (const struct wal_record *record; found->lead == LEAD_ENDS && (record = wal_cursor_next(&cursor));) {
        if (strcmp(record->source, entry->source->name) != 0)
            continue;
        if (!fate_carries_on(record, &tail, span)) {
            if (found->depth == LOOK_AT_SOURCE && fate_skips_to_checkpoint(record, &tail))
                found->lead = LEAD_REACHES;
            break;
        }
        if (record->before.major <= span->to.major && position_last_major(&span->to) <= record->after.major &&
            wal_cursor_load_body(&cursor))
            found->lead = fate_find_message(record, &span->to);
        found->until_address = cursor.address;
        tail = record->after;
    }
    wal_cursor_release(&cursor);
    return tail;
}

/* If the partition has both messages, whoever came to the later one has passed the earlier. False if Kafka
 * doesn't answer. */
static bool follow_partition(const struct evidence_search *search, const char *source,
                             const struct position *from, const struct position *to, enum wal_lead *lead)
{
    static const atomic_bool is_cancelled;
    const struct kafka_settings *kafka = search->shared->kafka;
    int32_t partition = 0;
    g_autofree char *topic = source_name_topic(source, &partition);
    g_autofree char *group = g_strconcat(kafka->group, WRITE_BEHIND_GROUP_SUFFIX, NULL);
    struct kafka_scan *scan =
        kafka_scan_new(kafka, group, KAFKA_SCAN_COMMITTED, &is_cancelled, search->error);
    bool has_from = false, has_to = false;
    bool is_answered =
        scan && kafka_scan_find(scan, topic, partition, log_position_of(from), &has_from, search->error) &&
        (!has_from || kafka_scan_find(scan, topic, partition, log_position_of(to), &has_to, search->error));
    kafka_scan_free(scan);
    *lead = has_from && has_to ? LEAD_REACHES : LEAD_ENDS;
    return is_answered ||
           error_prefix(search->error,
                        "only Kafka can show whether another instance applied the next writes");
}

static enum wal_lead look_ahead(void *context, const struct plan_entry *entry, const struct span *span,
                                enum look_depth depth)
{
    const struct evidence_search *search = context;
    struct lookahead *last = entry->source->lookaheads;
    if (span->to.fingerprint == 0 || search->plan->undecided) /* an operator's checkpoint names no message */
        return LEAD_ENDS;
    for (const struct lookahead *known = last; known < last + 2; known++) {
        if (known->target == span->to.fingerprint && known->depth == depth &&
            known->from_address <= entry->start && entry->end <= known->until_address)
            return known->lead;
    }
    last[1] = *last;
    *last = (struct lookahead){span->to.fingerprint, entry->start, entry->end, depth,
                               fate_find_message(&entry->record, &span->to)};
    if (depth == LOOK_IN_RECORD)
        return last->lead;
    const struct position tail = follow_wal(search->shared->wal, entry, span, last);
    if (last->lead != LEAD_ENDS || (span->kind != SPAN_UNRECORDED && depth != LOOK_AT_SOURCE) ||
        entry->source->kind != SOURCE_KAFKA || !search->shared->kafka)
        return last->lead;
    /* A replay is the last word, and has to work without Kafka. */
    if (!follow_partition(search, entry->source->name, &tail, &span->to, &last->lead) &&
        search->shared->mode != WRITE_MODE_REPLAY) {
        search->plan->undecided = entry;
        last->target = 0;
    }
    return last->lead;
}

bool evidence_make_plan(struct flush_plan *plan, size_t limit, const struct write_state *shared,
                        struct mysql_connection *connection, struct error *error)
{
    struct evidence_search search = {plan, shared, connection, error};
    return flush_plan_make(plan, limit,
                           &(struct plan_evidence){fetch_lists, look_ahead, &search,
                                                   shared->mode == WRITE_MODE_REPLAY,
                                                   shared->mode == WRITE_MODE_DRY_RUN});
}
