#pragma once

#include "worker/changes/change.h"
#include "worker/rules/foreign_keys.h"

/* Works out what a change of a parent's row does to the tables below it. No I/O. */

/* A column of the foreign key by which a cascade reaches a table. */
struct cascaded_column {
    const char *name;
    const char *origin; /* the column of the first row that has its value; NULL if there is none */
    bool is_changed;    /* to the origin's new value, unless it is nulled */
    bool is_nulled;
    bool is_inexact; /* it may be spelt otherwise than the origin, as under a collation that ignores case */
};

/* Some rows of `link->child` are deleted, or have columns changed. */
struct cascade {
    const struct table_link *link;
    bool is_delete;
    bool is_parent_gone;
    struct cascaded_column *columns; /* one for each of the key's */
};

/* Appends a struct cascade for each way in which the row's change can reach a table. `links` is the first
 * from the event's table. With no row, any rows may have been deleted or updated, as far as the event's
 * operation allows. */
void cascade_follow(const struct foreign_keys *keys, const struct table_link *links,
                    const struct change_event *event, const struct change_row *row, GArray *cascades,
                    struct arena *arena);

/* NULL unless the column is one of the key's. */
const struct cascaded_column *cascade_find_column(const struct cascade *cascade, struct text name);

/* Whether the rule's lookup only reads on from the parent's row, which is gone. It would find nothing then,
 * and the parent's own rule has the keys. */
bool cascade_empties_lookup(const struct cascade *cascade, const struct rule *rule);

/* The value that the column had, or has now. NULL if the row doesn't tell. */
const struct datum *cascade_value(const struct cascaded_column *column, const struct change_event *event,
                                  const struct change_row *row, bool is_new);
