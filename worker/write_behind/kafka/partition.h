/* Reads one partition into the WAL. Where its offsets no longer mean what they meant, it goes on only if that
 * provably skips and repeats nothing. No I/O: topics.c reports events and carries out the actions, and the
 * appender only queues records. */
#pragma once

#include "common/clock.h"
#include "common/kafka/reader.h"
#include "worker/write_behind/kafka/partition_query.h"
#include "worker/write_behind/wal_appender.h"

enum partition_phase {
    PARTITION_WAITING,         /* for a seek request */
    PARTITION_NEEDS_COMMITTED, /* the two look-ups */
    PARTITION_NEEDS_START,
    PARTITION_READING,
    PARTITION_PAUSED,
    PARTITION_NEEDS_FORK, /* the two queries */
    PARTITION_NEEDS_HOLE,
    PARTITION_SHORT, /* the log ends before the head: waits for its next message */
    PARTITION_STOPPED,
    PARTITION_SKIPPED, /* stopped until an operator accepts that the start of a new log went unread */
};

/* What the partition wants of the reader. */
struct fetch_action {
    enum { FETCH_AS_BEFORE, FETCH_FROM, FETCH_STOP } kind;
    struct log_position from;
    struct log_position witness; /* to give it, if known */
};

struct partition {
    struct wal_appender appender;
    char *topic;
    int32_t number;

    struct clock_time now; /* these two are of the step under way */
    struct fetch_action action;

    enum partition_phase phase;
    uint64_t ticket; /* changes with the phase, so that a late answer is known for one */
    int64_t next_offset;
    int64_t retry_ms;
    int64_t hole_until;       /* while it NEEDS_HOLE */
    int64_t empty_until;      /* offsets below it that bring no message have lost none */
    int64_t current_until_ms; /* the same holds for all until then, after ANSWER_EMPTY_AT_END; else 0 */
    bool has_warned;          /* of the present trouble */
    struct position wal_resumes_at;
    struct position committed;
    struct log_position
        checked; /* names the last message where the head doesn't, as after an operator's move */
    struct log_position witness; /* see audit.h */
    uint64_t inherited_witness;  /* the fingerprint of the last that it took from the history */
    bool may_have_skipped;       /* the head is in another log than the witness */

    /* The note of the log's oldest message (partition_query.h). */
    struct log_position first_message; /* if it was read here */
    bool is_first_noted, replaces_first;
    bool awaits_note; /* it began in mid-log, where only the note can show that a later log is all new */
};

struct partition_event {
    enum {
        PARTITION_ON_TICK, /* takes a new seek request, pauses, resumes or retries, whichever is due */
        PARTITION_ON_RECORDS,
        PARTITION_ON_CHECKED, /* `position` */
        PARTITION_ON_WITNESS, /* `position` */
        PARTITION_ON_END,     /* `position`'s offset */
        PARTITION_ON_STOP,
        PARTITION_ON_COMMIT, /* `offsets`, for PARTITION_NEEDS_COMMITTED */
        PARTITION_ON_START,  /* `position`, for PARTITION_NEEDS_START */
        PARTITION_ON_ANSWER, /* to `query` */
    } kind;
    const struct log_record *records;
    size_t count;
    struct log_position position;
    const struct log_stop *stop;
    const struct kafka_offsets *offsets;
    const struct partition_query *query;
};

struct fetch_action partition_step(struct partition *partition, const struct partition_event *event,
                                   struct clock_time now);

/* Each returns whether the partition has that to ask now. */
bool partition_ask(struct partition *partition, int64_t now_ms, struct partition_query *query);
bool partition_note_first_message(struct partition *partition, struct partition_query *query);

enum { PARTITION_METADATA_SIZE = 96 };

/* What to commit to the group, if anything new: the checkpoint, with the rest of its position as metadata. */
bool partition_commit_point(struct partition *partition, int64_t *offset,
                            char metadata[PARTITION_METADATA_SIZE]);
