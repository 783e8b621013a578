#include "worker/write_behind/follow.h"

bool follow_is_covered(const struct wal_record *record, const struct position *checkpoint)
{
    return checkpoint->known && record->after.epoch <= checkpoint->epoch &&
           position_compare_numbers(&record->after, checkpoint) <= 0;
}

/* Steps *first past the messages at or below the checkpoint, and returns the place that it reached. */
static struct position skip_covered(const struct wal_record *record, const struct position *checkpoint,
                                    size_t *first)
{
    struct source_message message;
    struct source_message last = {0};
    for (size_t next = 0; wal_format_next_message(record, &next, &message); *first = next) {
        struct position place = {.major = message.major, .minor = message.minor};
        if (position_compare_numbers(&place, checkpoint) > 0)
            break;
        last = message;
    }
    return *first > 0 ? position_after(&last, record->after.epoch) : record->before;
}

static bool joins(const struct position *place, const struct position *checkpoint)
{
    if (!place->known || !checkpoint->known)
        return place->known == checkpoint->known;
    if (position_agrees(place, checkpoint))
        return true;
    /* An operator's checkpoint may lie between two messages. */
    return checkpoint->fingerprint == 0 && place->epoch == checkpoint->epoch &&
           position_compare(place, checkpoint) < 0;
}

enum follow_verdict follow_record(const struct wal_record *record, const struct position *checkpoint,
                                  size_t *first)
{
    *first = 0;
    if (follow_is_covered(record, checkpoint))
        return FOLLOW_COVERED;
    struct position place = checkpoint->known ? skip_covered(record, checkpoint, first) : record->before;
    /* A reader that started while MySQL was away can't know the epoch, and one that lost its source may have
     * begun an epoch that the next did without. A fingerprint proves the history all the same. */
    if (position_shares_message(&place, checkpoint))
        return FOLLOW_NEXT;
    if (record->after.epoch < checkpoint->epoch)
        return FOLLOW_COVERED;
    return joins(&place, checkpoint) ? FOLLOW_NEXT : FOLLOW_DETACHED;
}
