/* What MySQL records of a source besides its checkpoint, so that any WAL can tell which of its writes landed.
 * No I/O.
 *
 * Two WALs disagree only if the source lost messages that one of them had read. The place where they part is
 * then among the messages that the next reader finds waiting, or is the first that arrives after those. So a
 * flusher lists just those messages, and the checkpoint speaks for the rest. */
#pragma once

#include "worker/write_behind/wal/format.h"

/* The letters are stored. */
enum span_kind {
    SPAN_APPLIED = 'a',    /* its messages were listed, though the lists may have expired */
    SPAN_UNRECORDED = 'u', /* passed by a release that keeps no history */
    SPAN_SKIPPED = 's',    /* passed over by an operator, or by start_from */
    SPAN_NEW_EPOCH = 'e',
    SPAN_REWOUND = 'r', /* a new epoch, in which an operator wants the messages applied again */
    SPAN_ASIDE = 'x',   /* no move: messages that were dealt with off the checkpoint's path */
};

/* A move of the checkpoint, over the messages after `from` up to `to`. One from nowhere starts the history
 * again. */
struct span {
    enum span_kind kind;
    uint64_t number; /* counts the source's spans */
    struct position from, to;
    bool is_stored, has_changed;
    int64_t newest_ms; /* of an operator's move: when the last message applied before it was produced */
};

/* What became of a message. The letters are stored. */
enum fate {
    FATE_OPEN = 0,      /* it can't be told yet */
    FATE_APPLIED = 'a', /* in order, as a row or a dead letter */
    FATE_LATE = 'l',    /* the checkpoint went another way, so it is applied out of order */
    FATE_DOUBTED = 'd', /* it may or may not have landed, so it is a dead letter */
    FATE_SKIPPED = 's', /* a dead letter too */
};

enum { LIST_MOST_MESSAGES = 100, HISTORY_MOST_SPANS = 1024 };

/* Consecutive messages with one fate. */
struct message_list {
    enum fate fate;
    struct position from, to;
    uint32_t count;
    uint32_t digests[LIST_MOST_MESSAGES]; /* the low halves of their fingerprints */
};

struct history {
    GArray *moves;  /* struct span, in the checkpoint's order */
    GArray *asides; /* struct span */
    uint64_t span_count;
    struct span rewound;     /* the last move after which messages are to be applied again, or zeros */
    GArray *epoch_ends;      /* struct position */
    int64_t newest_ms;       /* the latest of the spans' */
    struct position witness; /* the earliest place from which fingerprints lead to the checkpoint, or zeros */
    bool may_extend;         /* the last move is this flusher's, and ends at the checkpoint */
    bool was_undone;         /* loading found that MySQL has forgotten some of it; the user clears this */

    /* For the length of a transaction. */
    GArray *lists, *new_lists; /* struct message_list: those fetched, and those to store */

    /* What it was loaded for. */
    uint32_t stamp;
    struct position checkpoint;
};

/* The row that is stored with every checkpoint. Zeros if there is none. */
struct history_head {
    struct position recorded; /* that checkpoint, without its fingerprint */
    uint32_t stamp;           /* changes whenever other rows of the history do */
};

void history_init(struct history *history);
void history_clear(struct history *history);

/* Brings it up to the checkpoint. False if it must be loaded again for that, with the next two. */
bool history_follow(struct history *history, const struct history_head *head,
                    const struct position *checkpoint);
/* Into a new history, oldest first. */
void history_restore_span(struct history *history, const struct span *span);
void history_replace(struct history *history, struct history *loaded, const struct history_head *head,
                     const struct position *checkpoint);

void history_add_move(struct history *history, enum span_kind kind, const struct position *from,
                      const struct position *to);

/* The move of `checkpoint set`, made at this wall-clock time. It gives `to` its epoch. */
void history_add_operator_move(struct history *history, const struct position *from, struct position *to,
                               int64_t now_ms);

/* A WAL goes on from an operator's checkpoint, and had come through the message with this fingerprint. If
 * that is the last one applied, the log is the same, whatever the times say. */
void history_note_descent(struct history *history, uint64_t fingerprint);

/* Whether the record was read before a write was produced that has been applied, so that it is of a log that
 * the source has lost. Only an operator's checkpoint, which names no log, can lead into such a record. */
bool history_is_ahead_of(const struct history *history, const struct wal_record *record);

/* Lists the message between two positions. */
void history_add_message(struct history *history, enum fate fate, const struct position *before,
                         const struct position *after);

/* Whether a record that the checkpoint covers needs to be judged message by message. */
bool history_concerns(const struct history *history, const struct wal_record *record);

/* Whether a record that comes next passes messages set aside, or the end of an earlier epoch. It must then be
 * listed, or another WAL would take its messages for lost. */
bool history_must_list(const struct history *history, const struct wal_record *record);

/* Whether messages at its places were set aside, or applied in an earlier epoch. */
bool history_may_repeat(const struct history *history, const struct wal_record *record);

/* Whether messages at this place were set aside since an operator last asked for a repeat. */
bool history_has_aside_at(const struct history *history, const struct position *place);

bool history_has_changed(const struct history *history);

/* Drops the lists. Unless they were stored, the history must be loaded again. */
void history_end_transaction(struct history *history, bool was_committed);

static inline struct span *span_at(const GArray *spans, size_t index)
{
    return &g_array_index(spans, struct span, index);
}

static inline struct message_list *list_at(const GArray *lists, size_t index)
{
    return &g_array_index(lists, struct message_list, index);
}
