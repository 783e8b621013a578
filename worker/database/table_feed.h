#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Decides whether a table's feed is silent, by matching the changes that MySQL admits to with the events that
 * have come. It does no I/O. Times are in ms since 1970, by MySQL's clock. */

/* What instances tell each other about a table. Two of them merge in any order. */
struct feed_record {
    int64_t newest_ms;    /* the greatest time in an event */
    int64_t last_ms;      /* the time in the last event to come */
    int64_t arrived_ms;   /* when that came */
    int64_t settled_ms;   /* no change up to here awaits an event; 0 if the table was never watched */
    int64_t swept_ms;     /* when a sweep of all its keys last began */
    int64_t missed_ms;    /* the last change that was reported for lacking its event */
    int64_t delivered_ms; /* late events have made up for the changes up to here */
    int64_t claimed_ms;   /* when an instance last said that it would sweep the table, or was doing so */
    int64_t truncated_after_ms, truncate_seen_ms; /* the looks around its last TRUNCATE; or 0 */
    int64_t owed_ms;                              /* a sweep must begin after this, whatever events come */
    int64_t looked_ms, had_rows, next_id;         /* a look that still holds, and what it found; or 0 */
};

struct feed_record_text {
    char text[320];
};

void feed_record_merge(struct feed_record *record, const struct feed_record *other);
struct feed_record_text feed_record_format(const struct feed_record *record);
/* All zeros if the text is of another version, or empty. */
struct feed_record feed_record_parse(const char *text);

/* One look at a table. Its two times are whole seconds. */
struct table_sample {
    int64_t sampled_ms;
    int64_t updated_ms;    /* 0 if MySQL has forgotten, as after a restart */
    int64_t created_ms;    /* most DDL moves it; 0 if unknown */
    int64_t rows, next_id; /* InnoDB's estimate, and the AUTO_INCREMENT counter or 0 */
    bool follows_truncate; /* the server has lately run a TRUNCATE of some table */
    uint64_t checksum;     /* of the rows; 0 if none was taken */
    /* Changes up to here are no concern of a watch that is the first on this table. */
    int64_t watched_since_ms;
    /* MariaDB gives the time at which the transaction began, and MySQL that of its commit. */
    bool is_dated_by_begin;
    bool has_early_events; /* the server has been seen to send events before their commits */
    bool may_follow_event; /* and it has just made such a commit */
};

enum { TABLE_FEED_MOST_CHANGES = 16 };

/* Zeroed, it is ready to use. */
struct table_feed {
    struct feed_record record;

    /* Private. */
    struct table_sample sample;
    /* Those that are later than any event's time, oldest first. Close ones share an entry. */
    struct table_change_run {
        int64_t first_ms, last_ms;
        int64_t waits_since_ms;
        bool may_follow_event;
    } changes[TABLE_FEED_MOST_CHANGES];
    size_t change_count;
    int64_t claim_ms, claim_began_ms; /* this instance's last word in `claimed_ms`, and its first */
    int64_t spent_arrival_ms;         /* the last event belongs to a known change, if it came at this time */
    bool has_compared_contents;
};

void table_feed_observe(struct table_feed *feed, const struct table_sample *sample, int64_t timeout_ms);

/* Matches changes and events. Merge the other instances' record first. Returns the oldest change that still
 * lacks an event, valid until the next call, or NULL. */
const struct table_change_run *table_feed_match(struct table_feed *feed, int64_t timeout_ms);

/* Whether it was truncated, and no sweep has followed or is owed. Debezium by default, and Maxwell, send no
 * event. */
bool table_feed_awaits_sweep(const struct table_feed *feed);
/* Stops waiting for that event, and makes a gap of it. */
void table_feed_settle_truncate(struct table_feed *feed);

/* Makes a gap of a TRUNCATE that no instance ran to see, and keeps in the record what shows the next. Merge
 * the other instances' record first. */
void table_feed_compare_contents(struct table_feed *feed);

/* Takes events that this instance has read. `oldest_ms` is the least time in them. */
void table_feed_take_events(struct table_feed *feed, const struct feed_record *events, int64_t oldest_ms,
                            int64_t timeout_ms);

/* Remembers that this change is overdue, until its event comes or the table is swept. */
void table_feed_miss(struct table_feed *feed, const struct table_change_run *change);
bool table_feed_lacks_event(const struct table_feed *feed);
/* Whether the feed has gone on without that event, or a sweep is owed. */
bool table_feed_has_gap(const struct table_feed *feed);

/* Call it often while a sweep is needed or under way, and share the record in between. It returns true to one
 * instance, after half the timeout: other partitions may still bring the event in that time. */
bool table_feed_claim_sweep(struct table_feed *feed, int64_t now_ms, int64_t timeout_ms);

/* Whether table_feed_match has anything to do. */
bool table_feed_is_waiting(const struct table_feed *feed);

/* Stops waiting for the changes seen so far. */
void table_feed_settle(struct table_feed *feed);

/* Decides whether a topic's heartbeats have stopped. It does no I/O. In their record, `newest_ms` is Kafka's
 * timestamp of the last heartbeat, and `last_ms` that of the one before. Those are compared only with each
 * other, so the producer's clock may be wrong. */

/* Zeroed, it is ready to use. */
struct heartbeat_timer {
    int64_t newest_ms;
    int64_t heard_ms; /* monotonic */
};

void heartbeat_note(struct feed_record *record, int64_t timestamp_ms);

/* For how long there has been none, as far as this instance knows. */
int64_t heartbeat_silence_ms(struct heartbeat_timer *timer, const struct feed_record *record, int64_t now_ms);

/* The silence that means a stop. Debezium sends a heartbeat only along with a binlog event, and an idle MySQL
 * sends those 48 s apart. So the default timeout gives 50 s and the heartbeats' interval, but at most 58 s
 * unless they come further apart than that. */
int64_t heartbeat_longest_silence_ms(const struct feed_record *record, int64_t timeout_ms);
