#pragma once

#include <glib.h>

#include "worker/changes/column_definition.h"

/* Finds the tables that a DDL statement changes. Producers name only the first table of a statement, or none,
 * so the SQL has to be read. */

enum table_change_kind {
    TABLE_REDEFINED, /* its columns may differ; its rows stay, and only `columns` can change their values */
    TABLE_REPLACED,  /* rows came or went with no events: TRUNCATE, DROP, RENAME, partition changes */
    TABLE_MIGRATED,  /* an online schema change swapped in its copy */
    TABLE_REWRITTEN, /* values may have changed, or rows gone, whatever the columns were */
    TABLE_CREATED,
};

struct column_change {
    struct text name;
    struct column_definition definition; /* the new one */
    bool is_added;
    const struct column_change *next;
};

struct table_change {
    enum table_change_kind kind;
    struct text database;
    struct text table; /* empty for every table of the database */
    const struct column_change *columns;
    const struct column_change *displaced; /* the names of those that are dropped, renamed or moved */
    bool keeps_columns; /* it is replaced, but only its rows are: by TRUNCATE, or a change of partitions */
    bool adds_unique_key;
    bool drops_constraint;   /* which may be a foreign key */
    bool sets_character_set; /* the table's default, which a MODIFY that names none gives its column */
};

/* Appends struct table_change elements, whose names point into `sql`, `database` or the arena. `database` is
 * the statement's default. Returns false if it isn't a statement about tables or databases that it knows. */
bool ddl_find_changes(struct text sql, struct text database, GArray *changes, struct arena *arena);
