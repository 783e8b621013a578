#pragma once

#include "worker/write_behind/apply/write_run.h"

enum step_kind {
    STEP_UPSERT, /* of a row that wasn't read */
    STEP_INSERT,
    STEP_UPDATE, /* of a row that is locked and known to exist */
    STEP_DELETE,
};

/* One row's change: one write, or several that have the same effect together. */
struct step {
    enum step_kind kind;
    struct run_table *part;
    struct cell *cells; /* by rank, so the key's come first */
    unsigned cell_count;
    bool is_ordered; /* its success may depend on other rows' ordered steps, or theirs on it */
    bool is_strict;  /* those may be of any table. Otherwise only its table's and its parents' new rows matter
                      */
    bool is_exclusive; /* even within its statement; for a delete, on the deletes of every table */
    bool is_final;     /* it takes an AUTO_INCREMENT value, so it can't fail and runs after all that can */
    bool pins_stamp;   /* it leaves an ON UPDATE column at something other than the present time */
    bool moves_stamp;  /* one of its writes changes the row, even if together they leave it as it was */
    uint64_t met_links;
    const struct step *previous_of_row;
    struct step *next; /* in source order; after scheduling, within its statement */
    struct statement *statement;
};

/* Whether the order in which a table's rows come and go can show within the table. */
bool run_table_orders_rows(const struct run_table *part);

/* Gives each write the outcome that it will have if the steps succeed, and returns the steps in source order.
 * Shortens the run if a write's outcome can't be told before the earlier ones have run. */
struct step *merge_writes(struct write_run *run);
