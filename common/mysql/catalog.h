#pragma once

#include "common/mysql/connection.h"

/* What the server says of its tables. Everything returned lives in the caller's arena. */

struct mysql_column {
    const char *name;
    size_t position;           /* in the table, from 0; it counts the columns that the account is not shown */
    const char *type;          /* in lower case and bare: "bigint" */
    const char *declared_type; /* "bigint unsigned", "decimal(10,2)", "enum('a','b')" */
    const char *character_set; /* "" for a column that holds no characters, as is the collation */
    const char *collation;
    int64_t most_characters, most_bytes; /* of a string */
    int precision;                       /* a number's digits, or a BIT's bits */
    int scale;                           /* digits after the point, also of seconds; -1 if not fixed */
    bool is_unsigned;
    bool is_nullable;
    bool has_own_character_set; /* it is not the table's default */
    bool has_default;           /* an INSERT may leave it out */
    bool defaults_to_now, defaults_to_null;
    bool is_generated;
    bool is_auto_increment;
    bool is_set_on_update; /* ON UPDATE CURRENT_TIMESTAMP */
    bool is_in_expression; /* a CHECK, another column's value or default, an index or the partitioning uses it
                            */
};

struct mysql_index {
    const char *name; /* "PRIMARY" for the primary key */
    bool is_unique;
    bool is_partial;            /* it holds a prefix of a column, or an expression */
    struct string_list columns; /* without the expressions */
};

struct mysql_foreign_key {
    const char *name;
    struct string_list columns, parent_columns;
    const char *parent_database, *parent_table;
    bool acts_on_delete, acts_on_update;   /* CASCADE, SET NULL or SET DEFAULT */
    bool nulls_on_delete, nulls_on_update; /* of those, SET NULL */
};

enum mysql_triggers {
    MYSQL_TRIGGERS_NONE,
    MYSQL_TRIGGERS_PRESENT,
    MYSQL_TRIGGERS_HIDDEN, /* the account lacks the TRIGGER privilege, without which it is shown none */
};

struct mysql_table {
    const char *database, *name;
    const char *engine; /* "" for a view */
    bool is_transactional;
    struct mysql_column *columns;
    size_t column_count;
    struct mysql_index *indexes;
    size_t index_count;
    struct mysql_foreign_key *foreign_keys; /* this table's own, to its parents */
    size_t foreign_key_count;
    enum mysql_triggers triggers;
    const char *row_end; /* under MariaDB's system versioning, the column that a DELETE sets; else NULL */
};

/* Fills in only the names and the columns, without `is_in_expression`: one query, and any grant on the table
 * will do. `column_count` is 0 if the table doesn't exist or the account can't see it. */
MUST_CHECK bool mysql_catalog_read_columns(struct mysql_connection *connection, const char *database,
                                           const char *name, struct mysql_table *table, struct arena *arena,
                                           struct error *error);

/* Adds the indexes. */
MUST_CHECK bool mysql_catalog_read_indexes(struct mysql_connection *connection, const char *database,
                                           const char *name, struct mysql_table *table, struct arena *arena,
                                           struct error *error);

/* Fills in everything, and gives MariaDB's JSON columns the type "json"; `column_count` is 0 as above. */
MUST_CHECK bool mysql_catalog_read_table(struct mysql_connection *connection, const char *database,
                                         const char *name, struct mysql_table *table, struct arena *arena,
                                         struct error *error);

/* Counts the triggers that the account is shown. A format that takes the database and the table. */
#define MYSQL_SQL_TRIGGER_COUNT \
    "SELECT COUNT(*) FROM information_schema.TRIGGERS " \
    "WHERE EVENT_OBJECT_SCHEMA = %t AND EVENT_OBJECT_TABLE = %t"

struct mysql_table_names {
    const char **databases, **names;
    size_t count;
};

/* The tables, without views or the server's own, that match both patterns, in which * is a wildcard. Sorted.
 */
MUST_CHECK bool mysql_catalog_list_tables(struct mysql_connection *connection, const char *database_pattern,
                                          const char *name_pattern, struct mysql_table_names *tables,
                                          struct arena *arena, struct error *error);

/* True for mysql, sys and the like. */
bool mysql_catalog_is_system_database(const char *database);

/* Both match names in any letter case, and return NULL if there is none. */
const struct mysql_column *mysql_table_find_column(const struct mysql_table *table, const char *name);
const struct mysql_index *mysql_table_find_index(const struct mysql_table *table, const char *name);
