#pragma once

#include <glib.h>

#include "common/arena.h"

/* The tables and columns that a SELECT names, at any depth. It is for advice: the server judges the SQL. */

struct named_table {
    const char *database, *name;
    const char *alias; /* the name, if it has none */
};

/* Any word that may be a column, so keywords are among them. */
struct named_column {
    const char *qualifier; /* or NULL */
    const char *name;
    bool is_in_condition;
    const char *mark; /* the ? that it must equal, within the SQL; or NULL */
};

struct select_names {
    GArray *tables; /* without those that a WITH defines */
    GArray *columns;
};

/* It starts empty, and is freed with the arena. */
struct select_names select_names_new(struct arena *arena);
/* `database` is for the tables that are named without one. */
void select_names_add(struct select_names *names, struct text sql, const char *database, struct arena *arena);
