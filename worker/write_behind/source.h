/* What the worker knows of one partition or stream, and what follows from it. No I/O and no locking.
 *
 * A reader appends the source's messages to the WAL, ahead of MySQL; a flusher follows, moving the
 * checkpoint. When the two stop fitting together, the checkpoint wins: the flusher goes through the WAL again
 * if that can help, and otherwise the reader starts again from the checkpoint. */
#pragma once

#include "common/backlog.h"
#include "worker/write_behind/follow.h"
#include "worker/write_behind/history/fate.h"

enum reader_state {
    READER_ABSENT,     /* another instance has the source, or none has */
    READER_STARTING,   /* waits for the checkpoint */
    READER_RESTARTING, /* is to go back, or forward, to the checkpoint */
    READER_STARTED,
};

/* Tells a reader where to read from. */
struct seek_request {
    struct position position;       /* unknown means start_from */
    bool is_guess;                  /* MySQL couldn't be asked, so the source may know better */
    struct position wal_resumes_at; /* if known, the WAL has what follows this later position */
};

/* The records whose messages another WAL may have too, and which are therefore listed in the history: those
 * up to the first that came once the reader had caught up. */
struct listing {
    int64_t since_ms; /* monotonic */
    int64_t backlog;  /* messages to go, or -1 until the reader has measured it */
    uint64_t size;    /* of the records so far */
    uint64_t until_address;
};

/* An answer of history/fate.h's look_ahead, which holds for the records between two addresses. */
struct lookahead {
    uint64_t target; /* a fingerprint */
    uint64_t from_address, until_address;
    enum look_depth depth;
    enum wal_lead lead;
};

/* Records that were passed as covered are judged again, once their chain turns out to part from the
 * checkpoint. */
struct second_look {
    uint64_t from, until; /* addresses */
    bool is_due;
};

enum hold_kind { HOLD_OPERATOR, HOLD_SCHEMA, HOLD_LOCK };

struct source {
    char *name;
    enum source_kind kind;
    size_t home_lane;
    size_t flusher; /* its lane: the one for lock waits at times. Only its present flusher changes this */

    /* Changed by the reader. */
    enum reader_state reader;
    int64_t claimed_ms;
    struct position head;  /* how far the WAL has it */
    uint64_t run_address;  /* the WAL's end when the reader last started */
    uint64_t head_address; /* the WAL's end when `head` was set */
    char *stop_reason;     /* why the reader can't go on, or NULL */
    int64_t unread;        /* what the source holds beyond `head`, as far as is known */
    bool is_unread_known;
    char *read_trouble; /* why the reader, which keeps trying, gets nothing; or NULL */
    int64_t read_count; /* messages appended by this process */

    /* Changed by the flusher, which may therefore read them without a lock. */
    struct position checkpoint, witness; /* the history's, for the reader */
    bool has_checkpoint;                 /* MySQL has answered, be it with "none" */
    struct history history;
    struct lookahead lookaheads[2]; /* one message can call for two */
    struct branch branch;           /* at passed_address */
    uint64_t passed_address;        /* the flusher has been through its records below this */
    uint64_t kept_address;          /* as the WAL was last told: from here on, MySQL may lack them */
    bool has_detached;              /* records were passed over that the checkpoint doesn't reach */
    struct position detached_from, detached_through, checkpoint_when_detached;
    uint64_t unsettled_address;                 /* before the first of those with messages, or UINT64_MAX */
    uint64_t detached_address, covered_address; /* after the last record passed over for each reason */
    uint64_t unproven_address; /* from here on, the records are one chain that this flusher did not apply */
    struct second_look second_look;
    char *hold_reason; /* why its next message can't be applied yet, or NULL */
    int64_t hold_timestamp_ms;
    enum hold_kind hold_kind;
    bool is_parked;  /* held, and passed over until the next try */
    bool goes_alone; /* it was in a flush that waited for a lock, so its next flush has no other source */
    uint64_t counted_address;

    /* Changed by both. */
    bool is_checkpoint_fresh; /* read since the reader claimed the source */
    int64_t in_wal;           /* messages that the flusher has yet to pass */
    struct listing listing;

    /* status.c's. */
    struct backlog backlog;
    struct series *lag_series; /* NULL while it has none */
};

struct source *source_new(const char *name, size_t flusher);
void source_free(struct source *source);

/* Whether the reader should go on, while this source is held or another waits for a lock. */
bool source_is_wanted_beside_lock(const struct source *source, uint64_t wal_size, uint64_t unflushed_size);

/* Whether a reader that has waited for the checkpoint should have a seek request now; if so, records its
 * start. */
bool source_take_seek(struct source *source, bool may_guess, uint64_t wal_end, struct seek_request *seek);

/* Another instance may have read the source, or may from now on. */
void source_list_again(struct source *source);
/* The reader has measured what the source holds beyond the head. */
void source_note_unread(struct source *source, int64_t count, int64_t now_ms);
/* The reader has appended a record, which ends at `address`. No WAL holds more than `wal_size`. */
void source_note_record(struct source *source, const struct wal_record *record, uint64_t address,
                        uint64_t wal_size);
/* Whether the messages of the record that starts at `address` are to be listed. */
bool source_lists(const struct source *source, uint64_t address);

/* Returns whether the WAL must be gone through again for this source. */
bool source_set_checkpoint(struct source *source, const struct position *checkpoint);

/* For the record that ends at `address`. */
bool source_takes_second_look(const struct source *source, uint64_t address);

/* Passes the record that ends at `address` if its header shows that it has landed, and returns whether so. */
bool source_pass_if_landed(struct source *source, const struct wal_record *record, uint64_t address);

/* The flusher has finished with the record that ends at `address`. */
void source_pass_record(struct source *source, const struct wal_record *record, enum follow_verdict verdict,
                        const struct branch *branch, uint64_t address);

/* Whether it has been through all of the source's records, and left none beyond a gap. */
bool source_is_flushed(const struct source *source);

/* The address below which MySQL has all of the source's records. */
uint64_t source_settled_address(const struct source *source);

/* The flusher has finished with everything below `address`. Returns whether that restarts the reader. */
bool source_settle(struct source *source, uint64_t address);
