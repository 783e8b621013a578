/* The bytes of the WAL, as docs/internals/write-behind.md describes them. No I/O. */
#pragma once

#include "worker/write_behind/wal/position.h"
#include "worker/write_behind/wal/source_name.h"

#include <glib.h>

enum {
    WAL_VERSION = 1,
    WAL_SEGMENT_HEADER_SIZE = 24,
    WAL_RECORD_HEADER_SIZE = 128,
    WAL_MESSAGE_HEADER_SIZE = 28,
    WAL_MESSAGE_MAX = 32 << 20,
    WAL_BODY_MAX = 64 << 20,
};

/* Consecutive messages of one source. A record with none only moves the position. */
struct wal_record {
    const char *source;
    struct position before;
    struct position after; /* its epoch is that of the messages */
    int64_t received_ms;   /* wall clock, when the worker read the first message */
    uint32_t message_count;
    uint32_t body_size;
    uint64_t body_checksum;
    const uint8_t *body;
    /* It was read soon after a start or an outage, so another reader may have been further on. With no
     * messages: the source lacked the one before it. */
    bool is_contested;
    bool predates_history; /* when read: it was written by a release that keeps none */
};

enum wal_header_state { WAL_HEADER_VALID, WAL_HEADER_INCOMPLETE, WAL_HEADER_DAMAGED };

void wal_format_segment_header(uint8_t header[WAL_SEGMENT_HEADER_SIZE]);

/* The version that a segment's header states, or 0 if it is damaged. */
uint32_t wal_format_segment_version(const uint8_t header[WAL_SEGMENT_HEADER_SIZE]);

/* Adds a message of at most WAL_MESSAGE_MAX bytes to a record's body. */
void wal_format_add_message(GByteArray *body, const struct source_message *message);

/* Adds a whole record. It is not valid until wal_format_place_record has been called on it. */
void wal_format_add_record(GByteArray *out, const struct wal_record *record);

/* Ties an added record to its offset in its segment, and returns the record's size. */
size_t wal_format_place_record(uint8_t *bytes, uint64_t offset);

/* Reads the header of the record at `offset` in its segment, of which `available` bytes are at `bytes`.
 * The source's name is copied to `name`. The body is left unset. */
enum wal_header_state wal_format_read_header(const uint8_t *bytes, size_t available, uint64_t offset,
                                             struct wal_record *record, char name[SOURCE_NAME_MAX + 1]);

/* The bytes before the body, and in all. */
size_t wal_format_body_offset(const struct wal_record *record);
size_t wal_format_record_size(const struct wal_record *record);

/* Whether the body has the stated checksum and holds exactly the stated number of messages. */
bool wal_format_body_is_intact(const struct wal_record *record);

/* Reads the message at *offset in the body and steps past it. False at the end. */
bool wal_format_next_message(const struct wal_record *record, size_t *offset, struct source_message *message);

/* When the record's first message was produced, or read if that is earlier or unknown. Needs the body. */
int64_t wal_format_first_timestamp_ms(const struct wal_record *record);
