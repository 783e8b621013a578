#pragma once

#include "worker/write_behind/apply/schema_wait.h"
#include "worker/write_behind/apply/tables.h"
#include "worker/write_behind/apply/write_batch.h"

/* Turns a batch's records into writes. */
struct write_decoder {
    struct json_parser *parser;
    struct tables *tables;
    struct schema_waits waits;
};

struct decode_options {
    int64_t schema_wait_ms;
    size_t most_bytes; /* of memory; once its tables and writes take more, the batch is cut short */
    bool spares_newer; /* a message that could replace a newer value is left out, as OUTCOME_STALE */
};

/* Sets the batch's writes, and lowers its count of records if they would take too much memory. */
MUST_CHECK bool write_decode(struct write_decoder *decoder, struct write_batch *batch,
                             struct decode_options options);
