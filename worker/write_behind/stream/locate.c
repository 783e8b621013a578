#include "worker/write_behind/stream/locate.h"

#include "common/clock.h"
#include "worker/write_behind/wal/cursor.h"

enum { CLOCK_SLACK_MS = 60000 };

/* Just after the last entry that is not above the limit, or the stream's beginning. */
static bool find_place(struct stream_access *access, const struct position *limit, struct position *place)
{
    AUTO_STREAM_PAGE(page);
    bool read = stream_read_back(access, limit, true, 1, &page);
    *place = page.count > 0 ? position_after(&page.entries[0], 0) : (struct position){.known = true};
    return read;
}

/* `latest` is for the streams that existed when it was first used. */
static bool find_if_newer_than_latest(struct write_state *shared, struct stream_access *access,
                                      bool *is_newer)
{
    monitor_enter(&shared->monitor);
    int64_t age_ms = shared->knows_first_start ? clock_monotonic_ms() - shared->first_start_ms : 0;
    monitor_leave(&shared->monitor);
    uint64_t now_ms = 0;
    struct stream_facts facts;
    struct position older;
    if (!stream_server_time(access, &now_ms) || !stream_examine(access, &facts) ||
        !find_place(access,
                    &(struct position){
                        .known = true, .major = now_ms - MIN(now_ms, (uint64_t)age_ms), .minor = UINT64_MAX},
                    &older))
        return false;
    /* Ids that a producer chose may be no times. */
    *is_newer =
        older.fingerprint == 0 && !facts.was_trimmed && facts.last_id.major <= now_ms + CLOCK_SLACK_MS;
    return true;
}

/* While MySQL is away, Redis keeps the choice, so that the next reader skips no more than the first did. */
static bool find_latest(struct wal_appender *appender, struct stream_access *access, bool is_guess,
                        struct position *start)
{
    bool is_newer = false;
    struct position limit = {.known = true, .major = UINT64_MAX, .minor = UINT64_MAX};
    if (!find_if_newer_than_latest(appender->shared, access, &is_newer) || !find_place(access, &limit, start))
        return false;
    limit = is_newer ? (struct position){.known = true} : *start;
    return stream_agree_on_start(access, is_guess && appender->shared->mode == WRITE_MODE_LIVE, &limit) &&
           find_place(access, &limit, start);
}

/* The WAL has entries of the stream, but neither it nor MySQL says where they began. */
static bool recover_start(struct stream_access *access, const char *name, const struct position *in_wal,
                          struct position *start)
{
    struct position kept;
    if (in_wal->fingerprint == 0) {
        *start = *in_wal;
        return true;
    }
    if (!find_place(access, in_wal, &kept))
        return false;
    if (kept.fingerprint != 0 && position_compare_numbers(start, in_wal) < 0)
        return true;
    struct position_text id = position_format(SOURCE_STREAM, in_wal);
    access->was_refused = true;
    return error_set(&access->failure,
                     "there is a gap: it has no checkpoint, and the entries up to %s are missing "
                     "from this WAL. To go on without them, run: cachewarden checkpoint set '%s' %s",
                     id.text, name, id.text);
}

bool stream_start(struct wal_appender *appender, struct stream_access *access,
                  const struct seek_request *seek)
{
    int64_t start_from = appender->shared->settings->start;
    const struct position limit = {.known = true, .major = (uint64_t)start_from - 1, .minor = UINT64_MAX};
    struct position start = {.known = true};
    if ((start_from == KAFKA_START_LATEST && !find_latest(appender, access, seek->is_guess, &start)) ||
        (start_from > 0 && !find_place(access, &limit, &start)) ||
        (seek->wal_resumes_at.known &&
         !recover_start(access, appender->source->name, &seek->wal_resumes_at, &start)))
        return false;
    wal_appender_move(appender, &start);
    return true;
}

static bool report_stop(struct wal_appender *appender, struct stream_access *access, const char *cause,
                        const struct position *wal_resumes_at)
{
    AUTO_STREAM_PAGE(page);
    if (!stream_read(access, &appender->head, false, 1, &page))
        return false;
    struct position next = page.count > 0 ? position_after(&page.entries[0], 0) : (struct position){0};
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
    return true;
}

static enum rejoin_action compare_with_wal(const struct wal_appender *appender, struct rejoin *rejoin,
                                           const struct stream_page *page)
{
    struct wal_cursor cursor;
    wal_cursor_init(&cursor, appender->shared->wal);
    for (const struct wal_record *record; (record = wal_cursor_next(&cursor));) {
        if (strcmp(record->source, appender->source->name) == 0)
            rejoin_on_record(rejoin, page, record,
                             rejoin_needs_body(page, record) && wal_cursor_load_body(&cursor));
    }
    wal_cursor_release(&cursor);
    return rejoin_on_page(rejoin, page);
}

bool stream_rejoin(struct wal_appender *appender, struct stream_access *access,
                   const struct seek_request *seek, struct rejoin *rejoin)
{
    struct position older;
    struct stream_facts facts;
    if (!find_place(access, &rejoin->head, &older) || !stream_examine(access, &facts))
        return false;
    enum rejoin_action action = rejoin_on_facts(rejoin, &facts, older.fingerprint != 0);
    for (bool is_first = true; action == REJOIN_READ_BACK; is_first = false) {
        AUTO_STREAM_PAGE(page);
        if (!stream_read_back(access, &rejoin->from, is_first, REJOIN_PAGE_ENTRIES, &page))
            return false;
        page.count = MIN(page.count, REJOIN_PAGE_ENTRIES);
        action = compare_with_wal(appender, rejoin, &page);
    }
    uint64_t server_ms;
    if (action == REJOIN_ASK_TIME) {
        if (!stream_server_time(access, &server_ms))
            return false;
        action = rejoin_on_time(rejoin, server_ms, clock_wall_ms());
    }
    return action == REJOIN_GO_ON || report_stop(appender, access, rejoin->cause, &seek->wal_resumes_at);
}
