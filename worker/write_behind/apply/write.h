#pragma once

#include "common/write/message.h"
#include "worker/write_behind/apply/value.h"

/* A message bound to its table, and what became of it. */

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
    unsigned char digest[16];
    bool is_stored;
    int64_t expires_ms;         /* if it is stored */
    int64_t seen_ms;            /* what to store if it lands */
    const struct write *holder; /* the last write that was attempted under it */
};

struct write {
    const struct table *table; /* NULL if the message was refused unread */
    const char *table_name;    /* for the dead letter; may be NULL */
    enum write_op op;
    enum outcome outcome;
    const char *reason; /* with OUTCOME_REFUSED */

    struct cell *cells; /* by rank, so the key's come first */
    unsigned cell_count;
    unsigned traits;            /* of the columns that it changes, apart from the key */
    const struct cell *version; /* or NULL */
    const char *misfit;         /* why it will be refused whatever the table holds, or NULL */
    struct write_id *id;        /* or NULL */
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

/* Fills in `write`, apart from `id` and `produced_ms`. Unless it is bound, the error says why. */
enum write_binding write_bind(struct write *write, const struct write_message *message,
                              const struct table *table, const struct time_zones *zones, struct arena *arena,
                              struct error *error);

/* Whether a foreign key of some table may act on it, or refuse it. */
static inline bool write_reaches_children(const struct write *write)
{
    return write->op == WRITE_DELETE
               ? write->table->is_referenced
               : write->op != WRITE_INSERT && (write->traits & write->table->referenced_traits);
}

/* `reason` must last as long as the batch. */
void write_refuse(struct write *write, const char *reason);

/* Why a write's row can't be updated, or inserted. */
#define REASON_NO_ROW "there is no row with that key to update"
const char *write_explain_incomplete(const struct write *write, struct arena *arena);

/* A refused write doesn't use up its id, so that it can be sent again. */
bool write_id_has_landed(const struct write_id *id);

/* Settles a write whose outcome doesn't depend on any row, and returns true if it needs no statement.
 * Otherwise it takes its id. Every earlier write with that id must have its outcome. */
bool write_settle_early(struct write *write);

/* Undoes the outcome of a write whose statement was rolled back. */
void write_reopen(struct write *write);
