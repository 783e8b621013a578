/* Questions about one partition that take a look at Kafka, the WAL or MySQL. Answering blocks. */
#pragma once

#include "common/kafka/scan.h"
#include "worker/write_behind/kafka/fork.h"
#include "worker/write_behind/kafka/notes.h"
#include "worker/write_behind/wal/wal.h"

enum query_kind {
    QUERY_FORK,          /* the log is not the one that led to the head: which of it is unread? */
    QUERY_HOLE,          /* no message came between the head and `until`: was one removed? */
    QUERY_FIRST_MESSAGE, /* note the log's oldest message, by which a later topic of its name can be told */
};

enum query_answer {
    ANSWER_NONE,         /* a server is away; `reason` says which */
    ANSWER_DONE,         /* the note is stored */
    ANSWER_UNCHANGED,    /* go on from `position`, which is the head's offset */
    ANSWER_FORKED,       /* everything after `position` is unread */
    ANSWER_SHORT,        /* the log ends at `position`, and only its next message can tell */
    ANSWER_UNPROVEN,     /* some of its messages may have been read */
    ANSWER_EMPTY,        /* holes below `until` are made of transaction markers and aborted messages */
    ANSWER_EMPTY_AT_END, /* the same, `until` is the end, and Kafka won't say whether it compacts the topic */
    ANSWER_REMOVED,
};

struct partition_query {
    enum query_kind kind;
    char *topic;
    int32_t partition;
    uint64_t ticket; /* the asker's own */
    struct position head;
    int64_t until;
    /* FIRST_MESSAGE: `position` is the note if the asker knows it. This replaces one that is stored. */
    bool replaces;

    enum query_answer answer;
    struct log_position position;
    struct error reason;
};

/* What answering takes. The scans start as NULL, and are opened when needed. */
struct query_tools {
    const struct kafka_settings *kafka;
    const char *group_id;
    struct wal *wal;
    struct notes first_messages;
    atomic_bool is_cancelled;
    struct kafka_scan *scans[2]; /* by mode */
};

/* Answers them all, and closes the scans. Either all or none of them are FIRST_MESSAGE. */
void partition_queries_answer(struct query_tools *tools, struct partition_query *queries, size_t count);
