#include "worker/write_behind/stream/rejoin.h"

#include "worker/write_behind/stream/page.h"
#include "worker/write_behind/wal/cursor.h"

enum { PAGE_ENTRIES = 1000 };

/* What the WAL says of an entry whose id is not above the head's. Ids alone can't tell: after a failover to a
 * node with a slower clock, new entries get old ids. */
enum acquaintance { ENTRY_UNKNOWN, ENTRY_NEW, ENTRY_READ };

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
                                enum acquaintance *verdicts)
{
    size_t offset = 0;
    struct source_message kept;
    bool has_kept = wal_format_next_message(record, &offset, &kept);
    for (size_t i = page->count; i-- > 0;) {
        const struct source_message entry = wal_appender_clip(&page->entries[i]);
        const struct position id = id_of(&entry);
        if (compare_ids(&entry, &record->before) <= 0 || compare_ids(&entry, &record->after) > 0)
            continue;
        while (has_kept && compare_ids(&kept, &id) < 0)
            has_kept = wal_format_next_message(record, &offset, &kept);
        bool is_same =
            has_kept && compare_ids(&kept, &id) == 0 &&
            text_equal((struct text){kept.bytes, kept.length}, (struct text){entry.bytes, entry.length});
        verdicts[i] = MAX(verdicts[i], is_same ? ENTRY_READ : ENTRY_NEW);
    }
}

static void consult_wal(const struct wal_appender *appender, const struct stream_page *page,
                        enum acquaintance *verdicts)
{
    struct wal_cursor cursor;
    wal_cursor_init(&cursor, appender->shared->wal);
    for (const struct wal_record *record; (record = wal_cursor_next(&cursor));) {
        if (record->message_count > 0 && strcmp(record->source, appender->source->name) == 0 &&
            compare_ids(&page->entries[0], &record->before) > 0 &&
            compare_ids(&page->entries[page->count - 1], &record->after) <= 0 &&
            wal_cursor_load_body(&cursor))
            compare_with_record(record, page, verdicts);
    }
    wal_cursor_release(&cursor);
}

/* Walks back from the head over new entries. *verdict is that of the entry at *from, or ENTRY_NEW if the walk
 * reached the start of the stream. */
static bool find_last_old_entry(const struct wal_appender *appender, struct stream_access *access,
                                struct position *from, enum acquaintance *verdict)
{
    struct stream_page page = {0};
    bool read = true;
    *from = appender->head;
    *verdict = ENTRY_NEW;
    for (bool is_first = true; *verdict == ENTRY_NEW; is_first = false) {
        read = stream_read_back(access, from, is_first, PAGE_ENTRIES, &page);
        if (!read || page.count == 0) {
            *from = (struct position){.known = true};
            break;
        }
        enum acquaintance verdicts[PAGE_ENTRIES] = {0};
        page.count = MIN(page.count, PAGE_ENTRIES);
        consult_wal(appender, &page, verdicts);
        for (size_t i = 0; i < page.count && *verdict == ENTRY_NEW; i++) {
            *from = id_of(&page.entries[i]);
            *verdict = verdicts[i];
        }
    }
    stream_page_clear(&page);
    return read;
}

static bool find_if_trimmed_past(const struct position *head, struct stream_access *access,
                                 struct stream_facts *facts)
{
    struct stream_page page = {0};
    bool read = stream_read_back(access, head, true, 1, &page) && stream_examine(access, facts);
    facts->may_be_trimmed &= page.count == 0;
    stream_page_clear(&page);
    return read;
}

static enum rejoin_outcome stop(struct wal_appender *appender, struct stream_access *access,
                                const char *cause, const struct position *wal_resumes_at)
{
    struct stream_page page = {0};
    bool read = stream_read(access, &appender->head, false, 1, &page);
    struct position next = page.count > 0 ? id_of(&page.entries[0]) : (struct position){0};
    stream_page_clear(&page);
    if (!read)
        return REJOIN_FAILED;
    struct position_text head = position_format(SOURCE_STREAM, &appender->head);
    struct position_text until =
        position_format(SOURCE_STREAM, wal_resumes_at->known ? wal_resumes_at : &next);
    const char *bound = wal_resumes_at->known ? " up to " : " and before ";
    bool is_bounded = wal_resumes_at->known || next.known;
    wal_appender_report_stop(
        appender,
        "there is a gap: %s, so any entries after %s%s%s are missing from MySQL, Redis and this WAL. If "
        "another instance's WAL has them, flush that with `cachewarden wal replay`; to go on without "
        "them, run: cachewarden checkpoint set '%s' %s",
        cause, head.text, is_bounded ? bound : "", is_bounded ? until.text : "", appender->source->name,
        wal_resumes_at->known ? until.text : head.text);
    return REJOIN_STOPPED;
}

enum rejoin_outcome rejoin_find(struct wal_appender *appender, struct stream_access *access,
                                bool is_last_reader, const struct position *wal_resumes_at,
                                struct position *from)
{
    struct stream_facts facts = {0};
    if (!find_if_trimmed_past(&appender->head, access, &facts))
        return REJOIN_FAILED;
    int growth = position_compare_numbers(&facts.last_id, &appender->head);
    if (facts.may_be_trimmed && growth == 0) {
        *from = appender->head; /* emptied by hand, but only of what had been read */
        return REJOIN_FOUND;
    }
    if (facts.may_be_trimmed && growth > 0)
        return stop(appender, access, "the stream was trimmed past the last entry read", wal_resumes_at);
    if (!is_last_reader)
        return stop(appender, access, "Redis has lost the last entry read", wal_resumes_at);
    enum acquaintance verdict = ENTRY_NEW;
    uint64_t server_ms = UINT64_MAX;
    if (!find_last_old_entry(appender, access, from, &verdict) ||
        (verdict == ENTRY_UNKNOWN && !stream_server_time(access, &server_ms)))
        return REJOIN_FAILED;
    if (server_ms <= appender->head.major)
        return stop(appender, access, "Redis has lost the last entry read, and its clock is behind that id",
                    wal_resumes_at);
    return REJOIN_FOUND;
}
