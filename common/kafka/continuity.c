#include "common/kafka/continuity.h"

#include <glib.h>
#include <librdkafka/rdkafka.h>

enum { LOOK_BACK_GROWTH = 16, LONGEST_SHORT_MS = 35000 };

static void enter(struct continuity *continuity, enum continuity_stage stage, int64_t fetch_offset)
{
    continuity->stage = stage;
    continuity->fetch_offset = fetch_offset;
    continuity->learned = (struct log_position){0};
    if (stage == CONTINUITY_READING)
        continuity->short_since_ms = 0;
}

void continuity_begin(struct continuity *continuity)
{
    const struct log_position position = continuity->position;
    /* Where retention has left nothing before the position, one fetch shows that this is still so. */
    if (position.fingerprint != 0 && position.offset == continuity->oldest)
        enter(continuity, CONTINUITY_LOCATING, position.offset);
    else if (position.fingerprint != 0)
        enter(continuity, CONTINUITY_COMPARING, log_position_last_offset(position));
    else if (position.offset > 0 && !continuity->is_unchecked)
        enter(continuity, CONTINUITY_LEARNING, position.offset - 1);
    else
        enter(continuity, CONTINUITY_READING, position.offset);
}

void continuity_on_refusal(struct continuity *continuity)
{
    if (continuity->stage == CONTINUITY_READING)
        continuity->refused_offset = continuity->position.offset;
    else if (continuity->fetch_offset != RD_KAFKA_OFFSET_BEGINNING)
        continuity->refused_offset = continuity->fetch_offset;
    enter(continuity, CONTINUITY_LOCATING, RD_KAFKA_OFFSET_BEGINNING);
}

bool continuity_has_strayed(const struct continuity *continuity, int64_t offset, bool is_end, int64_t oldest)
{
    const struct log_position position = continuity->position;
    bool is_reading = continuity->stage == CONTINUITY_READING;
    int64_t wanted = is_reading ? position.offset : continuity->fetch_offset;
    return wanted != RD_KAFKA_OFFSET_BEGINNING &&
           (oldest > wanted || (!is_end && offset < wanted - (is_reading ? position.trailing : 0)));
}

static enum continuity_step begin_reading(struct continuity *continuity, enum continuity_step step)
{
    continuity->stage = CONTINUITY_READING;
    continuity->short_since_ms = 0;
    return step;
}

/* The fetch has come to the position. It began at transaction markers if it brought no message before. */
static enum continuity_step finish_learning(struct continuity *continuity, int64_t oldest,
                                            enum continuity_step step)
{
    int64_t offset = continuity->position.offset, from = continuity->fetch_offset;
    if (continuity->learned.fingerprint == 0 && from > MAX(oldest, 0)) {
        enter(continuity, CONTINUITY_LEARNING, MAX(offset - (offset - from) * LOOK_BACK_GROWTH, 0));
        return CONTINUITY_FETCH;
    }
    continuity->position = continuity->learned;
    if (continuity->learned.fingerprint == 0 && from > 0)
        continuity->position = (struct log_position){.offset = from, .fingerprint = FINGERPRINT_OF_REMOVED};
    log_position_pass(&continuity->position, offset);
    return begin_reading(continuity, step);
}

/* Returns DELIVER if the fetch from the oldest offset can go on, in the stage that this sets. */
static enum continuity_step locate(struct continuity *continuity, int64_t oldest)
{
    bool was_refused = continuity->fetch_offset == RD_KAFKA_OFFSET_BEGINNING;
    continuity->oldest = oldest;
    if (oldest < (was_refused ? 0 : continuity->position.offset)) {
        continuity_begin(continuity);
        return CONTINUITY_FETCH;
    }
    if (was_refused && oldest <= continuity->refused_offset) /* so it lay past the end */
        return CONTINUITY_REWRITTEN;
    if (oldest > continuity->position.offset)
        return CONTINUITY_GAP;
    enter(continuity, continuity->position.fingerprint != 0 ? CONTINUITY_READING : CONTINUITY_LEARNING,
          oldest);
    return CONTINUITY_DELIVER;
}

enum continuity_step continuity_on_message(struct continuity *continuity, struct log_position after,
                                           int64_t oldest)
{
    enum continuity_step step =
        continuity->stage == CONTINUITY_LOCATING ? locate(continuity, oldest) : CONTINUITY_DELIVER;
    if (step != CONTINUITY_DELIVER || continuity->stage == CONTINUITY_READING)
        return step;
    const struct log_position position = continuity->position;
    if (continuity->stage == CONTINUITY_COMPARING)
        return after.offset == position.offset - position.trailing &&
                       after.fingerprint == position.fingerprint
                   ? begin_reading(continuity, CONTINUITY_PASS)
                   : CONTINUITY_REWRITTEN;
    if (after.offset > position.offset)
        return finish_learning(continuity, oldest, CONTINUITY_DELIVER);
    continuity->learned = after;
    return after.offset == position.offset ? finish_learning(continuity, oldest, CONTINUITY_PASS)
                                           : CONTINUITY_SKIP;
}

/* A new leader hides its last messages until its followers have them, or for replica.lag.time.max.ms (30 s).
 * So an end before the position counts only if it lasts longer. */
static enum continuity_step meet_early_end(struct continuity *continuity, int64_t now_ms)
{
    if (continuity->short_since_ms == 0)
        continuity->short_since_ms = now_ms;
    return now_ms - continuity->short_since_ms < LONGEST_SHORT_MS ? CONTINUITY_SKIP : CONTINUITY_REWRITTEN;
}

enum continuity_step continuity_on_end(struct continuity *continuity, int64_t end, int64_t oldest,
                                       int64_t now_ms)
{
    enum continuity_step step =
        continuity->stage == CONTINUITY_LOCATING ? locate(continuity, oldest) : CONTINUITY_DELIVER;
    if (step != CONTINUITY_DELIVER || continuity->stage == CONTINUITY_READING)
        return step;
    if (continuity->stage == CONTINUITY_COMPARING)
        return end > continuity->fetch_offset ? CONTINUITY_REWRITTEN : meet_early_end(continuity, now_ms);
    return end < continuity->position.offset ? meet_early_end(continuity, now_ms)
                                             : finish_learning(continuity, oldest, CONTINUITY_DELIVER);
}
