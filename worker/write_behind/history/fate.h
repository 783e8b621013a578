/* The rule for a message that doesn't come next after the checkpoint: did it land? No I/O.
 *
 * A message is applied late only on proof that it never landed. Where the history can't tell, it is doubted.
 */
#pragma once

#include "worker/write_behind/history/history.h"

/* Whether the WAL, read on without a break from the record in hand, comes to a certain message. */
enum wal_lead { LEAD_ENDS, LEAD_REACHES, LEAD_CONTRADICTS };

/* Where to look for that message. */
enum look_depth {
    LOOK_IN_RECORD,
    LOOK_IN_WAL,    /* also in the records that carry on from the one in hand */
    LOOK_AT_SOURCE, /* and where they end, it is enough that their source had a later checkpoint's message */
};

/* How far a WAL's records of one source have been followed. */
struct branch {
    struct position tail;
    enum fate fate;   /* of the last message */
    uint32_t epoch;   /* the checkpoint's at that message, which may not be the one that the WAL gives it */
    bool is_renewed;  /* since that message an epoch has begun, or the reader took an operator's checkpoint */
    bool is_past_gap; /* and that message is beyond the checkpoint's reach */
    /* It is in an epoch that this WAL began and the checkpoint didn't, or has another first message. The
     * checkpoint may have another of that number, so places prove nothing, and only a list shows that a
     * message landed. */
    bool is_apart;
    uint64_t skipped_from; /* with FATE_SKIPPED: the fingerprint of the message before those skipped */
};

struct inquiry {
    enum source_kind kind;
    const struct history *history;
    const struct position *checkpoint;
    bool predates_history; /* the record in hand does */
    bool is_contested;     /* it is */
    bool is_final;         /* the source will not be read again, so there is nothing to wait for */
    bool is_second_look;   /* a later record has turned out to part from the checkpoint's path */
    GPtrArray *lists;      /* those near the record in hand */
    /* Looks for the span's last message. Where the records end inside an unrecorded span of a partition, the
     * partition itself carries on from them. */
    enum wal_lead (*look_ahead)(void *context, const struct span *span, enum look_depth depth);
    void *context;
};

/* The fingerprint of the branch's last message, leaving out those that an operator skipped. */
static inline uint64_t fate_skipped_from(const struct branch *branch)
{
    return branch->fate == FATE_SKIPPED ? branch->skipped_from : branch->tail.fingerprint;
}

/* Chooses the lists, from those that the history has fetched or made. Call it again once it has made more. */
void fate_choose_lists(struct inquiry *inquiry, const struct wal_record *record);
void fate_clear(struct inquiry *inquiry);

/* The branch at the start of a record: as it was left, if the record carries on from there. */
struct branch fate_enter(const struct branch *branch, const struct wal_record *record);

/* Gives a branch of unknown fate that of its last message, if a list has it. */
void fate_recall(const struct inquiry *inquiry, struct branch *branch);

/* Moves the branch over a record without messages. False if that lies beyond a gap. */
bool fate_pass_move(struct branch *branch, const struct wal_record *record, const struct history *history,
                    const struct position *checkpoint);

/* Moves the branch over the message that ends at `after`, and sets its fate. Returns whether that fate has
 * yet to be carried out. */
bool fate_judge(const struct inquiry *inquiry, struct branch *branch, const struct position *after);

/* Whether a message that comes next has been dealt with before: set aside, or applied in an earlier epoch. */
bool fate_is_repeat(const struct inquiry *inquiry, const struct position *after);

/* Whether a search for the span's last message goes on into this record, after one that ended at `tail`. */
bool fate_carries_on(const struct wal_record *record, const struct position *tail, const struct span *span);

/* Whether this record, which doesn't carry on from `tail`, shows that the reader went on to a later
 * checkpoint, and found that one's message in the source. */
bool fate_skips_to_checkpoint(const struct wal_record *record, const struct position *tail);

/* Whether the record has the message before `place`, or another one in its stead. */
enum wal_lead fate_find_message(const struct wal_record *record, const struct position *place);
