#include "common/log_position.h"

#include <glib.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/fingerprint.h"

struct log_position log_position_after(const struct log_record *record)
{
    int64_t offset = record->offset + 1;
    return (struct log_position){offset, 0,
                                 fingerprint_of((uint64_t)offset, 0, record->timestamp_ms, record->value)};
}

void log_position_pass(struct log_position *position, int64_t offset)
{
    if (offset <= position->offset)
        return;
    int64_t trailing = position->trailing + (offset - position->offset);
    position->offset = offset;
    position->fingerprint = trailing <= UINT32_MAX ? position->fingerprint : 0;
    position->trailing = position->fingerprint != 0 ? (uint32_t)trailing : 0;
}

struct log_position_text log_position_format(struct log_position position)
{
    struct log_position_text word;
    g_snprintf(word.text, sizeof word.text, "%" PRId64 ".%" PRIu32 ".%" PRIx64, position.offset,
               position.trailing, position.fingerprint);
    return word;
}

bool log_position_parse(const char *text, struct log_position *position)
{
    *position = (struct log_position){0};
    return sscanf(text, "%18" SCNd64 ".%10" SCNu32 ".%16" SCNx64, &position->offset, &position->trailing,
                  &position->fingerprint) >= 1 &&
           position->offset >= 0 && (position->fingerprint == 0 || position->trailing < position->offset);
}

const char *partition_name_format(char name[PARTITION_NAME_SIZE], const char *topic, int32_t partition)
{
    g_snprintf(name, PARTITION_NAME_SIZE, "%s:%d", topic, partition);
    return name;
}
