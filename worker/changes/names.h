#pragma once

#include "common/datum.h"
#include "common/sql/name.h"

/* True for the working tables of gh-ost and pt-online-schema-change, such as _orders_gho. */
bool name_is_ghost_table(struct text table);
/* Of those, the one that is altered and then swapped in. */
bool name_is_table_copy(struct text table);
/* The table that such a copy will replace; any other name is returned as it is. */
struct text name_of_original_table(struct text table);

/* The row's value for a column, or NULL if the row lacks it. */
const struct datum *name_find_column(const struct datum *row, struct text column);
