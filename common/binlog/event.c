#include "common/binlog/event.h"

#include <glib.h>
#include <libdeflate.h>
#include <xxhash.h>

enum { CHECKSUM_SIZE = 4, FLAG_ARTIFICIAL = 0x20, FLAG_IGNORABLE = 0x80 };

enum {
    TYPE_ROTATE = 4,
    TYPE_EXECUTE_LOAD_QUERY = 18,
    TYPE_GTID = 33,
    TYPE_ANONYMOUS_GTID = 34,
    TYPE_MARIADB_GTID = 162,
};

/* The numbers from 160 are MariaDB's. */
static const struct {
    enum binlog_event_kind kind;
    bool has_extra_data; /* as version 2 of the rows events */
    bool is_compressed;
} types[256] = {
    [2] = {.kind = BINLOG_QUERY},
    [3] = {.kind = BINLOG_STOP},
    [TYPE_ROTATE] = {.kind = BINLOG_ROTATE},
    [5] = {.kind = BINLOG_DETAIL},  /* INTVAR */
    [9] = {.kind = BINLOG_DETAIL},  /* APPEND_BLOCK */
    [11] = {.kind = BINLOG_DETAIL}, /* DELETE_FILE */
    [13] = {.kind = BINLOG_DETAIL}, /* RAND */
    [14] = {.kind = BINLOG_DETAIL}, /* USER_VAR */
    [15] = {.kind = BINLOG_FORMAT},
    [16] = {.kind = BINLOG_COMMIT}, /* XID */
    [17] = {.kind = BINLOG_DETAIL}, /* BEGIN_LOAD_QUERY */
    [TYPE_EXECUTE_LOAD_QUERY] = {.kind = BINLOG_QUERY},
    [19] = {.kind = BINLOG_TABLE_MAP},
    [23] = {.kind = BINLOG_INSERT},
    [24] = {.kind = BINLOG_UPDATE},
    [25] = {.kind = BINLOG_DELETE},
    [26] = {.kind = BINLOG_INCIDENT},
    [27] = {.kind = BINLOG_OF_DUMP}, /* HEARTBEAT */
    [29] = {.kind = BINLOG_DETAIL},  /* ROWS_QUERY */
    [30] = {BINLOG_INSERT, .has_extra_data = true},
    [31] = {BINLOG_UPDATE, .has_extra_data = true},
    [32] = {BINLOG_DELETE, .has_extra_data = true},
    [TYPE_GTID] = {.kind = BINLOG_GTID},
    [TYPE_ANONYMOUS_GTID] = {.kind = BINLOG_GTID},
    [35] = {.kind = BINLOG_LIST},   /* PREVIOUS_GTIDS */
    [36] = {.kind = BINLOG_DETAIL}, /* TRANSACTION_CONTEXT */
    [37] = {.kind = BINLOG_DETAIL}, /* VIEW_CHANGE */
    [38] = {.kind = BINLOG_XA_PREPARE},
    [39] = {BINLOG_PARTIAL_UPDATE, .has_extra_data = true},
    [40] = {.kind = BINLOG_PAYLOAD},
    [41] = {.kind = BINLOG_OF_DUMP}, /* HEARTBEAT_V2 */
    [42] = {.kind = BINLOG_GTID},    /* with a tag */
    [160] = {.kind = BINLOG_DETAIL}, /* ANNOTATE_ROWS */
    [161] = {.kind = BINLOG_LIST},   /* BINLOG_CHECKPOINT */
    [TYPE_MARIADB_GTID] = {.kind = BINLOG_GTID},
    [163] = {.kind = BINLOG_LIST},    /* GTID_LIST */
    [164] = {.kind = BINLOG_OF_DUMP}, /* START_ENCRYPTION */
    [165] = {BINLOG_QUERY, .is_compressed = true},
    [166] = {BINLOG_INSERT, .is_compressed = true},
    [167] = {BINLOG_UPDATE, .is_compressed = true},
    [168] = {BINLOG_DELETE, .is_compressed = true},
    [169] = {BINLOG_INSERT, true, true},
    [170] = {BINLOG_UPDATE, true, true},
    [171] = {BINLOG_DELETE, true, true},
};

/* Where the header's fields start. The time is first. */
enum { AT_TYPE = 4, AT_SERVER_ID = 5, AT_SIZE = 9, AT_END = 13, AT_FLAGS = 17 };

static uint32_t word_at(const char *bytes)
{
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return GUINT32_FROM_LE(word);
}

int64_t binlog_file_number(struct text name)
{
    const char *dot = memrchr(name.data, '.', name.size);
    g_autofree char *digits = dot ? g_strndup(dot + 1, (size_t)(name.data + name.size - dot - 1)) : NULL;
    gint64 number;
    return digits && g_ascii_string_to_signed(digits, 10, 1, BINLOG_LAST_FILE, &number, NULL) ? number : 0;
}

uint32_t binlog_event_size(const char *header)
{
    return word_at(header + AT_SIZE);
}

int64_t binlog_event_time_ms(const struct binlog_event *event)
{
    return (int64_t)word_at(event->whole.data) * 1000;
}

bool binlog_event_parse(struct text bytes, struct binlog_event *event, struct error *error)
{
    enum { AT_GTID_FLAGS = 12, GTID_PREPARES_XA = 64 };
    if (bytes.size < BINLOG_HEADER_SIZE || binlog_event_size(bytes.data) != bytes.size)
        return error_set(error, "an event's size differs from the size in its header");
    unsigned type = (unsigned char)bytes.data[AT_TYPE];
    *event =
        (struct binlog_event){.kind = types[type].kind,
                              .type = type,
                              .is_compressed = types[type].is_compressed,
                              .server_id = word_at(bytes.data + AT_SERVER_ID),
                              .whole = bytes,
                              .body = {bytes.data + BINLOG_HEADER_SIZE, bytes.size - BINLOG_HEADER_SIZE}};
    if (event->kind == BINLOG_UNKNOWN && bytes.data[AT_FLAGS] & FLAG_IGNORABLE)
        event->kind = BINLOG_DETAIL;
    event->begins_xa = type == TYPE_MARIADB_GTID && event->body.size > AT_GTID_FLAGS &&
                       event->body.data[AT_GTID_FLAGS] & GTID_PREPARES_XA;
    return true;
}

/* zlib's CRC is slow on short events, and would take a third of the reading's time. */
static bool take_checksum(struct binlog_event *event)
{
    size_t size = event->whole.size - CHECKSUM_SIZE;
    if (event->body.size < CHECKSUM_SIZE ||
        libdeflate_crc32(0, event->whole.data, size) != word_at(event->whole.data + size))
        return false;
    event->body.size -= CHECKSUM_SIZE;
    return true;
}

/* The server sends it at the start of each dump, changed, and with no position unless the dump starts there.
 */
static bool read_format(struct binlog_cursor *cursor, struct binlog_event *event, struct error *error)
{
    enum { VERSION_END = 52, TRAILER_SIZE = 1 + CHECKSUM_SIZE };
    struct text body = event->body;
    if (body.size < VERSION_END + TRAILER_SIZE || cursor->file == 0)
        return error_set(error, "a file's first event is out of place or cut short");
    cursor->is_mariadb = memmem(body.data, VERSION_END, "MariaDB", strlen("MariaDB"));
    cursor->has_checksums = body.data[body.size - TRAILER_SIZE] != 0;
    cursor->file_id = XXH32(event->whole.data, AT_SIZE, 0);
    cursor->time_ms = binlog_event_time_ms(event);
    cursor->has_format = true;
    cursor->has_commit_time = false;
    if (cursor->position == BINLOG_FIRST_POSITION)
        cursor->position += event->whole.size;
    return true;
}

/* Nothing says yet whether it has a checksum. */
static bool read_dump_start(struct binlog_cursor *cursor, struct binlog_event *event, struct error *error)
{
    take_checksum(event);
    struct input input = {.rest = event->body};
    cursor->position = input_number(&input, 8) & UINT32_MAX;
    cursor->file = binlog_file_number(input.rest);
    cursor->has_format = false;
    event->kind = BINLOG_OF_DUMP;
    return (cursor->file > 0 && cursor->position >= BINLOG_FIRST_POSITION) ||
           error_set(error, "the server names a file or a position that no binlog has");
}

static void read_time(struct binlog_cursor *cursor, const struct binlog_event *event)
{
    enum { AT_COMMIT_TIME = 42, COMMIT_TIME_SIZE = 7, COMMIT_TIME_BITS = 55 };
    if (event->kind == BINLOG_GTID) {
        struct input input = {.rest = event->body};
        input_take(&input, AT_COMMIT_TIME);
        uint64_t microseconds = input_number(&input, COMMIT_TIME_SIZE) % (UINT64_C(1) << COMMIT_TIME_BITS);
        cursor->has_commit_time =
            (event->type == TYPE_GTID || event->type == TYPE_ANONYMOUS_GTID) && microseconds > 0;
        cursor->time_ms = (int64_t)(microseconds / 1000);
    }
    if (!cursor->has_commit_time)
        cursor->time_ms = binlog_event_time_ms(event);
}

bool binlog_cursor_read(struct binlog_cursor *cursor, struct text bytes, struct binlog_event *event,
                        struct error *error)
{
    if (!binlog_event_parse(bytes, event, error))
        return false;
    if (event->kind == BINLOG_FORMAT)
        return read_format(cursor, event, error);
    bool is_artificial = bytes.data[AT_FLAGS] & FLAG_ARTIFICIAL;
    if (event->type == TYPE_ROTATE && is_artificial)
        return read_dump_start(cursor, event, error);
    if (event->kind == BINLOG_OF_DUMP || (is_artificial && event->kind == BINLOG_LIST)) {
        event->kind = BINLOG_OF_DUMP;
        return true;
    }
    if (!cursor->has_format)
        return error_set(error, "an event comes before its file's first");
    if (cursor->has_checksums && !take_checksum(event))
        return error_set(error, "an event's checksum is wrong");
    /* The header has only 32 bits of its end, and MariaDB 11.4 leaves even those out within a transaction. */
    uint32_t end = word_at(bytes.data + AT_END);
    cursor->position += bytes.size;
    if (end != 0 && cursor->position <= UINT32_MAX && end > cursor->position)
        cursor->position = end;
    read_time(cursor, event);
    return true;
}

/* The variables come in a fixed order, and these are the ones up to the character set. */
static unsigned find_collation(struct text variables)
{
    enum { FLAGS = 0, SQL_MODE = 1, AUTO_INCREMENT = 3, CHARACTER_SET = 4, CATALOG = 6 };
    struct input input = {.rest = variables};
    while (input.rest.size > 0) {
        uint64_t code = input_number(&input, 1);
        if (code == CHARACTER_SET)
            return (unsigned)input_number(&input, 2);
        if (code != FLAGS && code != SQL_MODE && code != AUTO_INCREMENT && code != CATALOG)
            break;
        input_take(&input, code == CATALOG ? input_number(&input, 1) : code == SQL_MODE ? 8 : 4);
    }
    return 0;
}

bool binlog_query_parse(const struct binlog_event *event, struct binlog_query *query)
{
    enum { THREAD_AND_DURATION = 8, ERROR_CODE = 2, FIELDS_OF_LOAD = 13 };
    struct input input = {.rest = event->body};
    input_take(&input, THREAD_AND_DURATION);
    uint64_t database_size = input_number(&input, 1);
    input_take(&input, ERROR_CODE);
    uint64_t variables_size = input_number(&input, 2);
    input_take(&input, event->type == TYPE_EXECUTE_LOAD_QUERY ? FIELDS_OF_LOAD : 0);
    query->collation = find_collation(input_take(&input, variables_size));
    query->database = input_take(&input, database_size);
    input_take(&input, 1);
    query->statement = input.rest;
    return !input.is_short;
}

uint64_t binlog_take_table_id(const struct binlog_event *event, struct input *input, bool *ends_statement)
{
    *input = (struct input){.rest = event->body};
    uint64_t id = input_number(input, 6);
    *ends_statement = input_number(input, 2) & 1 && event->kind != BINLOG_TABLE_MAP;
    if (types[event->type].has_extra_data)
        input_take(input, input_number(input, 2) - 2); /* the size counts itself */
    return id;
}
