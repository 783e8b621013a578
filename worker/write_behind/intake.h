/* The interface between a reader and the rest of write-behind, the same for every kind of source: read from
 * the position given, and release through the checkpoint. An intake belongs to its reader's thread. */
#pragma once

#include "worker/write_behind/ledger.h"

struct intake {
    struct ledger *ledger;
    struct source *source;
    struct position head; /* after the last message, as of the last intake_submit */

    GByteArray *body; /* of the record being gathered, or NULL */
    uint32_t message_count;
    size_t last_message; /* its offset in the body */
    int64_t received_ms; /* wall clock */
};

/* Makes this instance the source's reader, and asks for its checkpoint. */
void intake_open(struct intake *intake, struct ledger *ledger, const char *source_name);
/* What has been added is still flushed. The source may be freed from then on. */
void intake_close(struct intake *intake);

/* Ask often. When true, drop whatever was fetched, and read from the order's position. The first order comes
 * soon after intake_open, whether or not MySQL answers. */
bool intake_take_order(struct intake *intake, struct start_order *order);

/* After an order that is a guess: starts from this position instead. */
void intake_correct_guess(struct intake *intake, const struct position *position);

/* False while the source's next write waits for an operator or an ALTER, or has long waited for a lock. */
bool intake_is_wanted(struct intake *intake);

/* Copies the message that follows the last one. Add only while wal_has_room. Returns whether it filled a
 * record, which is the time to ask again. */
bool intake_add(struct intake *intake, const struct source_message *message);

/* The part of a message that is kept: all of it, or enough for it to be refused as too long. */
struct source_message intake_clip(const struct source_message *message);

/* Whether this is the very message that the head comes after. */
bool intake_is_last_message(const struct intake *intake, const struct source_message *message);

/* Hands what has been added to the WAL. */
void intake_submit(struct intake *intake);

/* Whether all that was submitted is on disk. */
bool intake_is_written(struct intake *intake);

/* Records a move over no messages, or, given `head`, only that this instance has read up to there. */
void intake_move(struct intake *intake, const struct position *position);

/* Says that the numbering has started again, here: messages added from now on come after all earlier ones. */
void intake_begin_epoch(struct intake *intake, uint64_t major, uint64_t minor);

/* Says that another instance may have read the source since the last order. */
void intake_suspect_other_reader(struct intake *intake);

/* How far MySQL has the source. False until it has been read since intake_open. */
bool intake_checkpoint(struct intake *intake, struct position *checkpoint);

/* How many messages the source holds beyond the head. Never report too few: besides status, it decides how
 * far the history lists messages. */
void intake_report_unread(struct intake *intake, int64_t count);
/* The same from an earlier measurement, which may be too low. It only serves status, until there is a count.
 */
void intake_estimate_unread(struct intake *intake, int64_t count);
/* Says why its server gives nothing. That stands until the next count. */
void intake_report_trouble(struct intake *intake, const char *trouble, bool is_count_known);

/* Says that the reader can't go on, and why; only a change is logged. */
void intake_report_stop(struct intake *intake, const char *format, ...) __attribute__((format(printf, 2, 3)));
void intake_report_reading(struct intake *intake);
