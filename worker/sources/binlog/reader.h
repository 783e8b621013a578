/* Reads the binlog from one place on, for as long as it is the same log, through lost connections and
 * restarts of the server. It blocks, so stream.h gives it a thread. */
#pragma once

#include "worker/sources/binlog/scanner.h"
#include "worker/sources/binlog/server.h"

enum { BINLOG_START_AT_TOKEN = -3 }; /* beside the values of kafka_parse_start */

struct binlog_reading {
    const struct configuration *configuration;
    int64_t start;       /* as from kafka_parse_start, or BINLOG_START_AT_TOKEN */
    bool is_server_time; /* `start` is by the server's clock */
    bool is_first_start; /* no position was stored */
    struct resume_token from;
    int64_t until;   /* or REDO_NO_OFFSET */
    uint64_t server; /* the identity of the only one to read, or 0 for the primary, whichever that is */
    struct server_watch watch;    /* up to now, if the caller has kept one */
    const char *database, *table; /* the only one to read, or NULL for those of the rules */
};

enum binlog_stop_cause {
    BINLOG_REACHED_UNTIL,
    BINLOG_IS_PURGED,
    BINLOG_IS_ANOTHER,
    BINLOG_IS_DAMAGED,
    BINLOG_WAS_STOPPED,
};

struct binlog_stop {
    enum binlog_stop_cause cause;
    int64_t next_offset; /* after damage, where the reading can go on */
    struct error reason;
};

struct binlog_progress {
    struct binlog_place place;
    int64_t time_ms;           /* of the last event before it, by the server's clock */
    int64_t read_offset;       /* at or a little past the place */
    int64_t end, unread_bytes; /* as of the last second or so */
};

/* They come on the reader's thread. The first and the last return false to stop it. */
struct binlog_reader_events {
    bool (*record)(void *context, const struct scanned_record *record);
    /* At the start, once that is checked; after each transaction, or every few in a backlog; and about once a
     * second. */
    void (*progress)(void *context, const struct binlog_progress *progress);
    /* It will try again after that long. */
    bool (*failure)(void *context, const struct error *error, int64_t wait_ms);
    void *context;
};

/* `server` must not be used by others meanwhile. */
void binlog_reader_run(struct binlog_server *server, const struct binlog_reading *reading,
                       const struct binlog_reader_events *events, struct binlog_stop *stop);
