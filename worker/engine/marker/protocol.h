/* The rule that makes a delete stay done. No I/O: marker.c reports events, and carries out the actions.
 *
 * A marker is a hash on a primary, with a mark for each partition. It travels with the data, into snapshots
 * and to replicas, so it tells which deletes this copy has seen. A mark is advanced only over a connection
 * that was open for all the deletes since the mark before, or for their redo. After any other connection, it
 * is read, and the rest redone. */
#pragma once

#include "common/clock.h"
#include "worker/engine/marker/watermark.h"
#include "worker/engine/pending/offset_tracker.h"

enum entry_state {
    ENTRY_DOUBTED,  /* its mark has to be read */
    ENTRY_UNMARKED, /* it has none, but a copy from before a reshard would have one under another key */
    ENTRY_REDOING,
    ENTRY_TRUSTED, /* its mark may be advanced */
};

/* One partition on one primary. */
struct marker_entry {
    struct offset_tracker *tracker;
    char field[PARTITION_NAME_SIZE];
    enum entry_state state;
    bool is_stored_known;
    char stored[WATERMARK_TEXT_SIZE];  /* what Redis should hold, if that is known; "" for nothing */
    char offered[WATERMARK_TEXT_SIZE]; /* in the request under way; "" for a read */
    struct watermark last_offer;
    bool is_offer_stored;
    /* Unless trusted: the deletes from this offset on can't have gone over an earlier connection. */
    int64_t doubted_until;
    int64_t doubted_at_ms;    /* by the wall clock */
    struct marked_data noted; /* in the tracker's log, once `is_noted` */
    bool is_noted;
    bool was_trusted;
    uint32_t trusted_data_set; /* the node's, when it last became so */
    bool is_taken_over;        /* from an earlier owner, and not yet trusted */

    struct marker *marker; /* these two are marker.c's */
    struct redo_job *job;
};

/* The entry's redo, if it has one, is to be cancelled; and where `starts_redo` is set, this one started. */
struct marker_action {
    struct marker_entry *entry;
    bool starts_redo;
    struct redo_request redo;
};

enum marker_request {
    MARKER_ASKS_NOTHING,
    MARKER_ASKS_DATA_SET,
    MARKER_ASKS_FORMER_KEY,
    MARKER_ASKS_MARKS, /* those in `asked`, and to write the ones that are offered */
};

struct marker_protocol {
    int64_t redo_window_ms;
    unsigned number;
    /* As the router knows them at any time. */
    const struct slot_set *slots, *migrating_slots;
    bool is_cluster;
    uint64_t shard;

    GArray *actions;     /* of struct marker_action; the caller empties it after each event */
    GPtrArray *asked;    /* the entries of the request under way; one is NULL if it was forgotten */
    GHashTable *entries; /* by tracker */
    struct marker_entry *last_written; /* checked on every tick: if it has survived, so has all before it */
    uint32_t data_set;                 /* see struct marked_data */
    bool knows_data_set, was_empty;
    bool was_promoted;          /* from a replica; set with the data set */
    struct slot_set owed_slots; /* all that it has served since its marks were last all trusted */
    struct slot_set redo_slots;
    int64_t redone;
    size_t redoing_count;
    int64_t pause_until_ms; /* 0 unless Redis refuses the marker */
};

/* The members before `is_cluster` must have been set. */
void marker_protocol_init(struct marker_protocol *protocol);
void marker_protocol_clear(struct marker_protocol *protocol);

struct marker_entry *marker_protocol_track(struct marker_protocol *protocol, struct offset_tracker *tracker,
                                           struct clock_time now);
/* Cancel its redo first. */
void marker_protocol_forget(struct marker_protocol *protocol, struct marker_entry *entry);

/* The node may have gone back in time. */
void marker_protocol_on_doubt(struct marker_protocol *protocol, struct clock_time now);
/* It serves other slots, over an unbroken connection. */
void marker_protocol_on_reshard(struct marker_protocol *protocol, uint64_t shard);
/* It has left the Cluster, and a node that is already marked has some of its slots. */
void marker_protocol_on_drained(struct marker_protocol *protocol);
/* Only while the node is up and no request is under way. */
enum marker_request marker_protocol_on_tick(struct marker_protocol *protocol, struct clock_time now);

/* The answers. `found` has a text for each of `asked`, or is NULL if the marks can't be read. */
void marker_protocol_on_data_set(struct marker_protocol *protocol, uint32_t data_set, bool is_empty);
void marker_protocol_on_marks(struct marker_protocol *protocol, const char *const *found,
                              struct clock_time now);
void marker_protocol_on_refusal(struct marker_protocol *protocol, struct clock_time now);
/* If there is a former key, the marks in `asked` are to be read from it. */
void marker_protocol_on_former_key(struct marker_protocol *protocol, bool is_found);
void marker_protocol_on_former_marks(struct marker_protocol *protocol, const char *const *found);

/* Returns how many messages were redone, once the last of the node's redos has ended. Else 0. */
int64_t marker_protocol_on_redone(struct marker_protocol *protocol, struct marker_entry *entry,
                                  int64_t offsets);

/* Whether a tick could still record something. */
bool marker_protocol_has_news(const struct marker_protocol *protocol);
