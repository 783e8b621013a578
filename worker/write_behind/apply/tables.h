#pragma once

#include "worker/write_behind/apply/table.h"

/* The tables that messages name, kept from one transaction to the next. Each transaction locks a table's
 * definition and compares it with the one that we know, so nothing is merged on the strength of an old one.
 */
struct tables;

enum table_state {
    TABLE_READY,
    TABLE_REFUSED, /* its messages are dead letters */
    TABLE_ABSENT,  /* a wildcard allows it, and it may be about to be created */
    TABLE_FAILED,  /* `failure` says what to do */
};

struct table_lookup {
    enum table_state state;
    const struct table *table; /* if it is ready */
    const char *name;          /* database.table */
    const char *problem;       /* unless it is ready */
    enum mysql_failure failure;
};

struct tables *tables_new(const struct apply_settings *settings, const char *default_database);
void tables_free(struct tables *tables);

/* Ends the life of every earlier lookup. */
void tables_start_transaction(struct tables *tables);

/* The memory that this transaction's lookups have added. */
size_t tables_transaction_bytes(const struct tables *tables);

/* `name` is as a message gives it. Only its first lookup in a transaction asks the server. */
const struct table_lookup *tables_find(struct tables *tables, struct mysql_connection *connection,
                                       struct text name);
