/* Reads the events that a server sends, and knows where in the binlog each stands. No I/O. */
#pragma once

#include "common/binlog/input.h"
#include "common/error.h"

/* A place in the binlog as one number, which rises with the file's number and the position in it. The first
 * event of the first file is at 0. */
enum { BINLOG_FIRST_POSITION = 4, BINLOG_LAST_FILE = 200000000 };

static inline int64_t binlog_offset(int64_t file, uint64_t position)
{
    return (file - 1) * (INT64_C(1) << 32) + (int64_t)(position > UINT32_MAX ? UINT32_MAX : position) -
           BINLOG_FIRST_POSITION;
}

static inline int64_t binlog_file_of(int64_t offset)
{
    return (offset >> 32) + 1;
}

static inline uint32_t binlog_position_of(int64_t offset)
{
    return (uint32_t)offset + BINLOG_FIRST_POSITION;
}

/* The number in a name such as binlog.000042; 0 if it has none that can be used. */
int64_t binlog_file_number(struct text name);

enum { BINLOG_HEADER_SIZE = 19, BINLOG_LARGEST_EVENT = 64 * 1024 * 1024 };

/* What an event means to a reader that only wants to know which rows changed. */
enum binlog_event_kind {
    BINLOG_UNKNOWN,
    BINLOG_OF_DUMP, /* a heartbeat, or else sent for the reader's sake; it is not at this place in the log */
    BINLOG_FORMAT,  /* the first of a file */
    BINLOG_ROTATE,  /* the last of a file */
    BINLOG_STOP,    /* the same, when the server shuts down cleanly */
    BINLOG_LIST,    /* stands between transactions, and changes nothing */
    BINLOG_DETAIL,  /* is part of a transaction, and changes nothing */
    BINLOG_GTID,    /* begins a transaction */
    BINLOG_QUERY,
    BINLOG_TABLE_MAP,
    BINLOG_INSERT,
    BINLOG_UPDATE,
    BINLOG_PARTIAL_UPDATE, /* its new JSON values may be differences */
    BINLOG_DELETE,
    BINLOG_COMMIT,
    BINLOG_XA_PREPARE,
    BINLOG_PAYLOAD, /* a whole transaction, compressed */
    BINLOG_INCIDENT,
};

struct binlog_event {
    enum binlog_event_kind kind;
    unsigned type;
    bool is_compressed; /* its statement or its rows, by MariaDB */
    bool begins_xa;     /* MariaDB's GTID says so, where MySQL logs XA START */
    uint32_t server_id;
    struct text whole, body;
};

/* Zeroed, it is ready for the start of a dump. */
struct binlog_cursor {
    int64_t file;
    uint64_t position; /* after the last event. A large transaction can take a file past 4 GB */
    int64_t time_ms; /* of the last event: when its transaction committed, or else when its statement began */
    uint32_t file_id; /* tells the file from one of that name on another server, or at another time */
    bool has_format;  /* of this file, so the two members above are known */
    bool has_checksums, is_mariadb, has_commit_time;
};

/* Fails if the event is damaged. */
MUST_CHECK bool binlog_cursor_read(struct binlog_cursor *cursor, struct text bytes,
                                   struct binlog_event *event, struct error *error);
/* For an event inside a payload, which has no place or checksum of its own. */
MUST_CHECK bool binlog_event_parse(struct text bytes, struct binlog_event *event, struct error *error);
/* From the first BINLOG_HEADER_SIZE bytes. */
uint32_t binlog_event_size(const char *header);
/* In whole seconds. */
int64_t binlog_event_time_ms(const struct binlog_event *event);

struct binlog_query {
    struct text database, statement;
    unsigned collation; /* of the client that sent it; 0 if unknown */
};

bool binlog_query_parse(const struct binlog_event *event, struct binlog_query *query);

/* Passes the start of a table map or a rows event, and returns its table's id. A table map goes on with the
 * names, and a rows event with its count of columns. */
uint64_t binlog_take_table_id(const struct binlog_event *event, struct input *input, bool *ends_statement);
