#pragma once

#include "common/write/message.h"
#include "worker/write_behind/apply/digest.h"
#include "worker/write_behind/apply/value.h"

/* A write bound to its table, and what became of it. Those of one message, a group, lie side by side. */

enum outcome {
    OUTCOME_PENDING,
    OUTCOME_APPLIED,
    OUTCOME_STALE,     /* its version is not above the row's */
    OUTCOME_DUPLICATE, /* its id has been seen */
    OUTCOME_REFUSED,   /* a dead letter */
    OUTCOME_COUNT,
};

/* Shared by the writes of a batch that have the same table, key and id. */
struct write_id {
    struct digest digest;
    bool is_stored;
    int64_t expires_ms;         /* if it is stored */
    int64_t seen_ms;            /* what to store if it lands */
    const struct write *holder; /* the last write that was attempted under it */
};

/* Shared by the versioned writes of a batch that name the same row. */
struct deletion {
    struct digest digest;
    struct text stored_version;      /* of a delete in an earlier transaction; its data may be NULL */
    const struct write *last_delete; /* of those that were attempted and not superseded */
    bool has_delete, was_missing;
};

/* A versioned write's part in that. */
struct versioned_write {
    struct deletion *row;
    struct text version; /* as cachewarden_deletions spells it */
    const struct write *previous_delete;
    bool is_superseded; /* a delete of that version or a later one came first */
};

struct write {
    const struct table *table; /* NULL if the message was refused unread */
    const char *table_name;    /* for the dead letter; may be NULL */
    enum write_op op;
    enum outcome outcome;
    const char *reason;                   /* if it is the one for which its message was refused */
    unsigned record;                      /* its message's index in the batch */
    uint16_t writes_before, writes_after; /* in its group */

    struct cell *cells; /* by rank, so the key's come first */
    unsigned cell_count;
    unsigned traits;                   /* of the columns that it changes, apart from the key */
    const struct cell *version;        /* or NULL */
    const char *misfit;                /* why it will be refused whatever the table holds, or NULL */
    struct write_id *id;               /* or NULL; a group's is on its first write */
    struct versioned_write *versioned; /* or NULL */
    int64_t produced_ms;

    bool has_key;         /* false only for an insert that leaves the key to the server */
    bool is_complete;     /* it has every column that an INSERT needs */
    bool sets_all_stamps; /* it leaves no ON UPDATE column to the server */
    bool takes_id;        /* a row that it inserts gets the next AUTO_INCREMENT value */
    bool is_certain;      /* as a new row, it can be refused only for its key or its constrained columns */
    bool goes_alone;      /* it can't be proved to act the same in a statement with others */
};

enum write_binding {
    WRITE_BOUND,
    WRITE_INVALID,
    WRITE_UNKNOWN_COLUMN, /* an ALTER could mend it */
};

/* Fills in `write`, apart from what its message gives it. Unless it is bound, the error says why. */
enum write_binding write_bind(struct write *write, const struct write_item *item, const struct table *table,
                              const struct time_zones *zones, struct arena *arena, struct error *error);

/* NULL if it leaves that column out. */
const struct cell *write_find_cell(const struct write *write, const struct column *column);

/* Whether a foreign key of some table may act on it, or refuse it. */
static inline bool write_reaches_children(const struct write *write)
{
    return write->op == WRITE_DELETE
               ? write->table->is_referenced
               : write->op != WRITE_INSERT && (write->traits & write->table->referenced_traits);
}

/* Why a write's row can't be updated, or inserted. */
#define REASON_NO_ROW "there is no row with that key to update"
const char *write_explain_incomplete(const struct write *write, struct arena *arena);
