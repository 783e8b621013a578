/* What a reading of the binlog knows of its tables. No I/O.
 *
 * Without full metadata, rows are read with the columns that the catalog has now. Those are the rows' own
 * unless DDL lies between the rows and the end that the binlog had when the catalog was read: the horizon. */
#pragma once

#include "common/binlog/layout.h"

struct mapped_table {
    uint64_t id; /* first, as the key of the table */
    struct text map, database, table;
    bool is_wanted;

    /* Once it has been described. */
    struct binlog_layout layout;
    struct text layout_text; /* as from layout_format; empty if the columns aren't known */
    int64_t horizon;
    struct arena arena;
};

/* What has been done for a table, up to which offsets. An empty name stands for all. */
struct table_note {
    char *database, *table;
    int64_t read_until;  /* rows were read with the catalog of this horizon */
    int64_t swept_until; /* a sweep was asked for when the binlog already went this far */
};

struct binlog_tables {
    GHashTable *by_id;
    struct mapped_table *last;
    size_t bytes;
    GPtrArray *in_statement; /* the tables that the statement at hand has mapped */
    GArray *notes;
    int64_t notes_until; /* the greatest offset in them */
};

void binlog_tables_init(struct binlog_tables *tables);
void binlog_tables_clear(struct binlog_tables *tables);

/* Takes a table map, after its id. `is_new` says that the table is not the one known by that id. */
struct mapped_table *binlog_tables_map(struct binlog_tables *tables, uint64_t id, struct text map,
                                       bool *is_new);
/* NULL if there is none. */
struct mapped_table *binlog_tables_find(struct binlog_tables *tables, uint64_t id);
/* False if the catalog doesn't fit its map. `former_types` is then as from layout_list_former_types. */
bool binlog_tables_describe(struct binlog_tables *tables, struct mapped_table *table,
                            const struct mysql_table *catalog, bool is_mariadb, collation_names *collations,
                            GString *former_types);
/* Forgets the maps of the tables with these names, of which an empty one stands for any. */
void binlog_tables_forget(struct binlog_tables *tables, struct text database, struct text table);

/* Adds a note if there is none. With too many, it gives the one for all tables. It lasts until the next call.
 */
struct table_note *binlog_tables_note(struct binlog_tables *tables, struct text database, struct text table,
                                      int64_t until);
/* What is noted of the table itself and of all tables, together. Only its own sweeps count. */
struct table_note binlog_tables_recall(const struct binlog_tables *tables, struct text database,
                                       struct text table);
void binlog_tables_forget_sweeps(struct binlog_tables *tables);
/* Between statements. It forgets the notes once the offset has passed them all. */
void binlog_tables_pass(struct binlog_tables *tables, int64_t offset);
