#pragma once

#include "worker/write_behind/apply/applier.h"
#include "worker/write_behind/apply/id_clock.h"
#include "worker/write_behind/apply/outcome.h"
#include "worker/write_behind/apply/sql_batch.h"

/* The records of one transaction, on their way through the applier. */
struct write_batch {
    const struct write_record *records;
    size_t record_count;
    struct write *writes; /* one or more for each record */
    size_t count;
    struct time_zones zones;
    GHashTable *ids, *deletions; /* of struct write_id and struct deletion */
    GPtrArray *receipts;         /* NULL if no message has one */
    bool has_versioned_deletes;
    bool has_claimed_ids; /* they were all new, and are stored already */
    int64_t now_ms;
    int64_t id_window_ms;
    struct id_time id_time; /* if any write has an id or a receipt, or is a versioned delete */
    struct arena *arena;    /* lasts as long as the writes */
    struct sql_batch sql_batch;
    size_t rows; /* written so far */

    /* After a failure. */
    struct apply_result result;
    struct error *error;
};

/* Ends the batch at the record that met this failure. Returns false. */
static inline bool write_batch_fail(struct write_batch *batch, enum mysql_failure failure, size_t index)
{
    batch->result = (struct apply_result){
        .status = mysql_failure_is_passing(failure) ? APPLY_RETRY : APPLY_HOLD, .applicable = index};
    return false;
}

static inline bool write_batch_lose_race(struct write_batch *batch)
{
    batch->result = (struct apply_result){.status = APPLY_RACED};
    return false;
}

/* Asks the server which foreign keys refer to the batch's tables, if enough writes could merge or change
 * places once that is known. Where the server doesn't tell, the tables go on assuming that there are some. */
MUST_CHECK bool references_read(struct write_batch *batch);

/* Gives every write its outcome, in runs where that works and one by one where it doesn't. `window` is
 * the most writes to try as one run. It shrinks when runs fail, so that little work is lost to each
 * bad row, and is kept from batch to batch; start it at 0. */
MUST_CHECK bool execute_writes(struct write_batch *batch, size_t *window);

/* Runs each of those writes, which are whole groups, as its own statement, still many to a request. This
 * defines what a write means; a run only gets to the same result sooner. */
MUST_CHECK bool one_by_one_apply(struct write_batch *batch, size_t start, size_t end);

/* Finds out by experiment whether an error of unknown meaning, which a write's statement has just met,
 * follows that write's values. It does if the same statement with other values changes the same row, and if
 * in many further tries of both, that one always succeeds and the write always meets that error. Every try is
 * rolled back. Where no experiment is possible or safe, it goes by the kind of error.
 *
 * Returns MYSQL_FAILURE_ROW if so, a passing failure if one got in the way, and otherwise
 * MYSQL_FAILURE_OTHER. Only a passing failure replaces the batch's error. */
enum mysql_failure blame_find(struct write_batch *batch, size_t index, bool was_insert);

/* Adds a row to cachewarden_dead_letters for each refused message, in source order. */
MUST_CHECK bool dead_letters_store(struct write_batch *batch);
