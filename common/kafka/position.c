#include "common/kafka/position.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/fingerprint.h"

struct kafka_position kafka_position_after(const rd_kafka_message_t *message)
{
    int64_t offset = message->offset + 1;
    return (struct kafka_position){
        .offset = offset,
        .fingerprint = fingerprint_of((uint64_t)offset, 0, rd_kafka_message_timestamp(message, NULL),
                                      (struct text){message->payload, message->len}),
    };
}

void kafka_position_pass(struct kafka_position *position, int64_t offset)
{
    if (offset <= position->offset)
        return;
    int64_t trailing = position->trailing + (offset - position->offset);
    position->offset = offset;
    position->fingerprint = trailing <= UINT32_MAX ? position->fingerprint : 0;
    position->trailing = position->fingerprint != 0 ? (uint32_t)trailing : 0;
}

struct kafka_position_text kafka_position_format(struct kafka_position position)
{
    struct kafka_position_text word;
    g_snprintf(word.text, sizeof word.text, "%" PRId64 ".%" PRIu32 ".%" PRIx64, position.offset,
               position.trailing, position.fingerprint);
    return word;
}

bool kafka_position_parse(const char *text, struct kafka_position *position)
{
    *position = (struct kafka_position){0};
    return sscanf(text, "%18" SCNd64 ".%10" SCNu32 ".%16" SCNx64, &position->offset, &position->trailing,
                  &position->fingerprint) >= 1 &&
           position->offset >= 0 && (position->fingerprint == 0 || position->trailing < position->offset);
}
