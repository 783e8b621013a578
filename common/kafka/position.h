#pragma once

#include <librdkafka/rdkafka.h>
#include <stdbool.h>

/* A place in a partition. An offset alone means nothing once the log has been truncated or its topic
 * re-created, so a position also names the last message before it. If Kafka still has that message, the log
 * is the same up to there. */
struct kafka_position {
    int64_t offset;       /* the next to read */
    uint32_t trailing;    /* offsets after the last message that hold none, such as transaction markers */
    uint64_t fingerprint; /* of the last message; 0 if that is unknown */
};

/* Stands for a last message that retention had already removed: only another log has one at its offset. */
enum { KAFKA_FINGERPRINT_OF_REMOVED = 1 };

struct kafka_position kafka_position_after(const rd_kafka_message_t *message);

/* Moves forward over offsets that hold no message. */
void kafka_position_pass(struct kafka_position *position, int64_t offset);

static inline int64_t kafka_position_last_offset(struct kafka_position position)
{
    return position.offset - position.trailing - 1;
}

/* One word: the offset and the trailing count in decimal and the fingerprint in hex, joined by dots. */
struct kafka_position_text {
    char text[52];
};

struct kafka_position_text kafka_position_format(struct kafka_position position);
/* Reads the start of `text`. An offset alone is a position too. */
bool kafka_position_parse(const char *text, struct kafka_position *position);
