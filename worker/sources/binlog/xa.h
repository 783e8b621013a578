/* An XA transaction's rows are logged when it is prepared, and can be read only once it commits, which is
 * logged later and without them. This keeps their records until then. No I/O. */
#pragma once

#include <glib.h>

#include "common/text.h"

struct xa_transaction {
    char *xid;
    GString *records; /* NULL if they are too many to keep */
};

struct xa_store {
    struct xa_transaction *open; /* the one whose rows are being read, or NULL */
    GHashTable *prepared;
    size_t bytes;
};

void xa_store_init(struct xa_store *store);
void xa_store_clear(struct xa_store *store);

/* It replaces any open one. */
void xa_begin(struct xa_store *store);
void xa_name(struct xa_store *store, struct text xid);
/* Adds a record to the open one. The value is given in parts. */
void xa_keep(struct xa_store *store, struct text key, const struct text *parts, size_t count);
void xa_prepare(struct xa_store *store);

/* These take it out of the store, and give NULL if there is none. */
struct xa_transaction *xa_take_open(struct xa_store *store);
struct xa_transaction *xa_take_prepared(struct xa_store *store, struct text xid);
/* NULL is allowed. */
void xa_free(struct xa_transaction *transaction);

/* Takes the first record off `rest`, which starts as a transaction's records. */
bool xa_next_record(struct text *rest, struct text *key, struct text *value);
