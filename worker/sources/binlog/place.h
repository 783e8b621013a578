/* The binlog's resume token. A file's name and a position mean nothing on another server, or after a restore,
 * so a place also names the file's first event and the last event before it. No I/O. */
#pragma once

#include "common/binlog/event.h"
#include "worker/sources/source.h"

struct binlog_place {
    int64_t offset;
    bool has_proof;
    uint32_t file_id;
    uint32_t anchor,
        anchor_size; /* a hash of the last event, and its size; both 0 if only the file is known */
    bool is_unsure;  /* earlier rows were read with columns that DDL after this place may have given */
};

struct resume_token binlog_token_of(const struct binlog_place *place);
struct binlog_place binlog_place_of(const struct resume_token *token);

/* Where the binlog ended at some time, by the server's clock. */
struct binlog_end {
    int64_t offset, time_ms;
};
