#pragma once

#include "common/mysql/catalog.h"
#include "common/sql/decimal.h"
#include "worker/config/apply_settings.h"

/* What decoding and merging need to know of a table, worked out once from the catalog and the settings. */

/* How a value is read, judged and sent. It follows from the column's type. */
enum column_class {
    CLASS_EXACT, /* an integer, or a DECIMAL that fits units_t */
    CLASS_WIDE_DECIMAL,
    CLASS_FLOAT,
    CLASS_BIT,
    CLASS_TEXT,
    CLASS_ENUM,
    CLASS_JSON,
    CLASS_BINARY,
    CLASS_SPATIAL, /* or any other type that takes bytes in a format of its own */
    CLASS_DATE,
    CLASS_DATETIME,
    CLASS_TIMESTAMP,
    CLASS_TIME, /* the server reads the text, as for the next two */
    CLASS_YEAR,
    CLASS_OTHER, /* SET, UUID */
};

/* What, besides the value itself, a change of a column can affect. */
enum column_trait {
    TRAIT_UNIQUE = 1,     /* a unique index other than the key: whether other rows' writes succeed */
    TRAIT_FOREIGN = 2,    /* a foreign key of this table */
    TRAIT_EXPRESSION = 4, /* a CHECK or another column's value */
    TRAIT_INDEXED = 8,    /* another table's foreign key could refer to it */
    TRAIT_STAMP = 16,     /* ON UPDATE CURRENT_TIMESTAMP */

    TRAITS_THAT_FORBID_MERGING = TRAIT_UNIQUE | TRAIT_FOREIGN | TRAIT_EXPRESSION,
};

enum repertoire { REPERTOIRE_UNKNOWN, REPERTOIRE_ASCII, REPERTOIRE_BASIC_PLANE, REPERTOIRE_UNICODE };

struct column {
    const struct mysql_column *catalog;
    struct text name;
    const char *quoted;
    enum column_class class;
    unsigned traits;
    unsigned rank; /* its place in the table's `columns` */
    int scale;     /* of its units_t */
    units_t least, most;
    enum repertoire repertoire;
    GHashTable *members; /* of an ENUM: struct text */
    bool is_fixed_width; /* CHAR or BINARY */
    bool is_required;    /* an INSERT must give it */
    bool
        is_constrained; /* a foreign key, or a unique index other than the key, may refuse a new row for it */
};

static inline bool column_is_numeric(const struct column *column)
{
    return column->class == CLASS_EXACT || column->class == CLASS_WIDE_DECIMAL ||
           column->class == CLASS_FLOAT;
}

static inline bool column_is_dated(const struct column *column)
{
    return column->class == CLASS_DATE || column->class == CLASS_DATETIME || column->class == CLASS_TIMESTAMP;
}

enum { KEY_CHECKS_AFTER_DUPLICATE = 4 };

struct table {
    struct mysql_table catalog;
    const struct table_settings *settings;
    const char *name; /* database.table */
    const char *quoted;
    const char *refusal; /* why no message may write to it, or NULL */

    struct column *columns; /* the key's come first */
    size_t column_count;
    size_t key_count; /* 0 if it has no primary key, and so takes only inserts */
    const struct mysql_index *key;
    const char *key_index;               /* its quoted name */
    const struct column *version;        /* or NULL */
    const struct column *auto_increment; /* or NULL */
    GHashTable *columns_by_name;
    size_t required_count, stamp_count;
    size_t constrained_default_count; /* constrained columns whose default isn't NULL */

    unsigned stamp_traits; /* of the ON UPDATE columns, which any update may change */

    /* Other tables' foreign keys. Unless the server has said otherwise in this transaction, there may be any.
     */
    bool is_referenced;
    unsigned referenced_traits; /* a change of a column that has one of them may reach another table */

    bool has_triggers;        /* or may have, or something else that acts at each change */
    bool forbids_id_gaps;     /* no statement that is rolled back may take AUTO_INCREMENT values */
    bool may_refuse_new_rows; /* in a way that can't be asked about beforehand */
    bool has_constraints;     /* some column is constrained */
    bool has_exact_keys;      /* keys that differ in their bytes are different rows */
    bool has_other_unique;    /* an INSERT can collide with a row that has another key */
    bool stamps_only_updates; /* an inserted row lacks the time that an update would give it */
    bool refers_to_itself;
    bool follows_deletes, follows_updates; /* a foreign key changes its rows when their parent changes */

    /* For so many more runs, its inserts' keys are looked up first, because one was lately taken. */
    unsigned *key_checks_left;
};

/* `table->catalog` must be filled in. Fails if the settings don't suit the table. */
MUST_CHECK bool table_prepare(struct table *table, const struct table_settings *settings, struct arena *arena,
                              struct error *error);

/* Whether it is unique, and could refuse a row that has a new key and takes an AUTO_INCREMENT value. */
bool table_index_may_refuse(const struct table *table, const struct mysql_index *index);

void table_assume_references(struct table *table);

/* Notes what the catalog leaves out: `definition` is from SHOW CREATE TABLE, and `row_format` is InnoDB's. */
void table_note_storage(struct table *table, const char *definition, const char *row_format,
                        int64_t page_size);

/* In any letter case; NULL if there is none. */
const struct column *table_find_column(const struct table *table, struct text name);

/* "(page, day)". */
const char *table_describe_key(const struct table *table, struct arena *arena);
