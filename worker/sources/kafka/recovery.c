#include "worker/sources/kafka/recovery.h"

#include "worker/rules/topics.h"
#include "worker/sources/kafka/tokens.h"

static enum recovery_action enter(struct recovery *recovery, enum recovery_state state,
                                  enum recovery_action action)
{
    recovery->state = state;
    return action;
}

enum recovery_action recovery_on_offsets(struct recovery *recovery, const struct kafka_offsets *offsets,
                                         const struct log_position *start, struct offset_tracker *model)
{
    int64_t newest_ms = progress_log_parse_newest_ms(offsets->metadata);
    if (newest_ms != recovery->newest_ms) { /* the next look-up asks about it */
        recovery->newest_ms = newest_ms;
        return RECOVERY_LOCATE;
    }
    *model = (struct offset_tracker){.token = kafka_token_of(log_position_of_oldest(offsets->oldest))};
    if (recovery->state == RECOVERY_RELOCATING ||
        (newest_ms > 0 && offsets->since == offsets->oldest && offsets->oldest < offsets->committed)) {
        model->log.owes_sweep = true;
    } else if (offsets->committed != KAFKA_NO_COMMIT) {
        model->token = progress_log_parse(&model->log, offsets->committed, offsets->metadata);
        return enter(recovery, RECOVERY_READING, RECOVERY_RESUME);
    } else if (start) {
        model->token = kafka_token_of(*start);
    } else {
        return RECOVERY_WAIT;
    }
    model->origin = model->token.offset;
    return enter(recovery, RECOVERY_READING, RECOVERY_RESTART);
}

enum recovery_action recovery_on_stop(struct recovery *recovery, const struct offset_tracker *tracker,
                                      const struct log_stop *stop, struct offset_tracker *model)
{
    if (stop->cause != LOG_STOP_REWRITTEN && recovery->state == RECOVERY_READING)
        return RECOVERY_PASS_GAP;
    *model = (struct offset_tracker){.log = tracker->log};
    model->log.owes_sweep = true; /* nothing tells whether what was cut off had all been read */
    model->log.contents &= ~(unsigned)TOPIC_HOLDS_NAMED_TABLE; /* or that it serves the same purpose */
    /* Recent places would be found unchanged, since they are in the new log. */
    const struct resume_token *earlier =
        progress_log_rewind(&model->log, stop->is_found_late ? 0 : tracker->position);
    if (!earlier)
        return enter(recovery, RECOVERY_RELOCATING, RECOVERY_LOCATE);
    if (model->log.witness.offset > earlier->offset)
        model->log.witness = *earlier;
    model->token = *earlier;
    model->rewound_to = earlier->offset;
    model->origin = MIN(tracker->origin, earlier->offset);
    return enter(recovery, RECOVERY_REWINDING, RECOVERY_RESTART);
}

void recovery_on_checked(struct recovery *recovery)
{
    enter(recovery, RECOVERY_READING, RECOVERY_WAIT);
}
