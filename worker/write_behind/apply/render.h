#pragma once

#include "worker/write_behind/apply/statement_packer.h"

/* The SQL of writes. Cells are by rank, so the key's come first. */

/* Adds one SQL statement for a scheduled step and those after it. Returns the first that had no room. */
const struct step *render_steps(struct sql_batch *sql_batch, const struct step *first);

/* "INSERT INTO t (a,b) " */
void render_insert_head(GString *sql, const struct table *table, const struct cell *cells, size_t count);
/* "1,'a'" */
void render_values(GString *sql, const struct table *table, const struct cell *cells, size_t count);
/* "INSERT INTO t (a,b) VALUES (1,'a')" */
void render_insert(GString *sql, const struct table *table, const struct cell *cells, size_t count);
/* "UPDATE t SET b='a' WHERE a=1" */
void render_update(GString *sql, const struct table *table, const struct cell *cells, size_t count);
/* " FROM t WHERE a=1" */
void render_from_row(GString *sql, const struct table *table, const struct cell *key);

/* Many rows are found by joining the table, `t`, to a derived table, `d`, whose columns are c0, c1 and so on.
 * Add each row with its index, which is also its column `i`, and then the join. */
enum { MOST_JOINED_ROWS = 1000 };
void render_joined_row(const struct sql_batch *sql_batch, const struct table *table, const struct cell *cells,
                       size_t count, size_t index, bool is_first);
void render_join(GString *sql, const struct table *table);
/* The column of `d` with that number, such that it compares as `column` does. */
void render_joined_value(GString *sql, const struct column *column, size_t number);
