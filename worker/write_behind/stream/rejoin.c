#include "worker/write_behind/stream/rejoin.h"

enum { SHORTEST_FAILOVER_MS = 20 };

static struct position id_of(const struct source_message *entry)
{
    return (struct position){.known = true, .major = entry->major, .minor = entry->minor};
}

static int compare_ids(const struct source_message *entry, const struct position *position)
{
    const struct position id = id_of(entry);
    return position_compare_numbers(&id, position);
}

/* The page runs backwards and the record forwards. */
static void compare_with_record(const struct wal_record *record, const struct stream_page *page,
                                enum entry_status *statuses)
{
    size_t offset = 0;
    struct source_message kept;
    bool has_kept = wal_format_next_message(record, &offset, &kept);
    /* Unless it began at an entry, the stream may have had earlier ones before they were trimmed or lost. */
    const struct position lowest = record->before.fingerprint != 0 ? record->before : id_of(&kept);
    for (size_t i = page->count; i-- > 0;) {
        const struct source_message *entry = &page->entries[i];
        const struct position id = id_of(entry);
        if (compare_ids(entry, &lowest) < (record->before.fingerprint != 0) ||
            compare_ids(entry, &record->after) > 0)
            continue;
        while (has_kept && compare_ids(&kept, &id) < 0)
            has_kept = wal_format_next_message(record, &offset, &kept);
        bool is_same =
            has_kept && compare_ids(&kept, &id) == 0 &&
            text_equal((struct text){kept.bytes, kept.length}, (struct text){entry->bytes, entry->length});
        statuses[i] = MAX(statuses[i], is_same ? ENTRY_READ : ENTRY_NEW);
    }
}

static enum rejoin_action stop(struct rejoin *rejoin, const char *cause)
{
    rejoin->cause = cause;
    return REJOIN_STOP;
}

enum rejoin_action rejoin_on_facts(struct rejoin *rejoin, const struct stream_facts *facts, bool has_older)
{
    int growth = position_compare_numbers(&facts->last_id, &rejoin->head);
    rejoin->from = (struct position){.known = true, .major = rejoin->head.major, .minor = rejoin->head.minor};
    if (facts->may_be_trimmed && !has_older &&
        growth >= 0) /* with no growth, only what had been read is gone */
        return growth == 0 ? REJOIN_GO_ON : stop(rejoin, "the stream was trimmed past the last entry read");
    return rejoin->is_last_reader ? REJOIN_READ_BACK : stop(rejoin, "Redis has lost the last entry read");
}

bool rejoin_needs_body(const struct stream_page *page, const struct wal_record *record)
{
    return page->count > 0 && record->message_count > 0 &&
           compare_ids(&page->entries[0], &record->before) > 0 &&
           compare_ids(&page->entries[page->count - 1], &record->after) <= 0;
}

static void go_on_from(struct rejoin *rejoin, const struct position *place)
{
    for (size_t i = 0; !position_agrees(&rejoin->tail, place) && i < REJOIN_PAGE_ENTRIES; i++)
        rejoin->statuses[i] = MIN(rejoin->statuses[i], ENTRY_READ_APART);
}

void rejoin_on_record(struct rejoin *rejoin, const struct stream_page *page, const struct wal_record *record,
                      bool has_body)
{
    go_on_from(rejoin, &record->before);
    /* A reader starts after an entry that another has read. */
    for (size_t i = 0; !position_agrees(&rejoin->tail, &record->before) && i < page->count; i++) {
        const struct source_message *entry = &page->entries[i];
        if (compare_ids(entry, &record->before) == 0 &&
            position_after(entry, 0).fingerprint == record->before.fingerprint)
            rejoin->statuses[i] = ENTRY_READ;
    }
    rejoin->tail = record->after;
    if (has_body)
        compare_with_record(record, page, rejoin->statuses);
}

/* Walks back over new entries. */
enum rejoin_action rejoin_on_page(struct rejoin *rejoin, const struct stream_page *page)
{
    enum entry_status status = ENTRY_NEW;
    go_on_from(rejoin, &rejoin->head);
    rejoin->from = (struct position){.known = true};
    for (size_t i = 0; i < page->count && status == ENTRY_NEW; i++) {
        rejoin->from = position_after(&page->entries[i], 0);
        status = rejoin->statuses[i];
    }
    memset(rejoin->statuses, 0, sizeof rejoin->statuses);
    if (page->count == 0 || status == ENTRY_READ)
        return REJOIN_GO_ON;
    return status == ENTRY_NEW ? REJOIN_READ_BACK : REJOIN_ASK_TIME;
}

/* The entry is new only if the server's clock was at its id after the head was written. That the clock has
 * passed the head by now proves nothing, if it is still that far behind the worker's. */
enum rejoin_action rejoin_on_time(struct rejoin *rejoin, uint64_t server_ms, int64_t wall_ms)
{
    int64_t lag_ms = wall_ms - (int64_t)server_ms;
    if (server_ms > rejoin->head.major &&
        lag_ms < (int64_t)(rejoin->head.major - rejoin->from.major) + SHORTEST_FAILOVER_MS)
        return REJOIN_GO_ON;
    return stop(rejoin, "Redis has lost the last entry read, and its clock is behind that id or this "
                        "machine's clock; newer entries may have lower ids");
}
