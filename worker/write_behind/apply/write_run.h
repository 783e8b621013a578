#pragma once

#include "worker/write_behind/apply/outcome.h"
#include "worker/write_behind/apply/sql_batch.h"

/* A run is a series of writes that is tried as a whole, with many rows to a statement. Its statements either
 * all succeed, and then have the effect of the writes one by one, or are rolled back.
 *
 *     write_run_open -> rows_read (for tables that need it) -> merge_writes -> statement_packer_pack -> SQL
 */

/* A row that the run's writes name, as it would be after those merged so far. */
struct row {
    const struct cell *key;
    unsigned key_count;
    unsigned hash;
    struct row *same_as; /* another spelling of this key came first */
    struct row *next;
    bool exists;
    struct cell *values; /* of the tracked columns */
    struct step *last_step;
};

/* The last statements, in the order of running, that hold such steps. */
struct ordering {
    struct statement *last_ordered, *last_strict;
};

/* One table's part in a run. */
struct run_table {
    const struct table *table;
    struct run_table *next;
    const struct write *first;
    size_t write_count;
    bool is_uniform;         /* its writes have one op and one shape, and add nothing negative */
    bool only_inserts;       /* and their rows needn't be followed */
    bool has_keyed;          /* some write's row can be told */
    bool has_keyless;        /* some insert's row can't be told */
    bool generates_ids;      /* some new row may take the next AUTO_INCREMENT value */
    bool changes_references; /* some write sets a column to which a foreign key may refer */

    /* Without reading, the writes are sent as they are, and merged only if that needs no knowledge of the
     * row. */
    bool reads_rows;
    GHashTable *row_set;
    struct row *rows;
    size_t row_count;
    int *slots; /* by rank: where in a row's `values` the column is tracked, or -1 */
    size_t tracked_count;

    struct run_table **parents; /* by foreign key; NULL for one whose table isn't in the run */
    const char *folded_name;
    const struct write *latest; /* of those that links_find has passed */
    bool has_children;          /* in the run */

    bool has_distinct_new_keys; /* the server says that no two of the missing rows' keys name one row */
    size_t checked_end;         /* the server says that no constraint refuses the inserts before this index */
    bool has_final_steps;
    bool may_have_unseen_rows; /* a row that we take for missing may have been inserted under another name */
    struct ordering ordering;
    struct statement *last_referrer; /* the last whose new rows may refer to a row that it doesn't have yet */
    GHashTable *statements;          /* the newest for each kind and shape of step */
};

struct write_run {
    struct write *writes;
    size_t count;
    struct run_table **tables_by_write; /* NULL for a write that is sure to be refused */
    struct row **rows_by_write;         /* NULL if its row isn't followed */
    uint64_t *met_links_by_write; /* a bit for each foreign key whose parent row its group has written */
    struct run_table *tables;
    bool is_linked; /* foreign keys make order matter between tables */
    struct arena *arena;
    struct arena *reasons; /* lasts as long as the writes */
};

/* How many of the leading writes can share a run. Both counts are of whole groups. */
size_t write_run_measure(const struct write *writes, size_t count);

/* Groups that many writes by table and by row, and decides which tables' rows to read. */
void write_run_open(struct write_run *run, struct write *writes, size_t count, struct arena *arena,
                    struct arena *reasons);

/* After a run has failed on a duplicate: has later ones look up the keys of its inserts. Returns false if
 * this one did already. */
bool write_run_expect_duplicates(const struct write_run *run);

/* Sets each table's `parents` and `has_children`, and the run's `met_links_by_write`. */
void links_find(struct write_run *run);

static inline bool link_is_met(uint64_t met_links, size_t link)
{
    return link < 64 && (met_links >> link & 1);
}

/* Whether INSERT ... ON DUPLICATE KEY UPDATE with these cells is likely to succeed on a row that exists, and
 * uses up no AUTO_INCREMENT value there. */
bool cells_suit_upsert(const struct table *table, const struct cell *cells, size_t count);

/* Locks the rows of each table that `reads_rows`, and notes which exist, which are one row under several
 * keys, and their tracked values. Also finds out which new rows are sure to be let in. Runs the SQL batch,
 * unless there is nothing to read. */
MUST_CHECK bool rows_read(struct write_run *run, struct sql_batch *sql_batch, struct error *error);

/* A statement for many rows uses up all their AUTO_INCREMENT values if one is refused. So this asks
 * beforehand which of a table's leading inserts its foreign keys and unique indexes will let in, and sets
 * `checked_end`. It takes no locks: another client's change may still fail the run, which then leaves a
 * gap. */
MUST_CHECK bool constraints_check(struct write_run *run, struct run_table *part, struct sql_batch *sql_batch,
                                  struct error *error);
