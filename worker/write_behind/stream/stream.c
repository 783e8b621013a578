#include "worker/write_behind/stream/stream.h"

#include "common/clock.h"
#include "common/health.h"
#include "common/metrics.h"
#include "worker/write_behind/stream/locate.h"

METRIC(rollbacks_metric, METRIC_COUNTER, "stream_rollbacks_total",
       "Times that a stream was found to have lost its latest entries, in a Redis restart or failover. "
       "Those that the worker hadn't read are gone.");

enum {
    PAGE_ENTRIES_FIRST = 16,
    PAGE_ENTRIES_MOST = 2048,
    PAGE_SIZE_WANTED = 256 << 10,
    GATHER_MS = 5,
    POLL_MOST_MS = 100,
    NO_ROOM_MS = 20,
    UPKEEP_MS = 500,
    STANDBY_MS = 250,
    RETRY_STOPPED_MS = 1500,
    POLICY_INTERVAL_MS = 5000,
    RENEWALS_IN_A_LEASE = 5,
    STEP_FAILED = -1,
};

static bool is_dry_run(const struct stream *stream)
{
    return stream->shared->mode == WRITE_MODE_DRY_RUN;
}

void stream_init(struct stream *stream, struct write_state *shared, const struct redis_settings *redis,
                 struct redis_client *client, const char *key, const char *owner)
{
    *stream = (struct stream){.shared = shared,
                              .owner = owner,
                              .name = source_name_of_stream(key),
                              .page_entries = PAGE_ENTRIES_FIRST};
    stream_access_init(&stream->access, redis, client, key);
    metric_series(&rollbacks_metric);
}

/* The appender is open in every state but one. */
static void set_state(struct stream *stream, enum stream_state state)
{
    if (stream->state == STREAM_UNOWNED && state != STREAM_UNOWNED)
        wal_appender_open(&stream->appender, stream->shared, stream->name);
    if (stream->state != STREAM_UNOWNED && state == STREAM_UNOWNED) {
        wal_appender_close(&stream->appender);
        aging_clear(&stream->aging);
        stream->is_last_reader = false;
    }
    stream->is_at_end &= state == STREAM_READING;
    stream->state = state;
}

/* A stream that was safe at first is still read if its policy changes: stopping would only lose more. */
static bool check_policy(struct stream *stream, int64_t now_ms)
{
    struct stream_access *access = &stream->access;
    if (stream->is_policy_accepted && now_ms < stream->policy_ms &&
        stream->policy_epoch == redis_client_epoch(access->client))
        return true;
    char policy[STREAM_POLICY_SIZE];
    bool is_known = stream_find_unsafe_policy(access, policy);
    if (!is_known && !access->was_refused)
        return false;
    stream->policy_ms = now_ms + POLICY_INTERVAL_MS;
    stream->policy_epoch = redis_client_epoch(access->client);
    if (*policy && !stream->is_policy_accepted) {
        access->was_refused = true;
        return error_set(&access->failure,
                         "it is refused, because Redis may evict it, with its writes, under "
                         "maxmemory-policy %s; " STREAM_POLICY_ADVICE,
                         policy);
    }
    if (*policy && !stream->is_policy_reported)
        log_error(
            "%s: Redis may now evict it, with its writes, under maxmemory-policy %s; " STREAM_POLICY_ADVICE,
            stream->name, policy);
    if (!is_known && !stream->is_policy_reported)
        log_warning("%s: cannot tell whether Redis may evict it: %s", stream->name, access->failure.message);
    stream->is_policy_reported = *policy || !is_known;
    stream->is_policy_accepted = true;
    return true;
}

/* After a restart or failover, Redis may have lost the owner's key along with entries that only the owner's
 * WAL has. A standby that read on would move the checkpoint past them, so it gives the owner time to come
 * back. */
static bool ask_for_ownership(struct stream *stream, int64_t now_ms, bool *is_owned)
{
    struct stream_access *access = &stream->access;
    int64_t lifetime_ms = stream->shared->settings->takeover_after_ms;
    int64_t unused = 0;
    enum ownership ownership = OWNED_BY_ANOTHER;
    if (now_ms < stream->defer_until_ms ? !stream_length(access, &unused)
                                        : !stream_own(access, stream->owner, lifetime_ms, &ownership))
        return false;
    *is_owned = ownership != OWNED_BY_ANOTHER;
    if (ownership == OWNERSHIP_TAKEN && stream->state != STREAM_UNOWNED)
        wal_appender_suspect_other_reader(&stream->appender);
    if (stream->is_standby && stream->standby_epoch != redis_client_epoch(access->client)) {
        stream->defer_until_ms = now_ms + lifetime_ms;
        if (*is_owned)
            stream_disown(access, stream->owner);
        *is_owned = false;
    }
    stream->is_standby = !*is_owned;
    stream->standby_epoch = redis_client_epoch(access->client);
    return true;
}

static bool renew_ownership(struct stream *stream, int64_t now_ms)
{
    int64_t lifetime_ms = stream->shared->settings->takeover_after_ms;
    bool is_owned = is_dry_run(stream);
    if (!is_owned && !ask_for_ownership(stream, now_ms, &is_owned))
        return false;
    stream->own_ms = is_owned ? now_ms + lifetime_ms / RENEWALS_IN_A_LEASE : 0;
    if (is_owned && stream->state == STREAM_UNOWNED)
        log_info("%s is read by this instance", stream->name);
    if (!is_owned && (stream->state != STREAM_UNOWNED || !stream->is_placed))
        log_info("%s is read by another instance; standing by", stream->name);
    if (!is_owned || stream->state == STREAM_UNOWNED)
        set_state(stream, is_owned ? STREAM_WAITING : STREAM_UNOWNED);
    stream->is_placed |= !is_owned;
    return true;
}

static void take_seek(struct stream *stream)
{
    struct seek_request seek;
    const struct position head = stream->appender.head;
    if (!wal_appender_take_seek(&stream->appender, &seek))
        return;
    set_state(stream, STREAM_READING);
    stream->seek = seek;
    stream->seen = stream->is_last_reader ? head : (struct position){0};
    stream->awaited = (struct position){0};
    stream->is_last_reader = stream->is_at_end = false;
    stream->read_in_stream = 0;
}

/* Returns how long to wait before reading again. */
static int64_t await(struct stream *stream, const struct position *after)
{
    if (!stream->shares_thread)
        return stream_await(&stream->access, after) ? 0 : STEP_FAILED;
    return stream->poll_ms = CLAMP(2 * stream->poll_ms, GATHER_MS, POLL_MOST_MS);
}

static int64_t give_up(struct stream *stream)
{
    if (!is_dry_run(stream))
        stream_disown(&stream->access, stream->owner);
    set_state(stream, STREAM_STOPPED);
    stream->own_ms = 0;
    return RETRY_STOPPED_MS;
}

/* Another WAL may have moved the checkpoint into entries that Redis had lost before this instance took over.
 * If the stream is still the one that it was reading, nobody has read further in it. */
static bool check_last_reader(struct stream *stream)
{
    stream->is_last_reader |= wal_ends_at(stream->shared->wal, stream->name, &stream->appender.head);
    if (stream->is_last_reader || stream->seen.fingerprint == 0 || stream->seek.wal_resumes_at.known)
        return true;
    if (!stream_read(&stream->access, &stream->seen, true, 1, &stream->page))
        return false;
    if (stream->page.count > 0)
        stream->is_last_reader =
            position_after(&stream->page.entries[0], 0).fingerprint == stream->seen.fingerprint;
    return true;
}

/* The epoch begins only when there is something new to read: until then, the lost entries may come back. */
static int64_t recover(struct stream *stream, int64_t now_ms)
{
    struct wal_appender *appender = &stream->appender;
    struct stream_access *access = &stream->access;
    /* Renewing is a write, so it also proves that this is a primary and not a replica that lags. */
    if (!renew_ownership(stream, now_ms))
        return STEP_FAILED;
    if (stream->state == STREAM_UNOWNED || !wal_appender_is_written(appender))
        return NO_ROOM_MS;
    if (stream->awaited.known && !stream_read(access, &stream->awaited, false, 1, &stream->page))
        return STEP_FAILED;
    if (stream->awaited.known && stream->page.count == 0)
        return await(stream, &stream->awaited);

    if (!check_last_reader(stream))
        return STEP_FAILED;

    struct rejoin rejoin = {.head = appender->head, .is_last_reader = stream->is_last_reader};
    if (!stream_rejoin(appender, access, &stream->seek, &rejoin))
        return STEP_FAILED;
    if (rejoin.cause)
        return give_up(stream);
    const struct position from = rejoin.from;
    wal_appender_report_reading(appender);
    bool lost_nothing = position_compare_numbers(&from, &appender->head) == 0;
    if (!stream->awaited.known && !lost_nothing) {
        series_add(metric_series(&rollbacks_metric), 1);
        log_warning(
            "%s went back from %s to %s, as in a Redis restart or failover; the entries that had been read "
            "are safe, and any that hadn't are gone",
            stream->name, position_format(SOURCE_STREAM, &appender->head).text,
            position_format(SOURCE_STREAM, &from).text);
    }
    bool has_news = stream->awaited.known && position_compare_numbers(&from, &stream->awaited) <= 0;
    stream->awaited = from;
    if (has_news || lost_nothing) {
        wal_appender_begin_epoch(appender, &from);
        stream->awaited = (struct position){0};
    }
    return 0;
}

/* Each page starts with the last entry read, which shows that the stream is still the one that it was. */
static int64_t read_on(struct stream *stream, int64_t now_ms)
{
    struct wal_appender *appender = &stream->appender;
    const struct stream_page *page = &stream->page;
    size_t repeated = appender->head.fingerprint != 0 || position_has_anchor(&appender->head);
    size_t asked = stream->page_entries + repeated;
    if (!stream_read(&stream->access, &appender->head, repeated, asked, &stream->page))
        return STEP_FAILED;
    appender->has_lost_head =
        repeated && (page->count == 0 || !wal_appender_is_last_message(appender, &page->entries[0]));
    if (appender->has_lost_head)
        return recover(stream, now_ms);

    wal_appender_report_reading(appender);
    stream->is_last_reader = true;
    stream->awaited = stream->seek.wal_resumes_at = (struct position){0};
    size_t end = repeated;
    while (end < page->count &&
           (!wal_appender_add(appender, &page->entries[end++]) || !wal_is_full(stream->shared->wal)))
        continue;
    wal_appender_submit(appender);
    stream->read_in_stream += (int64_t)(end - repeated);
    stream->is_at_end = end == page->count && page->is_last;
    if (page->count == repeated)
        return await(stream, &appender->head);
    stream->poll_ms = 0;
    size_t fitting = PAGE_SIZE_WANTED / (page->size / page->count + 1);
    stream->page_entries = CLAMP(fitting, 1, MIN(4 * stream->page_entries, PAGE_ENTRIES_MOST));
    return stream->is_at_end ? MIN(GATHER_MS, stream->shared->settings->flush_interval_ms / 4) : 0;
}

static bool trim(struct stream *stream, int64_t now_ms)
{
    const struct write_behind_settings *settings = stream->shared->settings;
    struct position flushed;
    if (is_dry_run(stream) || !stream->is_last_reader || stream->awaited.known ||
        !wal_appender_checkpoint(&stream->appender, &flushed))
        return true;
    struct position aged = aging_advance(&stream->aging, &flushed, settings->keep_after_flush_ms, now_ms);
    if (position_agrees(&flushed, &stream->trimmed_flushed) && position_agrees(&aged, &stream->trimmed_aged))
        return true;
    int64_t removed = 0;
    if (!stream_trim(&stream->access, &flushed, &aged, settings->stream_keep_entries, &removed))
        return false;
    stream->read_in_stream = MAX(stream->read_in_stream - removed, 0);
    if (removed == 0) {
        stream->trimmed_flushed = flushed;
        stream->trimmed_aged = aged;
    }
    return true;
}

static bool keep_up(struct stream *stream, int64_t now_ms)
{
    struct wal_appender *appender = &stream->appender;
    struct wal *wal = stream->shared->wal;
    stream->upkeep_ms = now_ms + UPKEEP_MS;
    /* After a restart, only the WAL can show that this instance was the last reader. */
    if (stream->is_last_reader && wal_appender_is_written(appender) &&
        !wal_ends_at(wal, stream->name, &appender->head) && wal_has_room(wal))
        wal_appender_move(appender, &appender->head);
    int64_t length = 0;
    if (!trim(stream, now_ms) || !stream_length(&stream->access, &length))
        return false;
    if (stream->is_at_end)
        stream->read_in_stream = length;
    wal_appender_report_unread(appender, length - stream->read_in_stream);
    return true;
}

static int64_t work(struct stream *stream, int64_t now_ms)
{
    if (!check_policy(stream, now_ms) || (now_ms >= stream->own_ms && !renew_ownership(stream, now_ms)))
        return STEP_FAILED;
    if (stream->state == STREAM_UNOWNED)
        return STANDBY_MS;
    take_seek(stream);
    if (stream->state == STREAM_WAITING)
        return GATHER_MS;
    set_state(stream, STREAM_READING);
    if (!stream->appender.head.known && !stream_start(&stream->appender, &stream->access, &stream->seek))
        return STEP_FAILED;
    stream->is_placed = true;
    int64_t wait_ms = NO_ROOM_MS;
    if (wal_has_room(stream->shared->wal) && wal_appender_is_wanted(&stream->appender))
        wait_ms = read_on(stream, now_ms);
    else
        stream->is_at_end = false;
    bool is_upkeep_due =
        wait_ms != STEP_FAILED && stream->state != STREAM_UNOWNED && now_ms >= stream->upkeep_ms;
    return is_upkeep_due && !keep_up(stream, now_ms) ? STEP_FAILED : wait_ms;
}

/* The streams that can't reach their node. It counts as up only while none of its own is here, or they would
 * contradict each other in the log. */
static GSList *cut_off_streams;
G_LOCK_DEFINE_STATIC(cut_off_streams);

static int compare_nodes(const void *stream, const void *node)
{
    return g_strcmp0(((const struct stream *)stream)->node, node);
}

static void report_health(struct stream *stream, bool is_reachable)
{
    const char *node =
        is_reachable || !stream->node ? stream_node_name(&stream->access, is_reachable) : stream->node;
    G_LOCK(cut_off_streams);
    cut_off_streams = g_slist_remove(cut_off_streams, stream);
    if (g_strcmp0(node, stream->node) != 0) {
        g_autofree char *previous = stream->node;
        if (previous)
            health_forget(WRITE_BEHIND_PART, "redis", previous);
        stream->node = g_strdup(node);
    }
    if (!is_reachable) {
        cut_off_streams = g_slist_prepend(cut_off_streams, stream);
        health_report_down(WRITE_BEHIND_PART, "redis", stream->node, stream->access.failure.message);
    } else if (!g_slist_find_custom(cut_off_streams, stream->node, compare_nodes)) {
        health_report_up(WRITE_BEHIND_PART, "redis", stream->node);
    }
    G_UNLOCK(cut_off_streams);
    stream->is_reachable = is_reachable;
}

int64_t stream_step(struct stream *stream)
{
    int64_t wait_ms = work(stream, clock_monotonic_ms());
    stream_page_clear(&stream->page);
    report_health(stream, wait_ms != STEP_FAILED || stream->access.was_refused);
    if (wait_ms != STEP_FAILED) {
        backoff_reset(&stream->backoff);
        return wait_ms;
    }
    stream->own_ms = 0;
    /* Cut off from Redis, this instance wouldn't see another take the stream. */
    if (stream->state != STREAM_UNOWNED) {
        wal_appender_suspect_other_reader(&stream->appender);
        wal_appender_report_trouble(&stream->appender, stream->access.failure.message, false);
    }
    if (stream->access.was_refused) {
        if (stream->state == STREAM_UNOWNED)
            set_state(stream, STREAM_WAITING);
        wal_appender_report_stop(&stream->appender, "%s", stream->access.failure.message);
    }
    return backoff_next_ms(&stream->backoff);
}

bool stream_release(struct stream *stream)
{
    return stream->state == STREAM_UNOWNED || !stream->is_reachable || is_dry_run(stream) ||
           (trim(stream, clock_monotonic_ms()) && stream_disown(&stream->access, stream->owner)) ||
           stream->access.was_refused;
}

void stream_clear(struct stream *stream)
{
    G_LOCK(cut_off_streams);
    cut_off_streams = g_slist_remove(cut_off_streams, stream);
    G_UNLOCK(cut_off_streams);
    set_state(stream, STREAM_UNOWNED);
    stream_access_clear(&stream->access);
    g_free(stream->node);
    g_free(stream->name);
}
