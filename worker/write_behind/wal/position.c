#include "worker/write_behind/wal/position.h"

#include "common/fingerprint.h"

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

int position_compare_numbers(const struct position *a, const struct position *b)
{
    return a->major != b->major ? compare(a->major, b->major) : compare(a->minor, b->minor);
}

int position_compare(const struct position *a, const struct position *b)
{
    if (a->known != b->known)
        return compare(a->known, b->known);
    return a->epoch != b->epoch ? compare(a->epoch, b->epoch) : position_compare_numbers(a, b);
}

bool position_shares_message(const struct position *a, const struct position *b)
{
    return a->fingerprint != 0 && a->fingerprint == b->fingerprint;
}

bool position_agrees(const struct position *a, const struct position *b)
{
    bool are_epoch_starts =
        a->fingerprint == 0 && b->fingerprint == 0 && a->timestamp_ms < 0 && b->timestamp_ms < 0;
    return position_compare(a, b) == 0 && (!are_epoch_starts || a->timestamp_ms == b->timestamp_ms) &&
           (a->fingerprint == b->fingerprint || a->fingerprint == 0 || b->fingerprint == 0);
}

bool position_is_within(const struct position *place, const struct position *from, const struct position *to)
{
    return position_compare_numbers(from, place) < 0 && position_compare_numbers(place, to) <= 0;
}

uint64_t position_last_major(const struct position *position)
{
    return position->major - position->trailing;
}

struct position position_after(const struct source_message *message, uint32_t epoch)
{
    return (struct position){
        .known = true,
        .epoch = epoch,
        .major = message->major,
        .minor = message->minor,
        .fingerprint = fingerprint_of(message->major, message->minor, message->timestamp_ms,
                                      (struct text){message->bytes, message->length}),
        .timestamp_ms = message->timestamp_ms,
    };
}

struct position position_begin_epoch(const struct position *end, uint64_t major, uint64_t minor)
{
    uint64_t identity = end->fingerprint != 0
                            ? end->fingerprint
                            : fingerprint_of(end->major, end->minor, end->timestamp_ms, TEXT(""));
    return (struct position){.known = true,
                             .epoch = end->epoch + 1,
                             .major = major,
                             .minor = minor,
                             .timestamp_ms = -1 - (int64_t)(identity >> 2)};
}
