#pragma once

#include "common/mysql/connection.h"

/* The tables that the worker keeps in the database of the `mysql` URL. */

/* Rises when a release changes them in a way that earlier ones can't work with. */
enum { WORKER_TABLES_VERSION = 1 };

struct worker_table {
    const char *name;
    const char *sql;        /* creates it unless it exists */
    const char *privileges; /* that the worker and its commands need */
    bool is_for_versions;   /* only a table with a version_column needs it */
};

/* Ends with a NULL name. */
extern const struct worker_table worker_tables[];
/* Only the `archive` command needs this one. */
extern const struct worker_table archive_table;

/* Creates it if it is missing. */
MUST_CHECK bool worker_table_ensure(struct mysql_connection *connection, const struct worker_table *table,
                                    struct error *error);

/* What the worker needs on a table that messages write to. It uses TRIGGER only to be shown the triggers. */
#define WRITTEN_TABLE_PRIVILEGES "SELECT, INSERT, UPDATE, DELETE, TRIGGER"

/* Fails if the tables are from a later release. */
MUST_CHECK bool worker_tables_check_version(struct mysql_connection *connection, struct error *error);

/* Fails if the URL names no database to keep them in. */
MUST_CHECK bool worker_tables_require_database(const struct mysql_settings *settings, struct error *error);

/* Creates those of the worker's tables that are missing, checkpoints included, and checks the stored schema
 * version. Needs no CREATE right once they exist. Call it outside any transaction, after each connect. */
MUST_CHECK bool worker_tables_ensure(struct mysql_connection *connection, struct error *error);
