/* A kind of source, with threads of its own that feed the WAL through wal_appender.h. */
#pragma once

#include "worker/write_behind/write_state.h"

struct reader_kind {
    /* Returns the reader's state, or NULL. */
    void *(*start)(const struct configuration *configuration, struct write_state *shared,
                   struct error *error);
    bool (*is_ready)(void *reader);
    /* Whether it knows all the sources that are this instance's. */
    bool (*is_complete)(void *reader);
    /* Returns once nothing more will be added to the WAL, or at the monotonic deadline. */
    void (*finish_reading)(void *reader, int64_t deadline_ms);
    /* Releases the sources through their checkpoints, hands them over and frees the state. */
    void (*stop)(void *reader, int64_t deadline_ms);
};

extern const struct reader_kind topics_reader;
extern const struct reader_kind streams_reader;
