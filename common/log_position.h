#pragma once

#include <stdint.h>

#include "common/text.h"

/* A place in a partition. An offset alone means nothing once the log has been truncated or its topic
 * re-created, so a position also names the last message before it. If Kafka still has that message, the log
 * is the same up to there. */
struct log_position {
    int64_t offset;       /* the next to read */
    uint32_t trailing;    /* offsets after the last message that hold none, such as transaction markers */
    uint64_t fingerprint; /* of the last message; 0 if that is unknown */
};

/* A message of a log, whatever keeps that. */
struct log_record {
    int64_t offset;
    int64_t timestamp_ms; /* 0 or less if unknown */
    struct text key, value;
    /* Optional. Debezium sends an update of a primary key as a delete and an insert; this says whether
     * `origin` is such a delete. It is a function because reading every message's headers is costly. */
    bool (*moves_key)(const void *origin);
    const void *origin;
};

enum log_stop_cause {
    LOG_STOP_REMOVED,    /* retention has removed the offsets */
    LOG_STOP_UNREADABLE, /* their batch is damaged or too large */
    LOG_STOP_REWRITTEN,  /* the log was truncated, compacted or re-created before `offset` */
};

struct log_stop {
    enum log_stop_cause cause;
    int64_t offset;      /* the next that was to be read */
    int64_t next_offset; /* unless REWRITTEN, the first after those that can't be had */
    const char *reason;  /* of UNREADABLE */
    bool is_found_late; /* REWRITTEN: the reading had passed into the new log unnoticed, and skipped its start
                         */
};

struct log_position log_position_after(const struct log_record *record);

/* Stands for a last message that retention had already removed: only another log has one at its offset. */
enum { FINGERPRINT_OF_REMOVED = 1 };

static inline struct log_position log_position_of_oldest(int64_t oldest)
{
    return (struct log_position){oldest, 0, oldest > 0 ? FINGERPRINT_OF_REMOVED : 0};
}

/* Moves forward over offsets that hold no message. */
void log_position_pass(struct log_position *position, int64_t offset);

static inline int64_t log_position_last_offset(struct log_position position)
{
    return position.offset - position.trailing - 1;
}

/* One word: the offset and the trailing count in decimal and the fingerprint in hex, joined by dots. */
struct log_position_text {
    char text[52];
};

struct log_position_text log_position_format(struct log_position position);
/* Reads the start of `text`. An offset alone is a position too. */
bool log_position_parse(const char *text, struct log_position *position);

/* The binlog counts as one partition of a topic whose name starts so, which Kafka allows to no topic. */
#define BINLOG_TOPIC "binlog/"

static inline bool log_is_binlog(struct text topic)
{
    return text_starts_with(topic, TEXT(BINLOG_TOPIC));
}

enum { PARTITION_NAME_SIZE = 272 };

/* Writes "topic:partition" and returns `name`. */
const char *partition_name_format(char name[PARTITION_NAME_SIZE], const char *topic, int32_t partition);
