/* The interface between a reader and the rest of write-behind, the same for every kind of source: read from
 * the position given, and release through the checkpoint. An appender belongs to its reader's thread. */
#pragma once

#include "worker/write_behind/write_state.h"

struct wal_appender {
    struct write_state *shared;
    struct source *source;
    struct position head; /* after the last message, as of the last wal_appender_submit */
    bool has_lost_head;   /* the source was found to lack the message before it */

    GByteArray *body; /* of the record being gathered, or NULL */
    uint32_t message_count;
    size_t last_message; /* its offset in the body */
    int64_t received_ms; /* wall clock */
};

/* Makes this instance the source's reader, and asks for its checkpoint. */
void wal_appender_open(struct wal_appender *appender, struct write_state *shared, const char *source_name);
/* What has been added is still flushed. The source may be freed from then on. */
void wal_appender_close(struct wal_appender *appender);

/* Ask often. When true, drop whatever was fetched, and read from the request's position. The first comes
 * soon after wal_appender_open, whether or not MySQL answers. */
bool wal_appender_take_seek(struct wal_appender *appender, struct seek_request *seek);

/* After a seek request that is a guess: starts from this position instead. */
void wal_appender_correct_guess(struct wal_appender *appender, const struct position *position);

/* False while the source's next write waits for an operator or an ALTER, and while more of its writes could
 * fill the WAL behind a lock. */
bool wal_appender_is_wanted(struct wal_appender *appender);

/* Copies the message that follows the last one. Add only while wal_has_room. Returns whether it filled a
 * record, which is the time to ask again. */
bool wal_appender_add(struct wal_appender *appender, const struct source_message *message);

/* Whether this is the very message that the head comes after. */
bool wal_appender_is_last_message(const struct wal_appender *appender, const struct source_message *message);

/* Hands what has been added to the WAL. */
void wal_appender_submit(struct wal_appender *appender);

/* Whether all that was submitted is on disk. */
bool wal_appender_is_written(struct wal_appender *appender);

/* Records a move over no messages, or, given `head`, only that this instance has read up to there. */
void wal_appender_move(struct wal_appender *appender, const struct position *position);

/* Says that the numbering has started again, here: messages added from now on come after all earlier ones.
 * `from` has the fingerprint of the message before it, if there is one. */
void wal_appender_begin_epoch(struct wal_appender *appender, const struct position *from);

/* Says that another instance may have read the source since the last seek request. */
void wal_appender_suspect_other_reader(struct wal_appender *appender);

/* How far MySQL has the source. False unless that has been read since wal_appender_open, and is a place in
 * the head's epoch and not beyond it. */
bool wal_appender_checkpoint(struct wal_appender *appender, struct position *checkpoint);
/* The witness of that checkpoint's history, if it has one. */
bool wal_appender_witness(struct wal_appender *appender, struct position *witness);

/* How many messages the source holds beyond the head. Never report too few: besides status, it decides how
 * far the history lists messages. */
void wal_appender_report_unread(struct wal_appender *appender, int64_t count);
/* The same from an earlier measurement, which may be too low. It only serves status, until there is a count.
 */
void wal_appender_estimate_unread(struct wal_appender *appender, int64_t count);
/* Says why its server gives nothing. That stands until the next count. */
void wal_appender_report_trouble(struct wal_appender *appender, const char *trouble, bool is_count_known);

/* Says that the reader can't go on, and why; only a change is logged. */
void wal_appender_report_stop(struct wal_appender *appender, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void wal_appender_report_reading(struct wal_appender *appender);
