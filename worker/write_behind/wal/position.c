#include "worker/write_behind/wal/position.h"

#include "common/fingerprint.h"

enum { DIGEST_BITS = 31, DIGEST_MASK = 0x7fffffff };

static int64_t digest_of(uint64_t fingerprint)
{
    return (int64_t)(fingerprint % DIGEST_MASK) + 1;
}

/* The epoch's digest, and below it the anchor. Either is 0 if there is none. */
static int64_t digests_of(const struct position *position)
{
    return position->fingerprint == 0 && position->timestamp_ms < 0 ? -position->timestamp_ms : 0;
}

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
    bool are_other_epochs =
        position_is_epoch_start(a) && position_is_epoch_start(b) && a->timestamp_ms != b->timestamp_ms;
    return position_compare(a, b) == 0 && !are_other_epochs &&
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
                             .timestamp_ms = -(digest_of(identity) << DIGEST_BITS)};
}

bool position_is_epoch_start(const struct position *position)
{
    return digests_of(position) > DIGEST_MASK;
}

void position_set_anchor(struct position *position, uint64_t fingerprint)
{
    position->timestamp_ms -= fingerprint != 0 ? digest_of(fingerprint) : 0;
}

bool position_has_anchor(const struct position *position)
{
    return (digests_of(position) & DIGEST_MASK) != 0;
}

bool position_is_anchored_at(const struct position *position, uint64_t fingerprint)
{
    return (digests_of(position) & DIGEST_MASK) == digest_of(fingerprint);
}
