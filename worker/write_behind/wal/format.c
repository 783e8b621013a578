#include "worker/write_behind/wal/format.h"

#include <string.h>
#include <xxhash.h>

static const uint8_t SEGMENT_MAGIC[8] = {'C', 'W', 'W', 'A', 'L', '\r', '\n', 0x1a};
static const uint8_t RECORD_MAGIC[4] = {0xc7, 'W', 'R', WAL_VERSION};

enum { SEGMENT_VERSION = 8, SEGMENT_CHECKSUM = 16 };

enum {
    RECORD_CHECKSUM = 4,
    RECORD_NAME_SIZE = 12, /* the checksum covers everything from here to the end of the name */
    RECORD_MESSAGE_COUNT = 16,
    RECORD_BODY_SIZE = 20,
    RECORD_BODY_CHECKSUM = 24,
    RECORD_RECEIVED = 32,
    RECORD_BEFORE = 40,
    RECORD_AFTER = 84,
};

enum {
    POSITION_KNOWN = 0,
    POSITION_EPOCH = 4,
    POSITION_MAJOR = 8,
    POSITION_MINOR = 16,
    POSITION_FINGERPRINT = 24,
    POSITION_TIMESTAMP = 32,
    POSITION_TRAILING = 40,
};

/* In the first word of the position after a record, which release 0.1.0 only compares with zero. */
enum { WRITER_KEEPS_HISTORY = 2, CONTESTED = 4 };

enum { MESSAGE_MAJOR = 0, MESSAGE_MINOR = 8, MESSAGE_TIMESTAMP = 16, MESSAGE_LENGTH = 24 };

static void put32(uint8_t *at, uint32_t value)
{
    value = GUINT32_TO_LE(value);
    memcpy(at, &value, sizeof value);
}

static void put64(uint8_t *at, uint64_t value)
{
    value = GUINT64_TO_LE(value);
    memcpy(at, &value, sizeof value);
}

static uint32_t get32(const uint8_t *at)
{
    uint32_t value = 0;
    memcpy(&value, at, sizeof value);
    return GUINT32_FROM_LE(value);
}

static uint64_t get64(const uint8_t *at)
{
    uint64_t value = 0;
    memcpy(&value, at, sizeof value);
    return GUINT64_FROM_LE(value);
}

static void put_position(uint8_t *at, const struct position *position)
{
    put32(at + POSITION_KNOWN, position->known);
    put32(at + POSITION_EPOCH, position->epoch);
    put64(at + POSITION_MAJOR, position->major);
    put64(at + POSITION_MINOR, position->minor);
    put64(at + POSITION_FINGERPRINT, position->fingerprint);
    put64(at + POSITION_TIMESTAMP, (uint64_t)position->timestamp_ms);
    put32(at + POSITION_TRAILING, position->trailing);
}

static struct position get_position(const uint8_t *at)
{
    if (get32(at + POSITION_KNOWN) == 0)
        return (struct position){0};
    return (struct position){
        .known = true,
        .epoch = get32(at + POSITION_EPOCH),
        .major = get64(at + POSITION_MAJOR),
        .minor = get64(at + POSITION_MINOR),
        .fingerprint = get64(at + POSITION_FINGERPRINT),
        .timestamp_ms = (int64_t)get64(at + POSITION_TIMESTAMP),
        .trailing = get32(at + POSITION_TRAILING),
    };
}

void wal_format_segment_header(uint8_t header[WAL_SEGMENT_HEADER_SIZE])
{
    memset(header, 0, WAL_SEGMENT_HEADER_SIZE);
    memcpy(header, SEGMENT_MAGIC, sizeof SEGMENT_MAGIC);
    put32(header + SEGMENT_VERSION, WAL_VERSION);
    put64(header + SEGMENT_CHECKSUM, XXH3_64bits(header, SEGMENT_CHECKSUM));
}

uint32_t wal_format_segment_version(const uint8_t header[WAL_SEGMENT_HEADER_SIZE])
{
    bool intact = memcmp(header, SEGMENT_MAGIC, sizeof SEGMENT_MAGIC) == 0 &&
                  get64(header + SEGMENT_CHECKSUM) == XXH3_64bits(header, SEGMENT_CHECKSUM);
    return intact ? get32(header + SEGMENT_VERSION) : 0;
}

void wal_format_add_message(GByteArray *body, const struct source_message *message)
{
    uint8_t header[WAL_MESSAGE_HEADER_SIZE];
    put64(header + MESSAGE_MAJOR, message->major);
    put64(header + MESSAGE_MINOR, message->minor);
    put64(header + MESSAGE_TIMESTAMP, (uint64_t)message->timestamp_ms);
    put32(header + MESSAGE_LENGTH, (uint32_t)message->length);
    g_byte_array_append(body, header, sizeof header);
    g_byte_array_append(body, (const uint8_t *)message->bytes, (guint)message->length);
}

void wal_format_add_record(GByteArray *out, const struct wal_record *record)
{
    uint8_t header[WAL_RECORD_HEADER_SIZE] = {0};
    uint32_t name_size = (uint32_t)strlen(record->source);
    memcpy(header, RECORD_MAGIC, sizeof RECORD_MAGIC);
    put32(header + RECORD_NAME_SIZE, name_size | ~name_size << 16);
    put32(header + RECORD_MESSAGE_COUNT, record->message_count);
    put32(header + RECORD_BODY_SIZE, record->body_size);
    put64(header + RECORD_BODY_CHECKSUM, XXH3_64bits(record->body, record->body_size));
    put64(header + RECORD_RECEIVED, (uint64_t)record->received_ms);
    put_position(header + RECORD_BEFORE, &record->before);
    put_position(header + RECORD_AFTER, &record->after);
    if (record->after.known)
        header[RECORD_AFTER + POSITION_KNOWN] |=
            WRITER_KEEPS_HISTORY | (record->is_contested ? CONTESTED : 0);
    g_byte_array_append(out, header, sizeof header);
    g_byte_array_append(out, (const uint8_t *)record->source, name_size);
    g_byte_array_append(out, record->body, record->body_size);
}

/* It is stored with its complement, because it is needed before the checksum can be verified: a damaged one
 * that reached past the end of the file would pass for a torn write. */
static size_t name_size_of(const uint8_t *bytes)
{
    uint32_t both = get32(bytes + RECORD_NAME_SIZE);
    return (both & 0xffff) == ~both >> 16 ? both & 0xffff : SIZE_MAX;
}

/* The offset is the seed, so that a copy of a record inside a message is never taken for a record. */
static uint64_t header_checksum(const uint8_t *bytes, uint64_t offset)
{
    size_t size = WAL_RECORD_HEADER_SIZE - RECORD_NAME_SIZE + name_size_of(bytes);
    return XXH3_64bits_withSeed(bytes + RECORD_NAME_SIZE, size, offset);
}

size_t wal_format_place_record(uint8_t *bytes, uint64_t offset)
{
    put64(bytes + RECORD_CHECKSUM, header_checksum(bytes, offset));
    return WAL_RECORD_HEADER_SIZE + name_size_of(bytes) + get32(bytes + RECORD_BODY_SIZE);
}

enum wal_header_state wal_format_read_header(const uint8_t *bytes, size_t available, uint64_t offset,
                                             struct wal_record *record, char name[SOURCE_NAME_MAX + 1])
{
    if (memcmp(bytes, RECORD_MAGIC, MIN(available, sizeof RECORD_MAGIC)) != 0)
        return WAL_HEADER_DAMAGED;
    if (available < WAL_RECORD_HEADER_SIZE)
        return WAL_HEADER_INCOMPLETE;
    size_t name_size = name_size_of(bytes);
    if (name_size > SOURCE_NAME_MAX || get32(bytes + RECORD_BODY_SIZE) > WAL_BODY_MAX)
        return WAL_HEADER_DAMAGED;
    if (available < WAL_RECORD_HEADER_SIZE + name_size)
        return WAL_HEADER_INCOMPLETE;
    if (get64(bytes + RECORD_CHECKSUM) != header_checksum(bytes, offset))
        return WAL_HEADER_DAMAGED;
    memcpy(name, bytes + WAL_RECORD_HEADER_SIZE, name_size);
    name[name_size] = '\0';
    *record = (struct wal_record){
        .source = name,
        .is_contested = bytes[RECORD_AFTER + POSITION_KNOWN] & CONTESTED,
        .predates_history = !(bytes[RECORD_AFTER + POSITION_KNOWN] & WRITER_KEEPS_HISTORY),
        .before = get_position(bytes + RECORD_BEFORE),
        .after = get_position(bytes + RECORD_AFTER),
        .received_ms = (int64_t)get64(bytes + RECORD_RECEIVED),
        .message_count = get32(bytes + RECORD_MESSAGE_COUNT),
        .body_size = get32(bytes + RECORD_BODY_SIZE),
        .body_checksum = get64(bytes + RECORD_BODY_CHECKSUM),
    };
    bool sensible =
        strlen(name) == name_size && source_name_kind(name) != SOURCE_INVALID && record->after.known;
    return sensible ? WAL_HEADER_VALID : WAL_HEADER_DAMAGED;
}

size_t wal_format_body_offset(const struct wal_record *record)
{
    return WAL_RECORD_HEADER_SIZE + strlen(record->source);
}

size_t wal_format_record_size(const struct wal_record *record)
{
    return wal_format_body_offset(record) + record->body_size;
}

bool wal_format_next_message(const struct wal_record *record, size_t *offset, struct source_message *message)
{
    size_t left = record->body_size - *offset;
    if (left < WAL_MESSAGE_HEADER_SIZE)
        return false;
    const uint8_t *at = record->body + *offset;
    size_t length = get32(at + MESSAGE_LENGTH);
    if (length > left - WAL_MESSAGE_HEADER_SIZE)
        return false;
    *message = (struct source_message){
        .major = get64(at + MESSAGE_MAJOR),
        .minor = get64(at + MESSAGE_MINOR),
        .timestamp_ms = (int64_t)get64(at + MESSAGE_TIMESTAMP),
        .bytes = (const char *)at + WAL_MESSAGE_HEADER_SIZE,
        .length = length,
    };
    *offset += WAL_MESSAGE_HEADER_SIZE + length;
    return true;
}

bool wal_format_body_is_intact(const struct wal_record *record)
{
    if (XXH3_64bits(record->body, record->body_size) != record->body_checksum)
        return false;
    size_t offset = 0;
    uint32_t count = 0;
    for (struct source_message message; wal_format_next_message(record, &offset, &message);)
        count++;
    return offset == record->body_size && count == record->message_count;
}

int64_t wal_format_first_timestamp_ms(const struct wal_record *record)
{
    size_t offset = 0;
    struct source_message first;
    if (!wal_format_next_message(record, &offset, &first) || first.timestamp_ms <= 0)
        return record->received_ms;
    return MIN(first.timestamp_ms, record->received_ms);
}
