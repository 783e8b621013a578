/* A place in a source of writes: a Kafka partition or a Redis stream. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The place just after a message. All zeros means "nowhere yet", which sorts before every other place. */
struct position {
    bool known;
    uint32_t epoch;       /* rises when the source's numbering starts again */
    uint64_t major;       /* Kafka: the next offset to read. Stream: the milliseconds of the last id read */
    uint64_t minor;       /* Stream: the sequence number of that id */
    uint64_t fingerprint; /* of the last message before this place; 0 when that message is unknown */
    int64_t timestamp_ms; /* of that message. With no fingerprint it may be negative, and hold two digests */
    uint32_t trailing;    /* Kafka offsets after that message that hold none, such as transaction markers */
};

/* A message, with the place just after it. */
struct source_message {
    uint64_t major;
    uint64_t minor;
    int64_t timestamp_ms;
    const char *bytes;
    size_t length;
};

/* Negative, zero or positive, by epoch and then by number. */
int position_compare(const struct position *a, const struct position *b);

/* As position_compare, but whatever the epochs. */
int position_compare_numbers(const struct position *a, const struct position *b);

/* Whether both come after the very same message. False when either has no fingerprint. */
bool position_shares_message(const struct position *a, const struct position *b);

/* Whether they are the same place, with nothing that contradicts that. */
bool position_agrees(const struct position *a, const struct position *b);

/* Whether it is above `from` and not above `to`, whatever the epochs. */
bool position_is_within(const struct position *place, const struct position *from, const struct position *to);

/* The major number just after the last message, leaving out the empty offsets that follow it. */
uint64_t position_last_major(const struct position *position);

struct position position_after(const struct source_message *message, uint32_t epoch);

/* The start of the epoch after `end`. Two logs can come to the same epoch and number, as when a MySQL
 * failover forgets the first, so the start has a digest of where the last epoch ended. */
struct position position_begin_epoch(const struct position *end, uint64_t major, uint64_t minor);
bool position_is_epoch_start(const struct position *position);

/* The start of an epoch and an operator's checkpoint have no fingerprint, since they join any WAL that passes
 * them. A digest of the message before them still shows a reader whether its source is the one that was
 * meant. */
void position_set_anchor(struct position *position, uint64_t fingerprint);
bool position_has_anchor(const struct position *position);
bool position_is_anchored_at(const struct position *position, uint64_t fingerprint);
