#include "worker/database/table_feed.h"

#include <glib.h>
#include <inttypes.h>
#include <string.h>

enum {
    SECOND_MS = 1000,
    CLOCK_ERROR_MS = 250,
    LONGEST_TRANSACTION_MS = 60 * 60 * 1000,
    /* More slow transactions than this in a row are taken for a producer that is behind. */
    MOST_SLOW_CHANGES = 3,
};

void feed_record_merge(struct feed_record *record, const struct feed_record *other)
{
    record->newest_ms = MAX(record->newest_ms, other->newest_ms);
    record->settled_ms = MAX(record->settled_ms, other->settled_ms);
    record->swept_ms = MAX(record->swept_ms, other->swept_ms);
    record->missed_ms = MAX(record->missed_ms, other->missed_ms);
    record->delivered_ms = MAX(record->delivered_ms, other->delivered_ms);
    record->claimed_ms = MAX(record->claimed_ms, other->claimed_ms);
    record->truncated_after_ms = MAX(record->truncated_after_ms, other->truncated_after_ms);
    record->truncate_seen_ms = MAX(record->truncate_seen_ms, other->truncate_seen_ms);
    record->owed_ms = MAX(record->owed_ms, other->owed_ms);
    if (other->arrived_ms > record->arrived_ms) {
        record->arrived_ms = other->arrived_ms;
        record->last_ms = other->last_ms;
    }
    if (other->looked_ms > record->looked_ms) {
        record->looked_ms = other->looked_ms;
        record->had_rows = other->had_rows;
        record->next_id = other->next_id;
    }
}

struct feed_record_text feed_record_format(const struct feed_record *record)
{
    const int64_t times[] = {record->newest_ms,        record->last_ms,    record->arrived_ms,
                             record->settled_ms,       record->swept_ms,   record->missed_ms,
                             record->delivered_ms,     record->claimed_ms, record->truncated_after_ms,
                             record->truncate_seen_ms, record->owed_ms,    record->looked_ms,
                             record->had_rows,         record->next_id};
    struct feed_record_text out = {"1"};
    for (size_t i = 0, size = 1; i < G_N_ELEMENTS(times); i++)
        size += (size_t)g_snprintf(out.text + size, sizeof out.text - size, " %" PRId64, times[i]);
    return out;
}

struct feed_record feed_record_parse(const char *text)
{
    int64_t numbers[14] = {0};
    char *rest = g_str_has_prefix(text, "1 ") ? (char *)text + 2 : NULL;
    for (size_t i = 0; rest && i < G_N_ELEMENTS(numbers); i++) {
        int64_t number = g_ascii_strtoll(rest, &rest, 10);
        numbers[i] = CLAMP(number, 0, INT64_MAX / 4);
    }
    return (struct feed_record){numbers[0],  numbers[1],  numbers[2],  numbers[3], numbers[4],
                                numbers[5],  numbers[6],  numbers[7],  numbers[8], numbers[9],
                                numbers[10], numbers[11], numbers[12], numbers[13]};
}

static int64_t second_of(int64_t time_ms)
{
    return time_ms - time_ms % SECOND_MS;
}

static bool is_settled(const struct table_feed *feed, const struct table_change_run *change)
{
    return change->last_ms <= feed->record.settled_ms;
}

/* DDL moves the time of the last change, or gives the name to another table. MySQL also moves it for a
 * statement that was undone in a transaction that commits, such as an INSERT IGNORE of a duplicate. */
static bool shows_change(const struct table_sample *old, const struct table_sample *fresh)
{
    return fresh->updated_ms != 0 && fresh->updated_ms != old->updated_ms &&
           (old->created_ms == 0 || fresh->created_ms == old->created_ms) &&
           !(fresh->is_dated_by_begin && fresh->updated_ms <= fresh->created_ms) &&
           !(fresh->checksum != 0 && fresh->checksum == old->checksum);
}

static void add_change(struct table_feed *feed, const struct table_sample *sample, int64_t timeout_ms)
{
    /* A change from before the first look may have its event in a backlog that is only now being read. */
    int64_t since_ms =
        feed->sample.sampled_ms ? MAX(sample->updated_ms, feed->sample.sampled_ms) : sample->sampled_ms;
    struct table_change_run *last = feed->change_count ? &feed->changes[feed->change_count - 1] : NULL;
    if (last && sample->updated_ms <= last->last_ms)
        return;
    bool is_close = last && since_ms - last->waits_since_ms < timeout_ms / (TABLE_FEED_MOST_CHANGES / 2);
    if (is_close || feed->change_count == TABLE_FEED_MOST_CHANGES) {
        if (is_settled(feed, last))
            *last = (struct table_change_run){sample->updated_ms, 0,
                                              is_close ? last->waits_since_ms : since_ms, true};
        last->last_ms = sample->updated_ms;
        last->may_follow_event &= sample->may_follow_event;
    } else {
        feed->changes[feed->change_count++] = (struct table_change_run){
            sample->updated_ms, sample->updated_ms, since_ms, sample->may_follow_event};
    }
}

/* TRUNCATE keeps the creation time. It empties the table and dates no change, and it resets AUTO_INCREMENT.
 */
static bool shows_truncate(const struct table_sample *old, const struct table_sample *fresh)
{
    if (!fresh->follows_truncate || old->created_ms == 0 || fresh->created_ms != old->created_ms)
        return false;
    bool is_undated =
        fresh->updated_ms == 0 || (fresh->is_dated_by_begin && fresh->updated_ms == old->updated_ms &&
                                   old->sampled_ms >= old->updated_ms + SECOND_MS);
    return (old->rows > 0 && fresh->rows == 0 && is_undated) ||
           (fresh->updated_ms != 0 && fresh->next_id > 0 && fresh->next_id < old->next_id);
}

bool table_feed_awaits_sweep(const struct table_feed *feed)
{
    return MAX(feed->record.swept_ms, feed->record.owed_ms) + CLOCK_ERROR_MS <
           feed->record.truncated_after_ms;
}

void table_feed_settle_truncate(struct table_feed *feed)
{
    feed->record.owed_ms = MAX(feed->record.owed_ms, feed->record.truncated_after_ms - CLOCK_ERROR_MS);
}

/* A restart of MySQL or a DELETE can look the same, so it isn't named. A sweep since the look, as for the
 * TRUNCATE's own event, pays what is owed. */
void table_feed_compare_contents(struct table_feed *feed)
{
    struct feed_record *record = &feed->record;
    const struct table_sample *sample = &feed->sample;
    if (sample->created_ms == 0 || sample->sampled_ms <= record->looked_ms)
        return;
    bool is_emptied =
        record->had_rows && sample->rows == 0 && (sample->updated_ms == 0 || sample->is_dated_by_begin);
    if (!feed->has_compared_contents && (is_emptied || sample->next_id < record->next_id))
        record->owed_ms = MAX(record->owed_ms, record->looked_ms);
    feed->has_compared_contents = true;
    if (record->looked_ms <= record->swept_ms || record->had_rows != (sample->rows > 0) ||
        record->next_id != sample->next_id) {
        record->looked_ms = sample->sampled_ms;
        record->had_rows = sample->rows > 0;
        record->next_id = sample->next_id;
    }
}

void table_feed_observe(struct table_feed *feed, const struct table_sample *sample, int64_t timeout_ms)
{
    if (shows_change(&feed->sample, sample))
        add_change(feed, sample, timeout_ms);
    if (shows_truncate(&feed->sample, sample)) {
        if (!table_feed_awaits_sweep(feed))
            feed->record.truncate_seen_ms = sample->sampled_ms;
        feed->record.truncated_after_ms =
            MAX(feed->record.truncated_after_ms,
                feed->sample.sampled_ms - (sample->may_follow_event ? timeout_ms : 0));
    }
    feed->sample = *sample;
}

/* An event may carry the time of its statement, and arrive when its transaction commits much later. */
static bool has_late_event(const struct table_feed *feed, const struct table_change_run *change,
                           int64_t timeout_ms)
{
    const struct feed_record *record = &feed->record;
    if (record->arrived_ms + CLOCK_ERROR_MS < change->last_ms)
        return false;
    if (second_of(record->newest_ms) + SECOND_MS == change->last_ms)
        return true;
    /* Long after the change, an event from the time of a settled one is a repeat. */
    bool is_prompt = record->arrived_ms - change->last_ms <= timeout_ms;
    return !feed->sample.is_dated_by_begin && record->arrived_ms != feed->spent_arrival_ms &&
           record->last_ms >= MAX(feed->sample.created_ms, change->last_ms - LONGEST_TRANSACTION_MS) &&
           (is_prompt || second_of(record->last_ms) > record->settled_ms);
}

/* XA and semi-synchronous replication send the event first. Then it has a time at which nothing changed. */
static bool had_early_event(const struct table_feed *feed, const struct table_change_run *change,
                            int64_t timeout_ms)
{
    const struct feed_record *record = &feed->record;
    if (change->may_follow_event && change->last_ms - record->arrived_ms <= timeout_ms &&
        record->arrived_ms - record->newest_ms <= timeout_ms)
        return true;
    return !feed->sample.is_dated_by_begin && change->first_ms == change->last_ms &&
           second_of(record->newest_ms) > record->settled_ms + SECOND_MS &&
           change->last_ms - record->newest_ms <=
               (feed->sample.has_early_events ? LONGEST_TRANSACTION_MS : SECOND_MS);
}

static void drop_announced_changes(struct table_feed *feed)
{
    struct feed_record *record = &feed->record;
    size_t announced = 0;
    for (const struct table_change_run *change = feed->changes; change < feed->changes + feed->change_count;
         change++) {
        int64_t event_ms = second_of(record->last_ms);
        if (!is_settled(feed, change) && change->first_ms <= event_ms && event_ms <= change->last_ms)
            feed->spent_arrival_ms = record->arrived_ms;
        announced += change->last_ms <= record->newest_ms;
    }
    if (announced > 0)
        record->settled_ms = MAX(record->settled_ms, feed->changes[announced - 1].last_ms);
    feed->change_count -= announced;
    memmove(feed->changes, feed->changes + announced, feed->change_count * sizeof *feed->changes);
}

const struct table_change_run *table_feed_match(struct table_feed *feed, int64_t timeout_ms)
{
    if (feed->record.settled_ms == 0)
        feed->record.settled_ms = second_of(feed->sample.watched_since_ms);
    drop_announced_changes(feed);
    for (size_t i = 0; i < feed->change_count; i++) {
        const struct table_change_run *change = &feed->changes[i];
        if (is_settled(feed, change))
            continue;
        bool is_behind = i >= MOST_SLOW_CHANGES && change->last_ms - feed->changes[0].last_ms > timeout_ms;
        if (is_behind ||
            !(has_late_event(feed, change, timeout_ms) || had_early_event(feed, change, timeout_ms)))
            return change;
        feed->record.settled_ms = change->last_ms;
    }
    table_feed_settle(feed);
    return NULL;
}

void table_feed_miss(struct table_feed *feed, const struct table_change_run *change)
{
    if (!table_feed_lacks_event(feed))
        feed->record.missed_ms = MAX(feed->record.missed_ms, change->last_ms);
}

bool table_feed_lacks_event(const struct table_feed *feed)
{
    const struct feed_record *record = &feed->record;
    return record->missed_ms > MAX(record->delivered_ms, MAX(record->swept_ms, record->owed_ms));
}

bool table_feed_has_gap(const struct table_feed *feed)
{
    return feed->record.owed_ms > feed->record.swept_ms ||
           (table_feed_lacks_event(feed) && feed->record.settled_ms >= feed->record.missed_ms);
}

/* Events from around a missed change show that the producer went on from where it had stopped. Other late
 * ones count too, since another instance may be about to miss their changes. */
void table_feed_take_events(struct table_feed *feed, const struct feed_record *events, int64_t oldest_ms,
                            int64_t timeout_ms)
{
    struct feed_record *record = &feed->record;
    int64_t margin_ms = timeout_ms / 2;
    bool makes_up = table_feed_lacks_event(feed) ? second_of(oldest_ms) <= record->missed_ms + margin_ms &&
                                                       events->newest_ms >= record->missed_ms - margin_ms
                                                 : events->arrived_ms - oldest_ms > margin_ms;
    if (makes_up)
        record->delivered_ms = MAX(record->delivered_ms, MAX(record->missed_ms, events->newest_ms));
    feed_record_merge(record, events);
}

/* Of claims made at once, the latest stands. One that isn't renewed lapses after the timeout. */
bool table_feed_claim_sweep(struct table_feed *feed, int64_t now_ms, int64_t timeout_ms)
{
    struct feed_record *record = &feed->record;
    if (now_ms - record->claimed_ms > timeout_ms)
        feed->claim_began_ms = record->claimed_ms = feed->claim_ms = now_ms;
    if (record->claimed_ms != feed->claim_ms || now_ms - feed->claim_began_ms < timeout_ms / 2)
        return false;
    record->claimed_ms = feed->claim_ms = MAX(now_ms, feed->claim_ms);
    return true;
}

bool table_feed_is_waiting(const struct table_feed *feed)
{
    return feed->record.settled_ms < feed->sample.updated_ms ||
           (feed->sample.sampled_ms != 0 && feed->record.settled_ms == 0) ||
           (feed->change_count > 0 && !is_settled(feed, &feed->changes[feed->change_count - 1]));
}

void table_feed_settle(struct table_feed *feed)
{
    int64_t last_ms = feed->change_count > 0 ? feed->changes[feed->change_count - 1].last_ms : 0;
    feed->record.settled_ms = MAX(feed->record.settled_ms, MAX(last_ms, feed->sample.updated_ms));
}

void heartbeat_note(struct feed_record *record, int64_t timestamp_ms)
{
    if (timestamp_ms > record->newest_ms)
        feed_record_merge(record, &(struct feed_record){.newest_ms = timestamp_ms,
                                                        .last_ms = record->newest_ms,
                                                        .arrived_ms = timestamp_ms});
}

int64_t heartbeat_silence_ms(struct heartbeat_timer *timer, const struct feed_record *record, int64_t now_ms)
{
    if (timer->newest_ms != record->newest_ms || timer->heard_ms == 0)
        *timer = (struct heartbeat_timer){record->newest_ms, now_ms};
    return now_ms - timer->heard_ms;
}

int64_t heartbeat_longest_silence_ms(const struct feed_record *record, int64_t timeout_ms)
{
    int64_t interval_ms = record->last_ms > 0 ? record->newest_ms - record->last_ms : timeout_ms;
    return MAX(timeout_ms * 5 / 3 + MIN(interval_ms, timeout_ms * 4 / 15), interval_ms + timeout_ms / 3);
}
