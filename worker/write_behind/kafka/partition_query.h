/* Questions about one partition that take a look at Kafka, the WAL or MySQL. Answering blocks, so a
 * runner does it off the event loop, one round at a time. */
#pragma once

#include "worker/write_behind/kafka/fork.h"
#include "worker/write_behind/kafka/notes.h"
#include "worker/write_behind/write_state.h"

enum query_kind {
    QUERY_FORK,          /* the log is not the one that led to the head: which of it is unread? */
    QUERY_HOLE,          /* no message came between the head and `until`: was one removed? */
    QUERY_FIRST_MESSAGE, /* note the log's oldest message, by which a later topic of its name can be told */
};

enum query_answer {
    ANSWER_NONE,      /* a server is away; `reason` says which */
    ANSWER_DONE,      /* the note is stored */
    ANSWER_UNCHANGED, /* go on from `position`, which is the head's offset */
    ANSWER_FORKED,    /* everything after `position` is unread */
    ANSWER_SHORT,     /* the log ends at `position`, and only its next message can tell */
    ANSWER_UNPROVEN,  /* some of its messages may have been read */
    ANSWER_SKIPPED, /* the reading entered it at `until`, and what lies from `position` to there is unread */
    ANSWER_SKIPPED_SOME, /* the same, but it entered at some offset in that range */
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
    bool may_have_skipped; /* FORK: the head is in the log, and a message that was read earlier is not */
    /* FIRST_MESSAGE: `position` is the note if the asker knows it. This replaces one that is stored. */
    bool replaces;

    enum query_answer answer;
    struct log_position position;
    struct error reason;
};

/* `answered` is called on the loop, for each query. */
struct query_runner *query_runner_new(struct event_base *base, const char *group_id,
                                      struct write_state *shared,
                                      void (*answered)(void *context, const struct partition_query *query),
                                      void *context);
/* NULL is allowed. */
void query_runner_free(struct query_runner *runner);

bool query_runner_is_busy(const struct query_runner *runner);
/* Not while it is busy. The topic is copied. Either all or none of a round are FIRST_MESSAGE. */
void query_runner_add(struct query_runner *runner, struct partition_query query);
/* Does nothing if none was added. */
void query_runner_start(struct query_runner *runner);
