/* Finds what a stream's unflushed entries do to a batch of counters. */
#pragma once

#include "worker/fill/query.h"
#include "worker/write_behind/apply/tables.h"
#include "worker/write_behind/counter/drift.h"
#include "worker/write_behind/stream/access.h"

/* A column, and the keys that mirror it. */
struct counter_column {
    struct tables *tables;
    const struct table *table;
    const struct column *column;
    const char *key_columns; /* those of the key template, as an SQL list */
    struct time_zones zones;
    struct rule_query *query; /* holds the batch */
};

/* Fills in `steps`, one for each entry of the batch, from the stream's entries after `checkpoint` and up to
 * `last`. Fails if the stream lacks the checkpoint's entry. Call it in the snapshot that gave the checkpoint.
 */
MUST_CHECK bool pending_read(const struct counter_column *counters, struct stream_access *access,
                             struct position checkpoint, const struct position *last,
                             struct pending_steps *steps, struct error *error);
