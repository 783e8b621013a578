#pragma once

#include "worker/write_behind/apply/write.h"

/* How a write gets its outcome from its group, its id and the deletes before it. */

static inline struct write *write_group_start(struct write *write)
{
    return write - write->writes_before;
}

static inline bool write_has_landed(const struct write *write)
{
    return write && (write->outcome == OUTCOME_APPLIED || write->outcome == OUTCOME_STALE);
}

static inline bool write_is_superseded(const struct write *write)
{
    return write->versioned && write->versioned->is_superseded;
}

/* Call it when the outcome may rest on there being no row, and no delete that would make the write stale. */
static inline void write_note_missing_row(const struct write *write)
{
    if (write->versioned)
        write->versioned->row->was_missing = true;
}

/* Refuses its whole group on its account. `reason` must last as long as the batch. */
void write_refuse(struct write *write, const char *reason);

/* Settles a write whose outcome doesn't depend on any row, and returns true if it needs no statement.
 * Otherwise it takes its id. Every earlier write with that id, and every earlier versioned delete of its row,
 * must have its outcome. */
bool write_settle_early(struct write *write);

/* The delete with the highest version of those that have landed, or NULL. */
const struct write *deletion_find_landed(const struct deletion *row);

/* Undoes the outcome of a write whose statement was rolled back. */
void write_reopen(struct write *write);

/* Whether running it and rolling it back leaves a trace, which a later write's refusal must then leave too.
 */
bool write_outlasts_rollback(const struct write *write);

/* Of the message that starts with `first`. */
enum outcome write_group_outcome(const struct write *first);

/* For a refused message: gives the reason, which names the write at fault, and returns that write. */
const struct write *write_group_explain(const struct write *first, struct error *reason);
