/* The rule for whether a partition is still the log that was read. No I/O.
 *
 * Each fetch begins one message early, and that message must be the one that the position names. The broker
 * sends it together with those that follow, so they are from the same log. */
#pragma once

#include "common/log_position.h"

enum continuity_stage {
    CONTINUITY_COMPARING, /* fetches the last message, to compare it */
    CONTINUITY_LEARNING,  /* the last message is unknown: fetches it, for later comparisons */
    CONTINUITY_LOCATING,  /* the broker refused the offset: fetches the oldest, to see on which side it lay */
    CONTINUITY_READING,
};

struct continuity {
    struct log_position position; /* after the last message delivered */
    enum continuity_stage stage;
    int64_t fetch_offset;
    int64_t refused_offset;
    int64_t oldest;         /* of the log, when it was last located */
    int64_t short_since_ms; /* while the log ends before the position; fetch again now and then. Else 0 */
    bool is_unchecked;      /* the position is taken as it is, until the first message */
    struct log_position learned; /* after the latest message seen while learning */
};

enum continuity_step {
    CONTINUITY_SKIP,      /* the message or end lies before the position */
    CONTINUITY_PASS,      /* the position is good, and this is the message before it */
    CONTINUITY_DELIVER,   /* the position is good, and this follows it */
    CONTINUITY_FETCH,     /* drop what was fetched, and fetch from `fetch_offset` */
    CONTINUITY_GAP,       /* retention has removed offsets from the position on */
    CONTINUITY_REWRITTEN, /* the log was truncated, or its topic re-created */
};

/* Starts, or starts again, from the position. A fetch from `fetch_offset` must follow. */
void continuity_begin(struct continuity *continuity);

/* For what a fetch brings while the stage is not READING. `after` is the position after the message. `oldest`
 * is the log's first offset according to that fetch, or negative if unknown. */
enum continuity_step continuity_on_message(struct continuity *continuity, struct log_position after,
                                           int64_t oldest);
enum continuity_step continuity_on_end(struct continuity *continuity, int64_t end, int64_t oldest,
                                       int64_t now_ms);

/* Whether a fetch that brings this message or end has left its course, and must begin again. When a partition
 * is moved while librdkafka looks up its oldest offset, the late answer sends the new fetch there. */
bool continuity_has_strayed(const struct continuity *continuity, int64_t offset, bool is_end, int64_t oldest);

/* The broker doesn't have the offset. A fetch from `fetch_offset` must follow. */
void continuity_on_refusal(struct continuity *continuity);
