#pragma once

#include "worker/write_behind/apply/applier.h"
#include "worker/write_behind/apply/id_clock.h"
#include "worker/write_behind/apply/sql_batch.h"
#include "worker/write_behind/apply/write.h"

/* The records of one transaction, on their way through the applier. */
struct write_batch {
    const struct write_record *records;
    struct write *writes; /* one for each record */
    size_t count;
    int64_t now_ms;
    int64_t id_window_ms;
    struct id_time id_time; /* if any write has an id */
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
